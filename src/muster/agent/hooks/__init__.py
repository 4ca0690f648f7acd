"""Runs the HookRuns in the cluster's namespace on the hub. It watches those, and polls a hook while it runs."""

from muster.agent.optional_informer import OptionalInformer
from muster.agent.settings import AgentSettings
from muster.agent.work.applied_work import AppliedWorks
from muster.api.hook_run import HOOK_RUNS, HookRun
from muster.api.work import WORKS, ManifestWork, hub_hash
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.runtime.tasks import race
from muster.works.sealing import PrivateKeys


class HookController(Controller):
    name = "hooks"
    workers = 4

    def __init__(
        self,
        runs: Informer[HookRun],
        works: Informer[ManifestWork],
        applied_works: AppliedWorks,
        keys: PrivateKeys,
    ) -> None:
        super().__init__()
        self._runs, self._works = self.watch(runs, when=lambda run: run.metadata.uid), self.needs(works)
        self._applied_works, self._keys = applied_works, keys
        self.needs(applied_works.informer)

    async def reconcile(self, key: str) -> float | None:
        if (run := self._runs.get(key)) is None or run.status.finished:
            return None
        from muster.agent.hooks.runner import HookRunner  # An agent that runs no hooks stays small.

        return await HookRunner(self._runs, run, self._works, self._applied_works, self._keys).advance()


async def run(
    hub: Manager, cluster: Manager, agent_id: str, keys: PrivateKeys, settings: AgentSettings
) -> None:
    """Shares the caches of the work agent, which runs both managers."""
    works = hub.informers.of(WORKS, settings.cluster_name)
    runs = OptionalInformer(hub.client, HOOK_RUNS, settings.cluster_name)
    controller = HookController(
        runs, works, AppliedWorks(cluster, hub_hash(hub.client.server), agent_id), keys
    )
    await works.synced.wait()  # The hub grants both kinds at once, when it accepts the cluster.
    await race(runs.run(), controller.run())
