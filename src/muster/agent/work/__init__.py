"""Applying a hub's ManifestWorks to the cluster, keeping them so, and taking them back."""

from muster.agent.settings import AgentSettings
from muster.agent.work.controller import Works
from muster.agent.work.plan import Planner
from muster.agent.work.records import Records
from muster.agent.work.release import Releaser
from muster.agent.work.tracker import Tracker
from muster.agent.work.unclaimed import Unclaimed
from muster.api.work import WORKS, hub_hash
from muster.kube.discovery import Discovery
from muster.runtime.manager import Manager
from muster.runtime.tasks import race


async def run(hub: Manager, cluster: Manager, agent_id: str, settings: AgentSettings) -> None:
    works = hub.informers.of(WORKS, settings.cluster_name)
    planner, tracker = Planner(Discovery(cluster.client)), Tracker(cluster.client)
    records = Records(cluster, hub_hash(hub.client.server), agent_id)
    releaser = Releaser(tracker, planner, works)
    controllers = [
        Works(works, cluster, planner, tracker, records, releaser, settings.cluster_name),
        Unclaimed(works, records, releaser, settings),
    ]
    await race(hub.run(), cluster.run(controllers), tracker.run())
