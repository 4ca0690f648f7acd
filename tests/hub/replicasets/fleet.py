"""Writes decisions and work statuses in place of the scheduler and agents, to control what the hub sees."""

import json
from contextlib import suppress

from muster.api.builtin import NAMESPACES
from muster.api.cluster import ACCEPTED, CLUSTER_LABEL, CLUSTERS, SET_BINDINGS, SET_LABEL, SETS
from muster.api.conditions import condition, find, merged
from muster.api.placement import DECISIONS, GROUP_INDEX_LABEL, GROUP_NAME_LABEL, PLACEMENT_LABEL, PLACEMENTS
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS, ROLLED_OUT
from muster.api.times import timestamp
from muster.api.work import WORK_FINALIZER, WORKS
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.errors import Conflict, NotFound
from muster.runtime.tasks import map_concurrently
from tests.support.objects import config_map
from tests.support.waiting import eventually, unique

HEALTHY = {"Applied": True, "Available": True, "Progressing": False, "Degraded": False}
DEGRADED = HEALTHY | {"Progressing": True, "Degraded": True}


def template(version="1", **fields):
    return {"workload": {"manifests": [config_map("app", "default", version=version)]}, **fields}


def version_of(work):
    return json.loads(bytes(work.spec.workload.manifests[0]))["data"]["version"]


def progressive(name="all", **limits):
    return {"name": name, "rolloutStrategy": {"type": "Progressive", "progressive": limits}}


def conditions(generation, since=None, **holds):
    return [
        {
            "type": type,
            "status": str(value),
            "reason": "Reported",
            "message": f"the agent says {value}",
            "observedGeneration": generation,
            "lastTransitionTime": timestamp(since),
        }
        for type, value in holds.items()
    ]


class Fleet:
    def __init__(self, client, connection, namespace, background):
        self.client, self.connection, self.namespace, self.background = (
            client,
            connection,
            namespace,
            background,
        )
        self.prefix, self.clusters, self.namespaces, self._hub = unique("rs"), [], [namespace], None

    def start(self, *others):
        settings = HubSettings(controllers=("replicasets", *others), leader_election=False)
        self._hub = self.background.start(Hub(self.connection, settings).run())

    async def stop(self):
        if self._hub:
            await self.background.stop(self._hub)
        self._hub = None

    async def join(self, count, labels=None, namespaces=True):
        """Accepted clusters, whose names sort in the order that they joined."""
        names = [f"{self.prefix}-{len(self.clusters) + number:04}" for number in range(count)]
        self.clusters += names

        async def join(name):
            if namespaces:
                await self.client.create(
                    NAMESPACES, NAMESPACES.body(name, "", {"labels": {CLUSTER_LABEL: name}})
                )
            body = CLUSTERS.body(
                name,
                "",
                {"labels": {SET_LABEL: self.prefix, **(labels or {})}},
                spec={"hubAcceptsClient": True},
            )
            await self.client.create(CLUSTERS, body)
            status = {"conditions": merged([], condition(ACCEPTED, True, "Accepted", ""))}
            await self.client.patch(CLUSTERS, name, "", {"status": status}, "status")

        await map_concurrently(join, names)
        return names

    async def bind(self, namespace=None):
        """Lets the namespace's Placements select this fleet's clusters."""
        binding = SET_BINDINGS.body(
            self.prefix, namespace or self.namespace, spec={"clusterSet": self.prefix}
        )
        for resource, body in (SETS, SETS.body(self.prefix)), (SET_BINDINGS, binding):
            with suppress(Conflict):
                await self.client.create(resource, body)

    async def accept(self, cluster, accepted):
        await self.client.patch(CLUSTERS, cluster, "", {"spec": {"hubAcceptsClient": accepted}})

    async def place(self, *groups, name="all", namespace=None, settle=True, extra=()):
        """Each group is a list of clusters, and the first is named canary. `settle` writes the status."""
        namespace = namespace or self.namespace
        await self.bind(namespace)
        placement = await self.client.apply(PLACEMENTS, PLACEMENTS.body(name, namespace, spec={}))
        listed = []
        for index, clusters in enumerate(groups):
            page, group = f"{name}-decision-{index + 1}", "" if index else "canary"
            labels = {PLACEMENT_LABEL: name, GROUP_INDEX_LABEL: str(index), GROUP_NAME_LABEL: group}
            await self.client.apply(DECISIONS, DECISIONS.body(page, namespace, {"labels": labels}))
            status = {"decisions": [{"clusterName": cluster, "reason": ""} for cluster in clusters]}
            await self.client.patch(DECISIONS, page, namespace, {"status": status}, "status")
            entry = {"decisionGroupIndex": index, "decisionGroupName": group, "clusterCount": len(clusters)}
            listed.append(entry | {"decisions": [page]})
        if settle:
            status = {
                "numberOfSelectedClusters": sum(map(len, groups)),
                "decisionGroups": listed,
                "conditions": conditions(
                    placement.metadata.generation, PlacementSatisfied=True, **dict(extra)
                ),
            }
            await self.client.patch(PLACEMENTS, name, namespace, {"status": status}, "status")

    async def create(self, *refs, name="app", namespace=None, work=None, labels=None, **spec):
        refs = [{"name": ref} if isinstance(ref, str) else ref for ref in refs or ["all"]]
        spec |= {"placementRefs": refs, "manifestWorkTemplate": work or template()}
        body = REPLICA_SETS.body(name, namespace or self.namespace, {"labels": labels or {}}, spec=spec)
        return await self.client.create(REPLICA_SETS, body)

    async def edit(self, replica_set, **spec):
        await self.client.patch(
            REPLICA_SETS, replica_set.name, replica_set.metadata.namespace, {"spec": spec}
        )

    async def works(self, replica_set):
        """By cluster. It fails if a cluster has two."""
        works = await self.client.list(WORKS, labels=f"{REPLICA_SET_LABEL}={replica_set.label}")
        by_cluster = {work.metadata.namespace: work for work in works}
        assert len(by_cluster) == len(works), [work.key for work in works]
        return by_cluster

    async def versions(self, replica_set):
        return {cluster: version_of(work) for cluster, work in (await self.works(replica_set)).items()}

    async def wait_for_versions(self, replica_set, versions):
        """Waits until exactly these clusters have works, at these versions, and returns the works."""

        async def check():
            works = await self.works(replica_set)
            found = {cluster: version_of(work) for cluster, work in works.items()}
            assert found == versions, f"{found} is not {versions}"
            return (works,)  # Truthy, even if there are none.

        return (await eventually(check))[0]

    async def wait_for_condition(self, replica_set, text, type=ROLLED_OUT):
        """Waits until a condition of the current generation has the text, and returns the status."""

        async def check():
            live = await self.client.get(REPLICA_SETS, replica_set.name, replica_set.metadata.namespace)
            found = find(live.status.conditions, type)
            assert found, live.status
            assert found.observed_generation == live.metadata.generation, found
            assert text in f"{found.status} {found.reason}: {found.message}", found
            return live.status

        return await eventually(check)

    async def report(self, work, holds=HEALTHY, since=None, **status):
        """Writes the status that an agent would for this generation of the work."""
        status["conditions"] = conditions(work.metadata.generation, since, **holds)
        return await self.client.patch(
            WORKS, work.name, work.metadata.namespace, {"status": status}, "status"
        )

    async def hold(self, work, held=True):
        """Adds or removes the agent's finalizer."""
        patch = {"metadata": {"finalizers": [WORK_FINALIZER] if held else []}}
        await self.client.patch(WORKS, work.name, work.metadata.namespace, patch)

    async def clean_up(self):
        await self.stop()

        async def clear(resource, namespace):
            for obj in await self.client.list(resource, namespace):
                with suppress(NotFound):
                    await self.client.patch(resource, obj.name, namespace, {"metadata": {"finalizers": []}})
                await self.client.delete(resource, obj)

        async def leave(name):
            await clear(WORKS, name)
            await self.client.request("DELETE", CLUSTERS.path(name))

        for namespace in self.namespaces:
            for resource in REPLICA_SETS, PLACEMENTS, DECISIONS, SET_BINDINGS:
                await clear(resource, namespace)
        with suppress(NotFound):
            await self.client.request("DELETE", SETS.path(self.prefix))
        await map_concurrently(leave, self.clusters)
