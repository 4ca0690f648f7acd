"""The rows that measure the hub. Each returns its figure after checking that the work was done."""

import time
from collections import Counter
from collections.abc import Callable

from benchmarks import application, bare
from benchmarks.programs import Muster
from benchmarks.rig import Rig, require, resident_mebibytes
from benchmarks.scale.clusters import SimulatedCluster
from benchmarks.watching import watching
from muster.api import builtin
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS
from muster.api.cluster import ACCEPTED, CLUSTER_LABEL, CLUSTERS, SET_BINDINGS, UNREACHABLE_TAINT
from muster.api.conditions import is_true
from muster.api.meta import Document, Json, Object, object_key, split_key
from muster.api.placement import (
    DECISIONS,
    PLACEMENT_LABEL,
    PLACEMENTS,
    SATISFIED,
    Placement,
    PlacementDecision,
)
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import WORKS
from muster.install import cluster_rbac
from muster.works.piece_reader import find_whole
from muster.works.split import split
from tests.support.objects import config_map, work
from tests.support.waiting import eventually

CHOSEN = 10
PLACING, FANNING, ADDING, LARGE = "place", "fan-out", "add-on", "large"  # Namespaces.
# No agent renews these clusters' leases. With the default, all would expire in the middle of a later row.
LEASE_SECONDS = 3600


def cluster_names(rig: Rig) -> list[str]:
    return [f"cluster-{number:04}" for number in range(rig.sized(1000, least=CHOSEN + 1))]


async def accept(rig: Rig) -> float:
    names = cluster_names(rig)
    spec = {"hubAcceptsClient": True, "leaseDurationSeconds": LEASE_SECONDS}

    async def create(name: str) -> None:
        await rig.hub.create(CLUSTERS, CLUSTERS.body(name, "", {"labels": {"env": "prod"}}, spec=spec))
        if rig.bare:
            await bare.accept(rig.hub, name)

    async with watching(rig.hub, CLUSTERS, lambda obj: is_true(obj.status.conditions, ACCEPTED)) as accepted:
        began = time.perf_counter()
        await rig.load(create, names)
        await accepted.number(len(names))
        elapsed = time.perf_counter() - began
    # Both hubs write the condition last. Should one not, its clock runs on.
    while not await _all_granted(rig, names):
        elapsed = time.perf_counter() - began
    return elapsed


async def place(rig: Rig) -> float:
    clusters, count = cluster_names(rig), rig.sized(300)
    predicate = {"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": "prod"}}}}
    await bind_global_set(rig, PLACING)

    async def create(number: int) -> None:
        name = f"placement-{number}"
        await rig.hub.create(
            PLACEMENTS, _placement(name, PLACING, numberOfClusters=CHOSEN, predicates=[predicate])
        )
        if rig.bare:
            chosen = [clusters[(number * CHOSEN + offset) % len(clusters)] for offset in range(CHOSEN)]
            await bare.decide(rig.hub, name, PLACING, chosen)

    async with watching(rig.hub, PLACEMENTS, _choosing(CHOSEN), PLACING) as satisfied:
        began = time.perf_counter()
        await rig.load(create, range(count))
        await satisfied.number(count)
        elapsed = time.perf_counter() - began
    require(
        await _all_decided(rig, count, set(clusters)), f"a satisfied placement lacks its {CHOSEN} clusters"
    )
    return elapsed


async def replace(rig: Rig) -> float:
    pages = await rig.hub.list(DECISIONS, PLACING)
    [(leaving, _)] = Counter(name for page in pages for name in _named(page)).most_common(1)
    async with watching(rig.hub, DECISIONS, lambda page: leaving in _named(page), PLACING) as naming:
        require(naming.keys, f"no decision names {leaving}")
        began = time.perf_counter()
        await rig.hub.patch(CLUSTERS, leaving, "", {"metadata": {"labels": {"env": "retired"}}})
        await naming.number(0)
        elapsed = time.perf_counter() - began
    others = set(cluster_names(rig)) - {leaving}
    require(await _all_decided(rig, rig.sized(300), others), f"{leaving} was dropped, but not replaced")
    return elapsed


async def fan_out(rig: Rig) -> float:
    clusters, manifests = cluster_names(rig), [config_map("fan-out", "default", text="." * 500)]
    placement = await place_everywhere(rig, FANNING)
    spec = {
        "placementRefs": [{"name": placement}],
        "manifestWorkTemplate": {"workload": {"manifests": manifests}},
    }
    async with watching(rig.hub, WORKS.seen_as(Object), _is_fanned_out) as made:
        began = time.perf_counter()
        await rig.hub.create(REPLICA_SETS, REPLICA_SETS.body("fan-out", FANNING, spec=spec))
        if rig.bare:
            await rig.load(lambda name: rig.hub.create(WORKS, work("fan-out", name, manifests)), clusters)
        await made.number(len(clusters))
        elapsed = time.perf_counter() - began
    works = list(filter(_is_fanned_out, await rig.hub.list(WORKS.seen_as(Document))))
    require(sorted(work.metadata.namespace for work in works) == clusters, "some cluster has no work, or two")
    require(
        all(work.json()["spec"]["workload"]["manifests"] == manifests for work in works), "a work is wrong"
    )
    return elapsed


async def add_on(rig: Rig) -> float:
    clusters, placement = cluster_names(rig), await place_everywhere(rig, ADDING)
    strategy = {"type": "Placements", "placements": [{"namespace": ADDING, "name": placement}]}

    async def install(cluster: str) -> None:
        await rig.hub.create(ADDONS, ADDONS.body("everywhere", cluster, spec={}))
        await bare.configure(rig.hub, "everywhere", cluster)

    async with watching(rig.hub, ADDONS, lambda addon: addon.status.conditions) as made:
        began = time.perf_counter()
        await rig.hub.create(
            MANAGEMENT_ADDONS, MANAGEMENT_ADDONS.body("everywhere", spec={"installStrategy": strategy})
        )
        if rig.bare:
            await rig.load(install, clusters)
        await made.number(len(clusters))
        elapsed = time.perf_counter() - began
    installed = await rig.hub.list(ADDONS.seen_as(Object))
    require(sorted(addon.metadata.namespace for addon in installed) == clusters, "some cluster has no add-on")
    return elapsed


async def memory(rig: Rig) -> float:
    return resident_mebibytes(rig.hub_processes)


async def large(rig: Rig) -> float:
    """A release for Muster. OCM has replica sets, of which the application needs several."""
    clusters, manifests = cluster_names(rig), application.manifests()
    await rig.load(
        lambda name: SimulatedCluster(rig.hub, name, impersonating=False).report_in(has_key=True), clusters
    )
    placement = await place_everywhere(rig, LARGE)
    is_release = isinstance(rig.programs, Muster)
    parts = [manifests] if is_release else list(split(manifests, {}).values())
    async with watching(rig.hub, WORKS.seen_as(Object), lambda obj: obj.name.startswith(LARGE)) as made:
        began = time.perf_counter()
        if is_release:
            await application.apply(rig, LARGE, manifests, "--no-wait")
        for number, part in enumerate(() if is_release else parts):
            spec = {
                "placementRefs": [{"name": placement}],
                "manifestWorkTemplate": {"workload": {"manifests": part}},
            }
            await rig.hub.create(REPLICA_SETS, REPLICA_SETS.body(f"{LARGE}-{number}", LARGE, spec=spec))
        await made.number(len(clusters) * len(parts))
        elapsed = time.perf_counter() - began
    works = [
        await find_whole(rig.hub, *split_key(key)) for key in made.keys if key.startswith(f"{clusters[-1]}/")
    ]
    sent = sum(len(work.spec.workload.manifests) for work in works if work)
    require(sent == len(manifests), f"the last cluster's works have {sent} manifests")
    return elapsed


async def bind_global_set(rig: Rig, namespace: str) -> None:
    await rig.hub.create(builtin.NAMESPACES, builtin.NAMESPACES.body(namespace))
    await rig.hub.create(SET_BINDINGS, SET_BINDINGS.body("global", namespace, spec={"clusterSet": "global"}))

    async def bound() -> bool:
        return is_true((await rig.hub.get(SET_BINDINGS, "global", namespace)).status.conditions, "Bound")

    if not rig.bare:
        await eventually(bound)


async def place_everywhere(rig: Rig, namespace: str) -> str:
    """Makes the namespace, with a placement that has chosen every cluster, and returns that one's name."""
    await bind_global_set(rig, namespace)
    async with watching(rig.hub, PLACEMENTS, _choosing(len(cluster_names(rig))), namespace) as satisfied:
        placement = await rig.hub.create(PLACEMENTS, _placement("everywhere", namespace))
        await satisfied.number(0 if rig.bare else 1)
    await rig.settle()
    return placement.name


def _placement(name: str, namespace: str, **spec: object) -> Json:
    tolerations = [{"key": UNREACHABLE_TAINT, "operator": "Exists"}]  # The clusters have no agents.
    return PLACEMENTS.body(name, namespace, spec={"tolerations": tolerations, **spec})


def _choosing(count: int) -> Callable[[Placement], bool]:
    return lambda obj: (
        is_true(obj.status.conditions, SATISFIED) and obj.status.number_of_selected_clusters == count
    )


def _named(page: PlacementDecision) -> list[str]:
    return [decision.cluster_name for decision in page.status.decisions]


def _is_fanned_out(each: Object) -> bool:
    return each.name.startswith("fan-out")


async def _all_granted(rig: Rig, names: list[str]) -> bool:
    bindings = [item["metadata"] for name in names for item in cluster_rbac.role_bindings(name, {})]
    roles = set(map(cluster_rbac.role_name, names))
    for resource, keys in (
        (builtin.NAMESPACES, set(names)),
        (builtin.CLUSTER_ROLES, roles),
        (builtin.CLUSTER_ROLE_BINDINGS, roles),
        (builtin.ROLE_BINDINGS, {object_key(binding["name"], binding["namespace"]) for binding in bindings}),
    ):
        if keys - {obj.key for obj in await rig.hub.list(resource.seen_as(Object), labels=CLUSTER_LABEL)}:
            return False
    return True


async def _all_decided(rig: Rig, placements: int, allowed: set[str]) -> bool:
    chosen: dict[str, set[str]] = {}
    for page in await rig.hub.list(DECISIONS, PLACING):
        chosen.setdefault(page.metadata.labels[PLACEMENT_LABEL], set()).update(_named(page))
    return len(chosen) == placements and all(
        len(item) == CHOSEN and item <= allowed for item in chosen.values()
    )
