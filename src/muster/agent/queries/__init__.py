"""Answers the questions that commands put to this cluster through the hub. It changes nothing on the cluster."""

from muster.agent.queries.controller import QueryController
from muster.agent.queries.diff import DiffAnswerer
from muster.agent.queries.watch import QueryInformer
from muster.agent.settings import AgentSettings
from muster.agent.work.applied_work import AppliedWorks
from muster.api.work import WORKS, hub_hash
from muster.runtime.manager import Manager
from muster.runtime.tasks import race


async def run(hub: Manager, cluster: Manager, agent_id: str, settings: AgentSettings) -> None:
    """Shares the caches of the work agent, which runs both managers.

    The queries' own cache is not the manager's, so that a hub without them leaves the agent ready.
    """
    works = hub.informers.of(WORKS, settings.cluster_name)
    applied_works = AppliedWorks(cluster, hub_hash(hub.client.server), agent_id)
    queries = QueryInformer(hub.client, settings.cluster_name)
    controller = QueryController(queries, DiffAnswerer(works, applied_works, settings.cluster_name).answer)
    controller.needs(applied_works.informer)
    await controller.needs(
        works
    ).synced.wait()  # The hub grants both kinds at once, when it accepts the cluster.
    await race(queries.run(), controller.run())
