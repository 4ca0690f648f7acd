"""Predicts what Muster's hub would change when it takes over from OCM, using the hub's logic. It writes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from muster import clock
from muster.addon_templates.configs import BUILT_IN_KINDS
from muster.addon_templates.selection import render_for_cluster, template_in_use
from muster.addon_templates.store import ConfigStore
from muster.addon_templates.work_names import deploy_work_prefix
from muster.api.addon import ADDON_LABEL, ADDONS, MANAGEMENT_ADDONS
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedCluster
from muster.api.meta import Json, object_key
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS
from muster.api.work import WORK_SUMMARIES, WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.manifests.identity import identity
from muster.scheduling.explain import explain
from muster.scheduling.facts import facts_for
from muster.scheduling.fleet import FleetView, cache_of
from muster.scheduling.usage import ClusterUsage
from muster.text import listed
from muster.works.expiry import expiry
from muster.works.template import WorkTemplate

MAX_NAMED = 10
SelectedClusters = dict[str, set[str]]  # By Placement key: the clusters that it would select.


async def forecast(hub: Client) -> list[str]:
    clusters = await hub.list(CLUSTERS)
    changes, selected = await _placement_changes(hub, clusters)
    accepted = {cluster.name: cluster for cluster in clusters if cluster.takes_work}
    changes += await _replica_set_changes(hub, selected, accepted)
    changes += await _addon_changes(hub, accepted)
    # OCM deletes expired works only behind a feature gate, which is off by default.
    expiries = {work.key: expiry(work) for work in await hub.list(WORK_SUMMARIES)}
    if expired := [key for key, time in expiries.items() if time is not None and time <= clock.now()]:
        changes.append(f"works that are past their time to live would be deleted: {_names(expired)}")
    return changes


def _names(names: Iterable[str]) -> str:
    return listed(sorted(names), MAX_NAMED)


async def _placement_changes(
    hub: Client, clusters: Sequence[ManagedCluster]
) -> tuple[list[str], SelectedClusters]:
    sets, bindings, scores = await hub.list(SETS), await hub.list(SET_BINDINGS), await hub.list(SCORES)
    fleet = FleetView(cache_of(clusters), cache_of(sets), cache_of(bindings), cache_of(scores))
    usage = ClusterUsage(cache_of(await hub.list(DECISIONS)))
    changes, selected = [], {}
    for placement in await hub.list(PLACEMENTS):
        facts = facts_for(placement, fleet, usage, clock.now())
        results = [] if placement.frozen else explain(facts).clusters
        chosen = {result.cluster for result in results if result.chosen}
        selected[placement.key] = set(facts.previous.scores) if placement.frozen else chosen
        actions = {
            "lose": [result.cluster for result in results if result.decided and not result.chosen],
            "gain": [result.cluster for result in results if result.chosen and not result.decided],
        }
        if summary := " and ".join(f"{verb} {_names(names)}" for verb, names in actions.items() if names):
            command = f"muster why {placement.name} -n {placement.metadata.namespace}"
            changes.append(f"Placement {placement.key} would {summary} (see `{command}`)")
    return changes, selected


async def _replica_set_changes(
    hub: Client, selected: SelectedClusters, clusters: Mapping[str, ManagedCluster]
) -> list[str]:
    # By replica set label and cluster: the template hashes of the existing works.
    delivered: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    async for page in hub.pages(WORKS, labels=REPLICA_SET_LABEL):
        for work in map(WORKS.decode, page.texts()):
            if not work.deleting:
                meta = work.metadata
                delivered[meta.labels[REPLICA_SET_LABEL]][meta.namespace].add(WorkTemplate.of(work.spec).hash)
    changes = []
    for replica_set in await hub.list(REPLICA_SETS):
        if (spec := replica_set.spec) is None or replica_set.deleting:
            continue
        keys = [object_key(ref.name, replica_set.metadata.namespace) for ref in spec.placement_refs]
        targets = {name for key in keys for name in selected.get(key, ())} & clusters.keys()
        works, wanted = delivered[replica_set.label], WorkTemplate.of(spec.manifest_work_template).hash
        actions = {
            "deliver to": targets - works.keys(),
            "update": {name for name in targets & works.keys() if wanted not in works[name]},
            "withdraw from": (works.keys() & clusters.keys()) - targets
            if selected.keys() >= set(keys)
            else (),
        }
        if summary := ", ".join(f"{verb} {_names(names)}" for verb, names in actions.items() if names):
            changes.append(f"ManifestWorkReplicaSet {replica_set.key} would {summary}")
    return changes


async def _addon_changes(hub: Client, clusters: Mapping[str, ManagedCluster]) -> list[str]:
    managements = {
        management.name: management
        for management in await hub.list(MANAGEMENT_ADDONS)
        if management.has_template and not management.manages_itself
    }
    if not managements:
        return []
    store = ConfigStore()
    for kind, resource in BUILT_IN_KINDS.items():
        for config in await hub.list(resource):
            store.update(kind, None, config)
    delivered: defaultdict[str, list[Json]] = defaultdict(list)
    async for page in hub.pages(WORKS, labels=ADDON_LABEL):
        for work in map(WORKS.decode, page.texts()):
            name = work.metadata.labels[ADDON_LABEL]
            if work.name.startswith(deploy_work_prefix(name)):
                manifests = [msgspec.json.decode(manifest) for manifest in work.spec.workload.manifests]
                delivered[object_key(name, work.metadata.namespace)] += manifests
    affected: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for addon in await hub.list(ADDONS):
        cluster = clusters.get(addon.metadata.namespace)
        if cluster and addon.name in managements and not addon.deleting:
            try:
                template = template_in_use(store, addon, managements[addon.name])
                rendered = render_for_cluster(store, addon, template, cluster).manifests
            except MusterError:
                continue  # The hub leaves its works as they are, and says why in its status.
            if objects := _names(changed_objects(delivered[addon.key], rendered)):
                affected[addon.name, objects].append(cluster.name)
    return [
        f"add-on {name} would change {objects} on {_names(on)}" for (name, objects), on in affected.items()
    ]


def changed_objects(before: Sequence[Json], after: Sequence[Json]) -> Iterator[str]:
    """The kind and name of each object that is added, removed or changed."""
    old, new = (
        {identity(manifest): _without_unset(manifest) for manifest in side} for side in (before, after)
    )
    return (f"{key[1]} {key[3]}" for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _without_unset(value: object) -> object:
    """Drops the nulls and empty objects that Go writes for fields that are not set."""
    if isinstance(value, list):
        return [_without_unset(item) for item in value]
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _without_unset(item)) not in (None, {})}
    return value
