"""Pure: the parts of a release's work that say which of its objects may be deleted."""

from collections.abc import Sequence

import msgspec

from muster.api.builtin import NAMESPACES
from muster.api.kept import DELETE_DATA
from muster.api.meta import Json
from muster.api.release import GROUP, KEEP_OCCUPIED, DeletionPolicy
from muster.api.work import KEEP_ADOPTED
from muster.manifests.identity import identity
from muster.releases.release_work import ReleaseWork
from muster.works import orphaning
from muster.works.layout import Plurals
from muster.works.orphaning import Rule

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
    *,
    delete_data: bool = False,
) -> tuple[Json, dict[str, str | None]]:
    """The work's spec fields and annotations. What someone has protected by hand stays protected."""
    before = old.work.spec.delete_option if old else None
    old_fallbacks = orphaning.fallbacks_of(old.document) if old else set()
    rules = orphaning.next_rules(
        (rule for rule in orphaning.rules_in(before) if rule not in old_fallbacks),
        orphaning.keep_requests(old.manifests, old.plurals) if old else {},
        orphaning.keep_requests(manifests, plurals),
    )
    if ("", NAMESPACES.kind, "", made_namespace) in map(identity, manifests):
        rules.append(Rule("", NAMESPACES.plural, "", made_namespace))
    everything = policy == "Everything"
    candidates = orphaning.fallback_rules(manifests, plurals, data=not delete_data, containers=not everything)
    fallbacks = [rule for rule in candidates if rule not in rules]
    by_hand = orphaning.orphans_all(before) and not (old and old.stamp and old.stamp.deletion == "Nothing")
    option = orphaning.delete_option(rules + fallbacks, before, orphan_all=policy == "Nothing" or by_hand)
    configs = [config for config in configs if config != _EVERYTHING] + [_EVERYTHING] * everything
    careful = None if everything else "true"
    annotations = {
        KEEP_ADOPTED: careful,
        KEEP_OCCUPIED: careful,
        DELETE_DATA: "true" if delete_data else None,
    }
    return (
        {"manifestConfigs": configs, "deleteOption": msgspec.to_builtins(option)},
        annotations | orphaning.fallback_annotation(fallbacks),
    )
