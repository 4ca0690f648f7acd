"""Pure: the orphaning rules of a work, which name the objects that stay when it lets go of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.kept import DELETE_DATA
from muster.api.meta import Json, Object
from muster.api.release import FALLBACK_ORPHANS
from muster.api.work import APPLIED, WORK_FINALIZER, DeleteOption, ResourceIdentifier, SelectiveOrphans
from muster.manifests.identity import identity
from muster.manifests.kinds import is_custom
from muster.works.layout import Plurals
from muster.works.reports import AnyWork, current_conditions

HELM_POLICY = "helm.sh/resource-policy"
_CONTAINERS = ("", NAMESPACES.kind), (CRDS.group, CRDS.kind)


class Rule(NamedTuple):
    group: str
    resource: str
    namespace: str
    name: str


def orphans_all(option: DeleteOption | None) -> bool:
    return option is not None and option.propagation_policy == "Orphan"


def rules_in(option: DeleteOption | None) -> list[Rule]:
    """Under Orphan the rules have no effect, but are kept for when that is taken back."""
    if option is None or option.selectively_orphans is None or option.propagation_policy == "Foreground":
        return []
    listed = option.selectively_orphans.orphaning_rules
    return [Rule(rule.group, rule.resource, rule.namespace, rule.name) for rule in listed]


def delete_option(
    rules: Iterable[Rule], before: DeleteOption | None = None, *, orphan_all: bool = False
) -> DeleteOption | None:
    """The option with just these rules. Its other settings are those of `before`."""
    listed = [ResourceIdentifier(x.resource, x.name, x.group, x.namespace) for x in dict.fromkeys(rules)]
    option = replace(
        before or DeleteOption(),
        propagation_policy="Orphan" if orphan_all else "SelectivelyOrphan" if listed else "Foreground",
        selectively_orphans=SelectiveOrphans(listed) if listed else None,
    )
    return None if option == DeleteOption() else option


def widened(own: DeleteOption | None, other: DeleteOption | None) -> DeleteOption | None:
    """`own`, changed only as far as needed to orphan all that `other` would."""
    if orphans_all(own) or (not orphans_all(other) and set(rules_in(other)) <= set(rules_in(own))):
        return own
    if orphans_all(other):
        return replace(own or DeleteOption(), propagation_policy="Orphan")
    return delete_option([*rules_in(own), *rules_in(other)], own)


def keep_requests(manifests: Sequence[Json], plurals: Plurals) -> dict[Rule, bool]:
    """Whether each manifest asks to be kept, as charts do for volumes and passwords."""
    requests: dict[Rule, bool] = {}
    for manifest in manifests:
        group, kind, namespace, name = identity(manifest)
        if plural := plurals.get((group, kind)):
            policy = (manifest["metadata"].get("annotations") or {}).get(HELM_POLICY)
            keep = str(policy).strip().lower() == "keep"
            # A kind that the hub does not know may turn out to be cluster-scoped.
            for scope in (namespace, "") if keep and is_custom(group) else (namespace,):
                requests[Rule(group, plural, scope, name)] = keep
    return requests


def next_rules(present: Iterable[Rule], before: Mapping[Rule, bool], now: Mapping[Rule, bool]) -> list[Rule]:
    """The rules after the manifests' requests change from `before` to `now`.

    A rule goes only when a manifest that asked for it stops asking. So one that was added by hand stays, and so does
    that of a dropped manifest, whose object would otherwise be deleted.
    """
    staying = [rule for rule in present if not (before.get(rule) and now.get(rule) is False)]
    return list(dict.fromkeys([*staying, *(rule for rule, keep in now.items() if keep)]))


def fallback_rules(
    manifests: Sequence[Json], plurals: Plurals, *, data: bool, containers: bool
) -> list[Rule]:
    """Rules for an agent that cannot check what a deletion would take along, so must leave whatever might matter.

    `data` covers claims, volumes and whatever may own one. `containers` covers Namespaces and CRDs.
    """
    rules = []
    for manifest in manifests:
        group, kind, namespace, name = identity(manifest)
        asked = (manifest["metadata"].get("annotations") or {}).get(DELETE_DATA) == "true"
        protects_data = data and not asked
        if (
            (protects_data or containers)
            if (group, kind) in _CONTAINERS
            else protects_data and _may_be_data(manifest)
        ):
            scopes = dict.fromkeys((namespace, "") if is_custom(group) else (namespace,))
            rules += [Rule(group, plurals[group, kind], scope, name) for scope in scopes]
    return rules


def fallback_annotation(rules: Iterable[Rule]) -> dict[str, str | None]:
    return {FALLBACK_ORPHANS: ",".join("/".join(rule) for rule in rules) or None}


def fallbacks_of(work: Object) -> set[Rule]:
    """The rules that Muster's agent replaces with its own checks."""
    found = set()
    for entry in work.metadata.annotations.get(FALLBACK_ORPHANS, "").split(","):
        match entry.split("/"):
            case [group, resource, namespace, name]:
                found.add(Rule(group, resource, namespace, name))
            case [resource, name]:  # Format 1 had only Namespaces and CRDs.
                found.add(Rule("" if resource == "namespaces" else CRDS.group, resource, "", name))
    return found


def _may_be_data(manifest: Json) -> bool:
    match identity(manifest)[:2], manifest:
        case ("", "PersistentVolumeClaim" | "PersistentVolume"), _:
            return True
        case ("apps", "StatefulSet"), {
            "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
        }:
            return True
    return is_custom(identity(manifest)[0])  # An operator may have made it the owner of a claim.


def awaits_agent(work: AnyWork) -> bool:
    """Whether the work cannot be deleted yet: OCM's agent changes what a work owns only while applying it."""
    return WORK_FINALIZER in work.metadata.finalizers and APPLIED not in current_conditions(work)
