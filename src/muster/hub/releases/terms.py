"""Pure: the parts of a work that say which of its objects may be deleted."""

from collections.abc import Sequence

from muster.api.meta import Json
from muster.api.release import FALLBACK_ORPHANS, GROUP, KEEP_OCCUPIED, DeletionPolicy
from muster.api.work import KEEP_ADOPTED
from muster.hub.releases.parts import Part
from muster.manifests.kinds import is_custom
from muster.manifests.split import identity
from muster.manifests.works import Plurals

HELM_POLICY = "helm.sh/resource-policy"

_CONTAINERS = {
    ("", "Namespace"): "namespaces",
    ("apiextensions.k8s.io", "CustomResourceDefinition"): "customresourcedefinitions",
}
# It matches nothing. It gives the work a new generation, so that the agent's report shows that it has taken ownership.
_EVERYTHING = {
    "resourceIdentifier": {"group": GROUP, "resource": "deletions", "name": "everything"},
    "feedbackScrapeType": "Poll",
}
_RULE_FIELDS = "group", "resource", "namespace", "name"

Rule = tuple[str, ...]


def deletion_terms(
    manifests: Sequence[Json],
    configs: list[Json],
    policy: DeletionPolicy,
    old: Part | None,
    plurals: Plurals,
    made_namespace: str = "",
) -> tuple[Json, dict[str, str | None]]:
    """The work's spec fields and annotations. What someone has protected by hand stays protected.

    OCM's agent cannot look into a Namespace or CRD before it deletes it, so it is told to leave them all.
    """
    before = (old and old.spec.get("deleteOption")) or {}
    rules, fallbacks = _spared(manifests, old, plurals), []
    for group, kind, _, name in map(identity, manifests):
        if (resource := _CONTAINERS.get((group, kind))) and (group, resource, "", name) not in rules:
            if (kind, name) == ("Namespace", made_namespace):
                rules.append((group, resource, "", name))
            elif policy == "Own":
                rules.append((group, resource, "", name))
                fallbacks.append(f"{resource}/{name}")
    option = {key: value for key, value in before.items() if key == "ttlSecondsAfterFinished"}
    if rules:
        spelt = [{key: x for key, x in zip(_RULE_FIELDS, rule, strict=True) if x} for rule in rules]
        option |= {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": spelt}}
    ours = old and old.stamp and old.stamp.deletion == "Nothing"
    if policy == "Nothing" or (before.get("propagationPolicy") == "Orphan" and not ours):
        option["propagationPolicy"] = "Orphan"
    configs = [each for each in configs if each != _EVERYTHING] + [_EVERYTHING] * (policy == "Everything")
    careful = None if policy == "Everything" else "true"
    return (
        {"manifestConfigs": configs, "deleteOption": option or None},
        {KEEP_ADOPTED: careful, KEEP_OCCUPIED: careful, FALLBACK_ORPHANS: ",".join(fallbacks) or None},
    )


def _spared(manifests: Sequence[Json], old: Part | None, plurals: Plurals) -> list[Rule]:
    """What stays under any policy. A rule outlives its manifest, as the agent may not have heard of it yet."""
    rules: list[Rule] = []
    wishes = _wishes(manifests, plurals)
    option = (old and old.spec.get("deleteOption")) or {}
    if old and option.get("propagationPolicy") in ("SelectivelyOrphan", "Orphan"):
        fallbacks = old.document.metadata.annotations.get(FALLBACK_ORPHANS, "").split(",")
        earlier = _wishes(old.manifests, plurals)
        for each in (option.get("selectivelyOrphans") or {}).get("orphaningRules") or []:
            rule = tuple(each.get(key, "") for key in _RULE_FIELDS)
            withdrawn = earlier.get(rule) and wishes.get(rule) is False
            if not withdrawn and (rule[2] or f"{rule[1]}/{rule[3]}" not in fallbacks):
                rules.append(rule)
    return list(dict.fromkeys([*rules, *(rule for rule, keep in wishes.items() if keep)]))


def _wishes(manifests: Sequence[Json], plurals: Plurals) -> dict[Rule, bool]:
    """Whether each asks to be kept, as charts do for volumes and passwords."""
    wishes: dict[Rule, bool] = {}
    for each in manifests:
        group, kind, namespace, name = identity(each)
        if plural := plurals.get((group, kind)):
            keep = str((each["metadata"].get("annotations") or {}).get(HELM_POLICY)).strip().lower() == "keep"
            # A kind that the hub does not know may turn out to have no namespace.
            for place in (namespace, "") if keep and is_custom(group) else (namespace,):
                wishes[group, plural, place, name] = keep
    return wishes
