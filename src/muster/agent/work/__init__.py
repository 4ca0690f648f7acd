"""The work agent: applies the hub's ManifestWorks to the cluster, repairs drift, and deletes their objects."""

from muster.agent.settings import AgentSettings
from muster.agent.work.applied_work import AppliedWorks
from muster.agent.work.controller import WorkController
from muster.agent.work.deletion import Deleter
from muster.agent.work.resolver import ManifestResolver
from muster.agent.work.tracker import ObjectTracker
from muster.agent.work.unclaimed import UnclaimedWorkController
from muster.api.work import WORKS, hub_hash
from muster.kube.discovery import Discovery
from muster.runtime.manager import Manager
from muster.runtime.tasks import race


async def run(hub: Manager, cluster: Manager, agent_id: str, settings: AgentSettings) -> None:
    works = hub.informers.of(WORKS, settings.cluster_name)
    resolver, tracker = ManifestResolver(Discovery(cluster.client)), ObjectTracker(cluster.client)
    applied_works = AppliedWorks(cluster, hub_hash(hub.client.server), agent_id)
    deleter = Deleter(tracker, resolver, works)
    controllers = [
        WorkController(works, cluster, resolver, tracker, applied_works, deleter, settings.cluster_name),
        UnclaimedWorkController(works, applied_works, deleter, settings),
    ]
    await race(hub.run(), cluster.run(controllers), tracker.run())
