"""The work agent: applies the hub's ManifestWorks to the cluster, repairs drift, and deletes their objects."""

from muster.agent.settings import AgentSettings
from muster.agent.work.applied_work import AppliedWorks
from muster.agent.work.controller import WorkController
from muster.agent.work.crd_recovery import CrdRecoveryController
from muster.agent.work.deletion import Deleter
from muster.agent.work.handover import Handovers
from muster.agent.work.kept_controller import KeptObjectsController
from muster.agent.work.kept_lists import KeptLists
from muster.agent.work.object_reader import ObjectReader
from muster.agent.work.resolver import ManifestResolver
from muster.agent.work.tracker import ObjectTracker
from muster.agent.work.unclaimed import UnclaimedWorkController
from muster.agent.work.work_cache import WorkCache
from muster.api.work import hub_hash
from muster.kube.discovery import Discovery
from muster.runtime.manager import Manager
from muster.runtime.tasks import race
from muster.works.sealing import PrivateKeys


async def run(
    works: WorkCache,
    hub: Manager,
    cluster: Manager,
    agent_id: str,
    keys: PrivateKeys,
    settings: AgentSettings,
) -> None:
    resolver, tracker = ManifestResolver(Discovery(cluster.client), keys), ObjectTracker(cluster.client)
    applied_works = AppliedWorks(cluster, hub_hash(hub.client.server), agent_id)
    reader, kept_lists = (
        ObjectReader(tracker, resolver.discovery),
        KeptLists(hub.client, settings.cluster_name),
    )
    deleter = Deleter(reader, resolver, works, kept_lists)
    handovers = Handovers(reader, applied_works, settings.namespace)
    controllers = [
        WorkController(
            works, cluster, resolver, tracker, applied_works, deleter, handovers, settings.cluster_name
        ),
        UnclaimedWorkController(works, applied_works, reader, deleter, handovers, settings),
        KeptObjectsController(kept_lists, works, reader, resolver),
        CrdRecoveryController(cluster, applied_works, handovers),
    ]
    await race(hub.run(), cluster.run(controllers), tracker.run(), kept_lists.informer.run())
