"""Pure: the parts of a release's work that say which of its objects may be deleted."""

from collections.abc import Sequence

import msgspec

from muster.api.meta import Json
from muster.api.release import FALLBACK_ORPHANS, GROUP, KEEP_OCCUPIED, DeletionPolicy
from muster.api.work import KEEP_ADOPTED
from muster.manifests.identity import identity
from muster.releases.release_work import ReleaseWork
from muster.works import orphaning
from muster.works.layout import Plurals
from muster.works.orphaning import Rule

_CONTAINERS = {
    ("", "Namespace"): "namespaces",
    ("apiextensions.k8s.io", "CustomResourceDefinition"): "customresourcedefinitions",
}
# It matches nothing. It gives the work a new generation, so that the agent's report shows that it has taken ownership.
_EVERYTHING = {
    "resourceIdentifier": {"group": GROUP, "resource": "deletions", "name": "everything"},
    "feedbackScrapeType": "Poll",
}


def deletion_settings(
    manifests: Sequence[Json],
    configs: list[Json],
    policy: DeletionPolicy,
    old: ReleaseWork | None,
    plurals: Plurals,
    made_namespace: str = "",
) -> tuple[Json, dict[str, str | None]]:
    """The work's spec fields and annotations. What someone has protected by hand stays protected.

    OCM's agent cannot look into a Namespace or CRD before it deletes it, so it is told to leave them all.
    """
    before = old.work.spec.delete_option if old else None
    old_fallbacks = old.document.metadata.annotations.get(FALLBACK_ORPHANS, "").split(",") if old else []
    rules = orphaning.next_rules(
        (
            x
            for x in orphaning.rules_in(before)
            if x.namespace or f"{x.resource}/{x.name}" not in old_fallbacks
        ),
        orphaning.keep_requests(old.manifests if old else [], plurals),
        orphaning.keep_requests(manifests, plurals),
    )
    fallbacks = []
    for group, kind, _, name in map(identity, manifests):
        if (resource := _CONTAINERS.get((group, kind))) and (
            rule := Rule(group, resource, "", name)
        ) not in rules:
            if (kind, name) == ("Namespace", made_namespace):
                rules.append(rule)
            elif policy == "Own":
                rules.append(rule)
                fallbacks.append(f"{resource}/{name}")
    by_hand = orphaning.orphans_all(before) and not (old and old.stamp and old.stamp.deletion == "Nothing")
    option = orphaning.delete_option(rules, before, orphan_all=policy == "Nothing" or by_hand)
    configs = [config for config in configs if config != _EVERYTHING] + [_EVERYTHING] * (
        policy == "Everything"
    )
    careful = None if policy == "Everything" else "true"
    return (
        {"manifestConfigs": configs, "deleteOption": msgspec.to_builtins(option)},
        {KEEP_ADOPTED: careful, KEEP_OCCUPIED: careful, FALLBACK_ORPHANS: ",".join(fallbacks) or None},
    )
