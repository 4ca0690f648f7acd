"""A namespace with its own cluster set on a real hub, and helpers for the tests that use it."""

from contextlib import suppress

from muster.api.builtin import NAMESPACES
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SET_LABEL, SETS
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, PLACEMENTS, SATISFIED, SCORES, placement_label
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.errors import Conflict
from muster.runtime.tasks import map_concurrently
from muster.scheduling.pages import clusters_in
from tests.support.fleet import connect_hub
from tests.support.waiting import eventually, reaches


async def run_scheduler(plane):
    await Hub(await connect_hub(plane), HubSettings(controllers=("placement",), leader_election=False)).run()


class PlacementSite:
    """Clusters go by short names here; on the hub, each starts with the namespace's name."""

    def __init__(self, hub, namespace):
        self.hub, self.namespace = hub, namespace
        self._created = []

    def full(self, name):
        return f"{self.namespace}-{name}"

    def short(self, names):
        return sorted(name.removeprefix(self.full("")) for name in names)

    async def create(self, resource, body):
        obj = await self.hub.create(resource, body)
        self._created.append((resource, obj))
        return obj

    async def clean_up(self):
        for resource in (PLACEMENTS, DECISIONS, SCORES, SET_BINDINGS, CLUSTERS, SETS):
            if resource in (PLACEMENTS, DECISIONS):
                objects = await self.hub.list(resource, self.namespace)
            else:
                objects = [obj for kind, obj in self._created if kind is resource]
            await map_concurrently(lambda obj, resource=resource: self.hub.delete(resource, obj), objects)

    async def bind(self, name, **spec):
        with suppress(Conflict):
            await self.create(SETS, SETS.body(name, spec=spec))
        return await self.create(
            SET_BINDINGS, SET_BINDINGS.body(name, self.namespace, spec={"clusterSet": name})
        )

    async def join(self, *names, taints=(), **labels):
        metadata = {"labels": {SET_LABEL: self.namespace} | labels}
        bodies = [
            CLUSTERS.body(self.full(name), metadata=metadata, spec={"taints": list(taints)}) for name in names
        ]
        return await map_concurrently(lambda body: self.create(CLUSTERS, body), bodies)

    async def change(self, name, patch, subresource=""):
        return await self.hub.patch(CLUSTERS, self.full(name), "", patch, subresource)

    async def label(self, name, **labels):
        await self.change(name, {"metadata": {"labels": labels}})

    async def score(self, name, value, until=None):
        with suppress(Conflict):
            await self.hub.create(NAMESPACES, NAMESPACES.body(self.full(name)))
        with suppress(Conflict):
            await self.create(SCORES, SCORES.body("load", self.full(name)))
        status = {"scores": [{"name": "free", "value": value}], "validUntil": until}
        await self.hub.patch(SCORES, "load", self.full(name), {"status": status}, "status")

    async def place(self, name="p", **spec):
        return await self.hub.create(PLACEMENTS, PLACEMENTS.body(name, self.namespace, spec=spec))

    async def edit(self, name="p", **spec):
        return await self.hub.patch(PLACEMENTS, name, self.namespace, {"spec": spec})

    async def decisions(self, name="p"):
        return await self.hub.list(
            DECISIONS, self.namespace, labels=f"{PLACEMENT_LABEL}={placement_label(name)}"
        )

    async def chosen(self, name="p"):
        return self.short(clusters_in(await self.decisions(name)))

    async def reaches(self, type=SATISFIED, status="True", reason=None, name="p"):
        return await reaches(self.hub, PLACEMENTS, name, self.namespace, type, status, reason)

    async def scheduler_sees(self, clusters):
        """Waits until the scheduler's cache has these clusters, for a test whose first choice is sticky.

        The placement that shows it stays. It chooses every cluster, so it changes no ranking by Balance.
        """
        await self.place("all")
        await self.settles_on(clusters, "all")

    async def settles_on(self, clusters, name="p"):
        """Waits until the decisions hold these clusters and agree with the status, as a consumer would."""

        async def check():
            placement = await self.hub.get(PLACEMENTS, name, self.namespace)
            decisions, status = await self.decisions(name), placement.status
            assert {condition.observed_generation for condition in status.conditions} == {
                placement.metadata.generation
            }
            assert self.short(
                entry.cluster_name for decision in decisions for entry in decision.status.decisions
            ) == sorted(clusters)
            assert status.number_of_selected_clusters == len(clusters)
            assert {page for group in status.decision_groups for page in group.decisions} == {
                decision.name for decision in decisions
            }
            return placement

        return await eventually(check)
