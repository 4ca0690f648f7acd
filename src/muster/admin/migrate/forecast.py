"""What Muster's hub would change about workloads as it takes over, found with its own code. It writes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from muster import clock
from muster.admin.doctor.findings import some
from muster.api import addon
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedCluster
from muster.api.meta import Json, object_key
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS
from muster.api.work import WORK_SUMMARIES, WORKS
from muster.errors import MusterError
from muster.hub.addons import templates
from muster.hub.addons.configs import Store
from muster.hub.addons.works import deploy_name
from muster.hub.replicasets.ttl import expiry
from muster.kube.client import Client
from muster.manifests.kinds import group_kind
from muster.runtime.manager import Manager
from muster.scheduling.explain import explain
from muster.scheduling.facts import facts_for
from muster.scheduling.fleet import Fleet, cache_of
from muster.scheduling.usage import Usage
from muster.works.template import Template

Choices = dict[str, set[str]]  # By Placement: the clusters that it would have.


async def forecast(hub: Client) -> list[str]:
    clusters = await hub.list(CLUSTERS)
    changes, choices = await _placements(hub, clusters)
    open_to_work = {each.name: each for each in clusters if each.takes_work}
    changes += await _replica_sets(hub, choices, open_to_work)
    changes += await _addons(hub, open_to_work)
    # OCM has this behind a feature gate, which is off unless someone has turned it on.
    expiries = {each.key: expiry(each) for each in await hub.list(WORK_SUMMARIES)}
    if overdue := [key for key, due in expiries.items() if due is not None and due <= clock.now()]:
        changes.append(f"works that are past their time to live would be deleted: {some(overdue)}")
    return changes


async def _placements(hub: Client, clusters: Sequence[ManagedCluster]) -> tuple[list[str], Choices]:
    sets, bindings, scores = await hub.list(SETS), await hub.list(SET_BINDINGS), await hub.list(SCORES)
    fleet = Fleet(cache_of(clusters), cache_of(sets), cache_of(bindings), cache_of(scores))
    usage = Usage(cache_of(await hub.list(DECISIONS)))
    changes, choices = [], {}
    for placement in await hub.list(PLACEMENTS):
        facts = facts_for(placement, fleet, usage, clock.now())
        accounts = [] if placement.frozen else explain(facts).clusters
        chosen = {each.cluster for each in accounts if each.chosen}
        choices[placement.key] = set(facts.previous.scores) if placement.frozen else chosen
        moves = {
            "lose": [each.cluster for each in accounts if each.decided and not each.chosen],
            "gain": [each.cluster for each in accounts if each.chosen and not each.decided],
        }
        if said := " and ".join(f"{verb} {some(names)}" for verb, names in moves.items() if names):
            why = f"muster why {placement.name} -n {placement.metadata.namespace}"
            changes.append(f"Placement {placement.key} would {said} (see `{why}`)")
    return changes, choices


async def _replica_sets(hub: Client, choices: Choices, clusters: Mapping[str, ManagedCluster]) -> list[str]:
    held: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    async for page in hub.pages(WORKS, labels=REPLICA_SET_LABEL):
        for work in map(WORKS.decode, page.texts()):
            if not work.deleting:
                meta = work.metadata
                held[meta.labels[REPLICA_SET_LABEL]][meta.namespace].add(Template.of(work.spec).hash)
    changes = []
    for each in await hub.list(REPLICA_SETS):
        if each.spec is None or each.deleting:
            continue
        keys = [object_key(ref.name, each.metadata.namespace) for ref in each.spec.placement_refs]
        chosen = {name for key in keys for name in choices.get(key, ())} & clusters.keys()
        works, wanted = held[each.label], Template.of(each.spec.manifest_work_template).hash
        moves = {
            "deliver to": chosen - works.keys(),
            "update": {name for name in chosen & works.keys() if wanted not in works[name]},
            "withdraw from": (works.keys() & clusters.keys()) - chosen if choices.keys() >= set(keys) else (),
        }
        if said := ", ".join(f"{verb} {some(names)}" for verb, names in moves.items() if names):
            changes.append(f"ManifestWorkReplicaSet {each.key} would {said}")
    return changes


async def _addons(hub: Client, clusters: Mapping[str, ManagedCluster]) -> list[str]:
    managed = {
        x.name: x for x in await hub.list(addon.MANAGEMENT_ADDONS) if x.has_template and not x.manages_itself
    }
    if not managed:
        return []
    manager = Manager(hub)
    store = Store(manager)
    for informer in manager.informers.all():
        for obj in await hub.list(informer.resource):
            informer.store(obj.key, obj)
    delivered: defaultdict[str, list[Json]] = defaultdict(list)
    async for page in hub.pages(WORKS, labels=addon.ADDON_LABEL):
        for work in map(WORKS.decode, page.texts()):
            name = work.metadata.labels[addon.ADDON_LABEL]
            if work.name.startswith(deploy_name(name, "")):
                manifests = [msgspec.json.decode(each) for each in work.spec.workload.manifests]
                delivered[object_key(name, work.metadata.namespace)] += manifests
    affected: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for each in await hub.list(addon.ADDONS):
        cluster = clusters.get(each.metadata.namespace)
        if cluster and each.name in managed and not each.deleting:
            try:
                template = templates.template_in_use(store, each, managed[each.name])
                rendered = templates.render_in_use(store, each, template, cluster).manifests
            except MusterError:
                continue  # The hub leaves its works as they are, and says why in its status.
            if objects := some(differing(delivered[each.key], rendered)):
                affected[each.name, objects].append(cluster.name)
    return [f"add-on {name} would change {objects} on {some(on)}" for (name, objects), on in affected.items()]


def differing(before: Sequence[Json], after: Sequence[Json]) -> Iterator[str]:
    def named(manifests: Sequence[Json]) -> dict[tuple[str, ...], object]:
        return {
            (*group_kind(each), each["metadata"].get("namespace", ""), each["metadata"]["name"]): _bare(each)
            for each in manifests
        }

    old, new = named(before), named(after)
    return (f"{key[1]} {key[3]}" for key in old.keys() | new.keys() if old.get(key) != new.get(key))


def _bare(value: object) -> object:
    """Without the nulls and empty objects that Go writes for fields that are not set."""
    if isinstance(value, list):
        return [_bare(each) for each in value]
    if isinstance(value, dict):
        return {key: bare for key, each in value.items() if (bare := _bare(each)) not in (None, {})}
    return value
