"""What OCM delivers before a move, and the proof that the move has left it alone."""

from functools import partial

from muster.api.addon import ADDON_LABEL, ADDONS
from muster.api.builtin import SECRETS, SIGNING_REQUESTS
from muster.api.cluster import AGENT_NAMESPACE, CLUSTER_LABEL, CLUSTERS
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS
from muster.api.work import APPLIED_WORKS, WORKS
from muster.pki.identity import SECRET
from tests.interop.fleet import change_template, holds, replica_set
from tests.support.addons import AddOn
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, deployment, work
from tests.support.waiting import eventually, gone, reaches, unique

NAMESPACE = "default"


class Delivered:
    """A work, a replica set and an add-on on the cluster `name`. OCM's add-ons need its conversion webhook."""

    def __init__(self, hub, cluster, name, *, with_addon=True):
        self.hub, self.cluster, self.name, self._with_addon = hub, cluster, name, with_addon

    async def make(self, *more):
        hub = self.hub
        await hub.create(WORKS, work("plain", self.name, [config_map("plain", NAMESPACE), *more]))
        self.replicas = await replica_set(hub, self._template("1"), {"type": "All"})
        if self._with_addon:
            self.addon = AddOn(hub, self.replicas.metadata.namespace)
            await self._write_addon("1")
            await self.addon.define("everywhere")

        async def all_applied():
            works = await hub.list(WORKS, self.name)
            return len(works) == 2 + self._with_addon and [
                await reaches(hub, WORKS, work.name, self.name, "Available", timeout=0) for work in works
            ]

        await eventually(all_applied, 300)
        if self._with_addon:
            await self.addon.wait_for_condition(self.name, "Progressing", "False")
        return self

    async def state(self):
        """By UID and generation, so that a rewrite that would restart pods shows too."""
        found = [
            *await self.hub.list(WORKS, self.name),
            *await self.hub.list(ADDONS, self.name),
            *await self.cluster.list(DEPLOYMENTS, NAMESPACE),
        ]
        state = {(type(x).__name__, x.name): (x.metadata.uid, x.metadata.generation) for x in found}
        # The hub writes an add-on's work once more, without the empty fields that Go spells out.
        for obj in await self.hub.list(WORKS, self.name, labels=ADDON_LABEL):
            state["ManifestWork", obj.name] = obj.metadata.uid
        for obj in await self.cluster.list(CONFIG_MAPS, NAMESPACE):
            state["ConfigMap", obj.name] = obj.metadata.uid, obj.json().get("data")
        secret = await self.cluster.get(SECRETS, SECRET, AGENT_NAMESPACE)
        return state | {
            "records": {applied.metadata.uid for applied in await self.cluster.list(APPLIED_WORKS)},
            "credential": [secret.data[key] for key in ("tls.crt", "agent-name", "cluster-name")],
            "requests": [x.name for x in await self.hub.list(SIGNING_REQUESTS, labels=CLUSTER_LABEL)],
            "cluster": (await self.hub.get(CLUSTERS, self.name)).metadata.uid,
        }

    async def catch_up(self):
        """Takes another replica set there and back, so that hub and agent have had their chance to do harm."""
        name = unique("marker")
        made = await replica_set(self.hub, [config_map(name, NAMESPACE)], {"type": "All"})
        await eventually(lambda: self.cluster.find(CONFIG_MAPS, name, NAMESPACE), 300)
        (marker,) = await self.hub.list(WORKS, labels=f"{REPLICA_SET_LABEL}={made.label}")
        await reaches(self.hub, WORKS, marker.name, self.name, "Available", timeout=300)
        await self.hub.delete(REPLICA_SETS, made)
        await gone(self.hub, REPLICA_SETS, made.name, made.metadata.namespace, 300)
        await gone(self.hub, WORKS, marker.name, self.name, 300)

    async def follows_edits(self):
        """Through the works that OCM made."""
        before = {work.metadata.uid for work in await self.hub.list(WORKS, self.name)}
        await change_template(self.hub, self.replicas, self._template("2"))
        if self._with_addon:
            await self._write_addon("2")
        for name in ["replicated", *["addon"] * self._with_addon]:
            await eventually(partial(holds, self.cluster, name, NAMESPACE, version="2"), 300)
        assert {work.metadata.uid for work in await self.hub.list(WORKS, self.name)} == before
        await self.hub.delete(WORKS, await self.hub.get(WORKS, "plain", self.name))
        await gone(self.cluster, CONFIG_MAPS, "plain", NAMESPACE)

    def _template(self, version):
        return [
            config_map("replicated", NAMESPACE, version=version),
            deployment("app", NAMESPACE, replicas=0),
        ]

    async def _write_addon(self, version):
        manifests = [
            config_map("addon", NAMESPACE, version=version),
            deployment("addon", NAMESPACE, replicas=0),
        ]
        await self.addon.template(*manifests, registration=[])
