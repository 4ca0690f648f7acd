"""A namespace with a cluster set of its own on a real hub, and what tests do there."""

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


async def scheduler(plane):
    await Hub(await connect_hub(plane), HubSettings(controllers=("placement",), leader_election=False)).run()


class Site:
    """Clusters go by short names here; on the hub, each starts with the namespace's name."""

    def __init__(self, hub, namespace):
        self.hub, self.namespace = hub, namespace
        self._made = []

    def full(self, name):
        return f"{self.namespace}-{name}"

    def short(self, names):
        return sorted(name.removeprefix(self.full("")) for name in names)

    async def create(self, resource, body):
        obj = await self.hub.create(resource, body)
        self._made.append((resource, obj))
        return obj

    async def clean_up(self):
        for resource in (PLACEMENTS, DECISIONS, SCORES, SET_BINDINGS, CLUSTERS, SETS):
            if resource in (PLACEMENTS, DECISIONS):
                objects = await self.hub.list(resource, self.namespace)
            else:
                objects = [obj for kind, obj in self._made if kind is resource]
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
            CLUSTERS.body(self.full(x), metadata=metadata, spec={"taints": list(taints)}) for x in names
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

    async def settles_on(self, clusters, name="p"):
        """Waits until the decisions hold these clusters and agree with the status, as a consumer would."""

        async def check():
            placement = await self.hub.get(PLACEMENTS, name, self.namespace)
            decisions, status = await self.decisions(name), placement.status
            assert {each.observed_generation for each in status.conditions} == {placement.metadata.generation}
            assert self.short(x.cluster_name for d in decisions for x in d.status.decisions) == sorted(
                clusters
            )
            assert status.number_of_selected_clusters == len(clusters)
            assert {x for group in status.decision_groups for x in group.decisions} == {
                d.name for d in decisions
            }
            return placement

        return await eventually(check)
