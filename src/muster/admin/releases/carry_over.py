"""Pure: combines what `apply` is given with what the release already has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from muster.api.release import HealthRule, Targets
from muster.errors import MusterError, UsageError
from muster.manifests.identity import Identity
from muster.releases import health_rules
from muster.releases import targets as release_targets

MAX_HEALTH_RULES = 50


@dataclass(frozen=True)
class TargetChanges:
    given: Targets
    all_clusters: bool = False
    no_count: bool = False
    no_spread: bool = False
    no_failover: bool = False

    @property
    def selects(self) -> bool:
        """Whether it says which clusters qualify."""
        return bool(self.all_clusters or self.given.clusters or self.given.selector or self.given.placement)


@dataclass(frozen=True)
class HealthRuleChanges:
    """Expressions by KIND or KIND.GROUP."""

    healthy: Mapping[str, str]
    failed: Mapping[str, str]
    forget: bool = False

    def __bool__(self) -> bool:
        return bool(self.healthy or self.failed or self.forget)


def merged_targets(before: Targets, changes: TargetChanges) -> Targets:
    """Names, a selector and a Placement replace each other. A setting goes by itself only once it has no meaning."""
    given = changes.given
    selection = given if changes.selects else before
    drops_count = changes.no_count or changes.all_clusters or selection.placement
    count = given.count or (None if drops_count else before.count)
    keeps_failover = (count or selection.placement) and not changes.no_failover
    if given.count and selection.placement and not changes.selects:
        raise UsageError(
            f"--count cannot go with the release's Placement {selection.placement}; add -l or --all-clusters"
        )
    targets = Targets(
        clusters=selection.clusters,
        selector=selection.selector,
        placement=selection.placement,
        exclude=selection.exclude,
        count=count,
        spread=given.spread or (before.spread if count and not changes.no_spread else ""),
        failover_after=given.failover_after or (before.failover_after if keeps_failover else None),
    )
    try:
        release_targets.check(targets)
    except MusterError as error:
        raise UsageError(str(error)) from None
    return targets


def infer_namespace(before: Collection[Identity], after: Collection[Identity], unset: str) -> str | None:
    """The default namespace of a revision that did not record it. None if it is in doubt, and empty if unused.

    In `after`, the objects that need it have the namespace `unset`.
    """
    needing = {(group, kind, name) for group, kind, namespace, name in after if namespace == unset}
    candidates = {namespace for _, _, namespace, _ in before if namespace}
    if not needing or not candidates:
        return "default" if needing else ""
    homes: dict[tuple[str, str, str], set[str]] = {}
    for group, kind, namespace, name in set(before) - set(after):
        if (group, kind, name) in needing:
            homes.setdefault((group, kind, name), set()).add(namespace)
    candidates = candidates.intersection(*homes.values())
    return candidates.pop() if len(candidates) == 1 else None


def merged_health_rules(
    before: Sequence[HealthRule], changes: HealthRuleChanges, kinds: Collection[tuple[str, str]]
) -> list[HealthRule]:
    """Each expression replaces the one for its kind. `kinds` are the groups and kinds of the release's objects."""
    rules = {} if changes.forget else {(rule.group, rule.kind): rule for rule in before}
    for text, expression in changes.healthy.items():
        group, kind = key = _find_kind(text, kinds)
        rules[key] = HealthRule(kind, expression, group, rules[key].failed_when if key in rules else "")
    for text, expression in changes.failed.items():
        if (key := _find_kind(text, kinds)) not in rules:
            raise UsageError(f"--failure-rule for {text} needs a --health-rule for it too")
        rules[key] = replace(rules[key], failed_when=expression)
    if len(rules) > MAX_HEALTH_RULES:
        raise UsageError(f"a release can have health rules for at most {MAX_HEALTH_RULES} kinds")
    health_rules.check(list(rules.values()))
    return list(rules.values())


def _find_kind(text: str, kinds: Collection[tuple[str, str]]) -> tuple[str, str]:
    """A rule for a mistyped kind would judge nothing, and let a broken revision through."""
    kind, dot, group = text.partition(".")
    if (group, kind) in kinds:
        return group, kind
    found = sorted(key for key in kinds if key[1] == kind and not dot)
    if len(found) > 1:
        raise UsageError(f"the release has a {kind} in several groups; name one, as in {kind}.{found[0][0]}")
    if not found:
        raise UsageError(f"there is a rule for {text}, but the release has no object of that kind")
    return found[0]
