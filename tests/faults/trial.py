"""Runs edits and faults side by side in rounds, watches for losses throughout, and checks the outcome of each round."""

import asyncio
from base64 import b64decode
from contextlib import asynccontextmanager
from random import Random

from muster.admin.membership.acceptance import is_ready
from muster.api.cluster import CLUSTERS
from muster.api.conditions import is_true
from muster.api.work import APPLIED_WORKS, WORKS
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently, race
from muster.works.sealing import SEALED_TO, key_id_of
from tests.faults.edits import NAMESPACE, TEAM, Edits
from tests.faults.faults import Faults
from tests.faults.world import running
from tests.support.objects import CONFIG_MAPS, SECRETS
from tests.support.waiting import Background, eventually

KINDS = CONFIG_MAPS, SECRETS
FAULTS_AT_ONCE = 3
EDIT_GAP_SECONDS = 0.4
CONVERGE_SECONDS = 240


class Trial:
    def __init__(self, world, seed, long):
        self.world, self._random = world, Random(f"pace {seed}")
        self.edits = Edits(world.hub, world.clusters, Random(f"edits {seed}"), self._give_up_unwanted)
        self.faults = Faults(world, Random(f"faults {seed}"), long=long)
        self.patience = CONVERGE_SECONDS
        # The UID of each object that has been wanted ever since the last round, or since its work was made.
        self._protected, self._known_works, self._losses = {}, set(), []

    async def round(self, faults=0, seconds=0):
        """Edits go on until the faults are over and the seconds have passed."""
        await race(self._supervise(), self._round(faults, seconds))

    def watch(self, cluster, informer):
        def changed(old, new):
            key = cluster, (old or new).name
            if new and self._protected.get(key) == "":
                self._protected[key] = new.metadata.uid
            if old and self._protected.get(key) == old.metadata.uid != (new and new.metadata.uid):
                self._losses.append(key)

        informer.listen(changed)

    async def _round(self, faults, seconds):
        over = asyncio.Event()

        async def disturb():
            strikes = map_concurrently(self.faults.strike, self.faults.draw(faults), FAULTS_AT_ONCE)
            await asyncio.gather(strikes, asyncio.sleep(seconds))
            over.set()

        async def edit():
            while not over.is_set():
                await self.edits.one()
                await asyncio.sleep(self._random.expovariate(1 / EDIT_GAP_SECONDS))

        await asyncio.gather(disturb(), edit())
        await self.edits.mend()
        live = await eventually(self._converged, self.patience, pause=0.5)
        replaced = [key for key, uid in self._protected.items() if uid not in ("", live[key])]
        assert not replaced, f"wanted objects were recreated: {replaced}"
        self._protected = live
        for gateway in self.world.gateways:
            gateway.passed.clear()

    async def _supervise(self):
        while True:
            assert not self._losses, f"wanted objects were deleted: {self._losses}"
            self.faults.revive()
            await race(self.world.admit(), asyncio.sleep(5))
            await asyncio.sleep(0.5)

    def _give_up_unwanted(self):
        wanted = self.edits.wanted()
        self._protected = {key: uid for key, uid in self._protected.items() if key in wanted}
        for bundle in self.edits.works:
            if bundle.name not in self._known_works:
                self._protected |= {(bundle.where, name): "" for name in bundle.contents()}
        self._known_works = {bundle.name for bundle in self.edits.works}

    async def _converged(self):
        """Returns the UIDs once every cluster holds just what is wanted, and says so."""
        hub, wanted, live = self.world.hub, self.edits.wanted(), {}
        for name, cluster in self.world.clusters.items():
            assert is_ready(member := await hub.get(CLUSTERS, name)), f"{name} is not Available"
            live |= {(name, obj.name): obj for kind in KINDS for obj in await cluster.list(kind, NAMESPACE)}
            works = await hub.list(WORKS, name)
            recorded = {applied.spec.manifest_work_name for applied in await cluster.list(APPLIED_WORKS)}
            assert not recorded - {work.name for work in works}, f"records have leaked on {name}: {recorded}"
            for work in works:
                current = [
                    x for x in work.status.conditions if x.observed_generation == work.metadata.generation
                ]
                assert not work.deleting, f"{work.key} is not gone: {work.status.conditions}"
                assert is_true(current, "Applied"), f"{work.key} is not applied: {work.status.conditions}"
                if work.name.endswith(f".in.{TEAM}"):
                    assert work.spec.executor, f"{work.key} is not limited to its team"
                    assert work.metadata.annotations[SEALED_TO] == key_id_of(member) != "none", (
                        f"{work.key} is not sealed"
                    )
        assert not live.keys() - wanted.keys(), f"objects have leaked: {live.keys() - wanted.keys()}"
        versions = {key: _version(each) for key, each in live.items()}
        assert versions == wanted, f"these are missing or outdated: {wanted.items() - versions.items()}"
        return {key: each.metadata.uid for key, each in live.items()}


def _version(obj):
    text = obj.json()["data"]["version"]
    return text if text.isdecimal() else b64decode(text).decode()


@asynccontextmanager
async def trial(programs, folder, seed, *, without="", long=True):
    """The seed fixes the order of the edits and of the faults. How the two interleave is up to the machine."""
    async with running(programs, folder, without) as world:
        made, tasks = Trial(world, seed, long), Background()
        try:
            for name, cluster in world.clusters.items():
                for kind in KINDS:
                    made.watch(name, informer := Informer(cluster, kind, NAMESPACE))
                    tasks.start(informer.run())
            await made.edits.begin()
            await made.round()
            yield made
        finally:
            await tasks.stop_all()
