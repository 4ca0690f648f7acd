"""Random edits to the hub, and the ConfigMaps and Secrets that they amount to on each cluster."""

from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from muster.agent.work.saved_works import Copies
from muster.api.builtin import NAMESPACES
from muster.api.cluster import AGENT_NAMESPACE, CLUSTERS, SET_BINDINGS, UNAVAILABLE_TAINT, UNREACHABLE_TAINT
from muster.api.content import PIECES
from muster.api.klusterlet import SEALING_SECRET
from muster.api.meta import Object
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from muster.api.replicaset import REPLICA_SETS
from muster.api.team import TEAMS
from muster.api.work import WORKS
from muster.kube.errors import NotFound
from muster.runtime.process import retry_until_ready
from tests.faults.world import NAMES
from tests.support.addons import AddOn
from tests.support.objects import CONFIG_MAPS, SECRETS, SERVER_SIDE_APPLY, config, config_map, work

HUB_NAMESPACE, TEAM, NAMESPACE = "faults", "shop", "default"
LABELS = ("red", "blue")
MAX_WORKS = 12
ANCHOR, DRIFTER = NAMES


@dataclass
class Bundle:
    """Some ConfigMaps or Secrets. The first is always among them."""

    name: str
    where: str  # A cluster for a work, else a label.
    parts: set = field(default_factory=lambda: {0, 1, 2})
    version: int = 0
    secret: bool = False
    padding: int = 0  # With it, the hub stores the manifests as pieces, unless there are few.

    def contents(self):
        return {f"{self.name}-{part}": str(self.version) for part in sorted(self.parts)}

    def manifests(self):
        if self.secret:
            return [
                SECRETS.body(
                    name,
                    NAMESPACE,
                    stringData={"version": x, "padding": Random(name).randbytes(self.padding // 2).hex()},
                )
                for name, x in self.contents().items()
            ]
        padding = {"padding": "." * self.padding} if self.padding else {}
        return [
            config_map(name, NAMESPACE, version=version, **padding)
            for name, version in self.contents().items()
        ]


class Edits:
    """Each edit changes the model, then calls `before_writing`, and then writes until the hub has taken it."""

    def __init__(self, hub, clusters, random, before_writing):
        self._clusters = clusters
        self._hub, self._random, self._before_writing = hub, random, before_writing
        self._labels = {name: set(LABELS) for name in NAMES}
        self._replicas, self._addon = Bundle("replicas", LABELS[0]), Bundle("addon", LABELS[0], padding=6000)
        self._release = Bundle("release", LABELS[1], padding=9000)
        self._teams_release = Bundle("teams", LABELS[0], secret=True, padding=8000)
        self._definition = AddOn(hub, HUB_NAMESPACE)
        self.works, self.count = [], 0

    def wanted(self):
        """The version of each object, by cluster and name."""
        return {
            (cluster, name): version
            for bundle in (*self.works, self._replicas, self._addon, self._release, self._teams_release)
            for cluster in NAMES
            if bundle.where == cluster or bundle.where in self._labels[cluster]
            for name, version in bundle.contents().items()
        }

    async def begin(self):
        await self._hub.create(NAMESPACES, NAMESPACES.body(HUB_NAMESPACE))
        await self._hub.create(
            SET_BINDINGS, SET_BINDINGS.body("global", HUB_NAMESPACE, spec={"clusterSet": "global"})
        )
        for name in NAMES:
            await self._write_labels(name)
        for write in (self.mend, self._write_replicas, self._write_addon, self._edit_team):
            await write()
        await self._write_release(self._release, RELEASE_NAMESPACE)
        await self._write_release(self._teams_release, TEAM)
        await self._definition.define("chosen")

    async def one(self):
        choices = {
            self._add_work: 3,
            self._edit_work: 5,
            self._delete_work: 2,
            self._edit_replicas: 2,
            self._edit_addon: 1,
            self._edit_release: 2,
            self._edit_teams_release: 2,
            self._edit_team: 1,
            self._lose_sealing_keys: 1,
            self._lose_piece: 1,
            self._lose_saved_works: 1,
            self._relabel: 2,
            self._retarget: 2,
            self._mistype_placement: 1,
            self._delete_placement: 1,
        }
        self.count += 1
        await self._random.choices(list(choices), list(choices.values()))[0]()

    async def mend(self):
        await self._write_placement({"labelSelector": {"matchLabels": {self._replicas.where: "yes"}}})

    async def _add_work(self):
        if len(self.works) == MAX_WORKS:
            return await self._delete_work()
        self.works.append(Bundle(f"work{self.count}", self._random.choice(NAMES)))
        await self._write_work(self.works[-1])

    async def _edit_work(self):
        if self.works:
            await self._write_work(self._change(self._random.choice(self.works)))

    async def _delete_work(self):
        if self.works:
            bundle = self.works.pop(self._random.randrange(len(self.works)))
            await self._delete(WORKS.path(bundle.name, bundle.where))

    async def _edit_replicas(self):
        self._change(self._replicas)
        await self._write_replicas()

    async def _edit_addon(self):
        self._change(self._addon)
        await self._write_addon()

    async def _edit_release(self):
        self._change(self._release).where = self._random.choice(LABELS)
        await self._write_release(self._release, RELEASE_NAMESPACE)

    async def _edit_teams_release(self):
        self._change(self._teams_release).where = self._random.choice(LABELS)
        await self._write_release(self._teams_release, TEAM)

    async def _relabel(self):
        self._labels[DRIFTER] ^= {self._random.choice(LABELS)}
        await self._write_labels(DRIFTER)

    async def _retarget(self):
        self._replicas.where = self._addon.where = self._random.choice(LABELS)
        await self.mend()

    # None of these says that anything should go, so the model stays as it is.

    async def _edit_team(self):
        """These clusters do not run the controller that fills the role `admin`."""
        namespaces = [NAMESPACE, self._random.choice(LABELS)]
        spec = {"clusterSets": ["global"], "namespaces": namespaces, "role": "cluster-admin"}
        await self._apply(TEAMS, TEAMS.body(TEAM, spec=spec))

    async def _lose_sealing_keys(self):
        cluster = self._clusters[self._random.choice(NAMES)]
        await self._delete(SECRETS.path(SEALING_SECRET, AGENT_NAMESPACE), cluster)

    async def _lose_piece(self):
        if pieces := await retry_until_ready(lambda: self._hub.list(PIECES.seen_as(Object))):
            newest = sorted(pieces, key=lambda piece: int(piece.metadata.resource_version))[-8:]
            await self._delete(PIECES.path(self._random.choice(newest).name))

    async def _lose_saved_works(self):
        copies = Copies(self._clusters[self._random.choice(NAMES)], AGENT_NAMESPACE)
        await self._write(copies.clear)

    async def _mistype_placement(self):
        await self._write_placement({"celSelector": {"celExpressions": ["managedCluster.metadata.labels[["]}})

    async def _delete_placement(self):
        await self._delete(PLACEMENTS.path("chosen", HUB_NAMESPACE))

    def _change(self, bundle):
        bundle.version += 1
        bundle.parts ^= {self._random.randint(1, 4)}
        return bundle

    async def _write_work(self, bundle):
        by_apply = [config(CONFIG_MAPS, f"{bundle.name}-1", updateStrategy=SERVER_SIDE_APPLY)]
        await self._apply(
            WORKS, work(bundle.name, bundle.where, bundle.manifests(), manifestConfigs=by_apply)
        )

    async def _write_replicas(self):
        template = {"workload": {"manifests": self._replicas.manifests()}}
        spec = {"placementRefs": [{"name": "chosen"}], "manifestWorkTemplate": template}
        await self._apply(REPLICA_SETS, REPLICA_SETS.body("replicas", HUB_NAMESPACE, spec=spec))

    async def _write_addon(self):
        await self._write(lambda: self._definition.template(*self._addon.manifests()))

    async def _write_release(self, bundle, namespace):
        targets = {"selector": {"matchLabels": {bundle.where: "yes"}}, "maxRemoval": "100%"}
        spec = {"manifests": bundle.manifests(), "targets": targets}
        await self._apply(RELEASES, RELEASES.body(bundle.name, namespace, spec=spec))

    async def _write_labels(self, name):
        labels = {label: "yes" if label in self._labels[name] else None for label in LABELS}
        await self._write(lambda: self._hub.patch(CLUSTERS, name, "", {"metadata": {"labels": labels}}))

    async def _write_placement(self, selector):
        tolerations = [{"key": key, "operator": "Exists"} for key in (UNAVAILABLE_TAINT, UNREACHABLE_TAINT)]
        spec = {"predicates": [{"requiredClusterSelector": selector}], "tolerations": tolerations}
        await self._apply(PLACEMENTS, PLACEMENTS.body("chosen", HUB_NAMESPACE, spec=spec))

    async def _apply(self, resource, body):
        await self._write(lambda: self._hub.apply(resource, body, fieldManager="editor"))

    async def _delete(self, path, client=None):
        async def delete():
            with suppress(NotFound):
                await (client or self._hub).request("DELETE", path)

        await self._write(delete)

    async def _write(self, request):
        self._before_writing()
        await retry_until_ready(request)
