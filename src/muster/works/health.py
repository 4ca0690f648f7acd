"""Pure: judges a work from what its agent reports. Releases, replica sets, add-ons and the commands all do so here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as with_fields

from muster.api import work as api
from muster.api.content import REFERENCE_KIND
from muster.api.meta import Condition, Status
from muster.api.reasons import work as reasons
from muster.api.work import ManifestStatus, ManifestWork, ResourceMeta
from muster.manifests.identity import title
from muster.manifests.kinds import is_custom
from muster.rollout.engine import RolloutState
from muster.runtime.denials import DENIAL_SECONDS
from muster.works.configs import configs_for
from muster.works.reports import (
    AnyWork,
    ApplyFailure,
    apply_failures,
    current_conditions,
    has_built_in_health,
    identity_of,
    is_current,
    retained_ordinals,
    transition_time,
)

# An agent retries within this time, so a failure that outlasts it is not one work waiting for another.
SETTLE_SECONDS = 3
# OCM's agent judges the old objects under the new generation until it has applied, and then reads them one by one.
SECONDS_PER_OBJECT = 0.04

# The failures that can end without a change to the work.
TRANSIENT = (
    reasons.SERVER_UNAVAILABLE,
    reasons.WRITE_CONFLICT,
    reasons.TERMINATING,
    reasons.SERVICE_ACCOUNT_MISSING,
    reasons.OBJECT_PAUSED,
    reasons.SEALING_KEY_MISSING,
    reasons.CONTENT_MISSING,
)
_RULE_ERRORS = reasons.RULE_EXPRESSION_ERROR, reasons.RULE_INVALID, reasons.RULE_INTERNAL_ERROR
_HEALTH_TYPES = api.PROGRESSING, api.DEGRADED


@dataclass(frozen=True, slots=True)
class WorkHealth:
    state: RolloutState  # PROGRESSING, SUCCEEDED or FAILED.
    reason: str
    message: str = ""
    applied: bool = False
    since: float = 0  # When the agent says that this began, or 0.
    settle: float = 0  # For how many seconds it must stand before anything irreversible rests on it.


@dataclass(frozen=True)
class Expected:
    """What the work's writer knows that its status does not say."""

    rules: Collection[str] = ()  # The condition types for which the work has rules.
    namespaces: Collection[str] = ()  # Those that a sibling work creates.
    custom_kinds: bool = False  # A sibling work, or a program that it starts, may still install a CRD.
    # The kinds, as group and kind, whose rules may read fields that a new object does not have yet.
    lenient: Collection[tuple[str, str]] = ()
    nodeless: bool = False  # The cluster runs no pods, so being applied is all that counts.


UNREPORTED = WorkHealth(
    RolloutState.PROGRESSING, reasons.AWAITING_REPORT, "its agent has not reported on this version"
)
_NOTHING_MORE = Expected()


def judge(work: AnyWork, expected: Expected = _NOTHING_MORE) -> WorkHealth:
    """A whole work is judged by its manifests. `summary_suffices` says when a summary gives the same result."""
    conditions = current_conditions(work)
    if api.APPLIED not in conditions:
        return UNREPORTED
    manifests = work.status.resource_status.manifests if isinstance(work, ManifestWork) else []
    if failures := apply_failures(work, manifests):
        return _not_applied(failures, expected, transition_time(conditions[api.APPLIED]) or 0)
    if expected.nodeless:
        return WorkHealth(RolloutState.SUCCEEDED, reasons.APPLIED, applied=True)
    if isinstance(work, ManifestWork) and manifests and not has_built_in_health(work):
        return _by_manifests(work, manifests, expected)
    return _by_conditions(work.status.conditions, work, expected.rules)


def summary_suffices(work: AnyWork, expected: Expected = _NOTHING_MORE) -> bool:
    """OCM's agent sums up a broken rule as not Progressing, and one degraded manifest of two as not Degraded."""
    applied = current_conditions(work).get(api.APPLIED)
    return applied is None or (applied.status == "True" and (expected.nodeless or has_built_in_health(work)))


def _not_applied(failures: Sequence[ApplyFailure], expected: Expected, since: float) -> WorkHealth:
    lasting = [failure for failure in failures if not _may_pass(failure, expected)]
    first, *others = lasting or failures
    message = f"{title(identity_of(first.manifest))}: {first.message}" if first.manifest else first.message
    message += f" (and {len(others)} more)" if others else ""
    if not lasting:
        return WorkHealth(RolloutState.PROGRESSING, first.reason, f"waiting to apply {message}")
    only_denied = all(failure.reason == reasons.ACCESS_DENIED for failure in lasting)
    settle = DENIAL_SECONDS if only_denied else SETTLE_SECONDS
    return WorkHealth(RolloutState.FAILED, first.reason, message, since=since, settle=settle)


def _may_pass(failure: ApplyFailure, expected: Expected) -> bool:
    """Whether time, or a sibling work, can fix it. It then has until the deadline."""
    manifest = failure.manifest
    if (
        manifest and manifest.kind == REFERENCE_KIND
    ):  # Another agent has taken over, and is about to get a plain work.
        return True
    if manifest and failure.reason == reasons.NAMESPACE_MISSING:
        return manifest.namespace in expected.namespaces
    if manifest and failure.reason == reasons.KIND_NOT_SERVED:
        return expected.custom_kinds and is_custom(manifest.group)
    return failure.reason in TRANSIENT


def _by_conditions(
    conditions: Sequence[Condition], work: AnyWork, rules: Collection[str], *, terse: bool = False
) -> WorkHealth:
    """Judges an applied work, or one of its manifests. With `terse`, Progressing explains a Degraded."""
    current = {condition.type: condition for condition in conditions if is_current(condition, work)}
    health = [condition for condition in conditions if condition.type in _HEALTH_TYPES]

    def waiting(message: str) -> WorkHealth:
        return WorkHealth(RolloutState.PROGRESSING, reasons.AWAITING_REPORT, message, True)

    if broken := [c for c in health if c.type in current and c.reason in _RULE_ERRORS]:
        return _because(
            broken[0], RolloutState.FAILED, broken[0].reason, f"its {broken[0].type} rule is broken: "
        )
    progressing, degraded = current.get(api.PROGRESSING), current.get(api.DEGRADED)
    if degraded and degraded.status == "True":
        explained = progressing if progressing and progressing.status == "True" and terse else degraded
        return replace(
            _because(explained, RolloutState.FAILED, reasons.DEGRADED), since=transition_time(degraded) or 0
        )
    if progressing and progressing.reason == reasons.DEGRADED:
        return _because(progressing, RolloutState.FAILED, reasons.DEGRADED)
    if any(condition.type not in current for condition in health):
        return waiting("its health has not been judged in this version")
    if unsettled := [condition for condition in health if condition.status != "False"]:
        return _because(unsettled[0], RolloutState.PROGRESSING, reasons.PROGRESSING)
    available, complete = current.get(api.AVAILABLE), current.get(api.COMPLETE)
    if available and available.status != "True" and not (complete and complete.status == "True"):
        return _because(available, RolloutState.PROGRESSING, reasons.UNAVAILABLE)
    if progressing is None and api.PROGRESSING in rules:
        return waiting("its Progressing rule has given no result")
    # OCM's agent judges no health unless it is given a rule. That the objects exist is all it will say.
    if progressing is None and available is None:
        return waiting("its agent has not reported whether it is available")
    reason = reasons.HEALTHY if progressing and progressing.reason == reasons.HEALTHY else reasons.APPLIED
    since = max((transition_time(condition) or 0 for condition in health), default=0)
    return WorkHealth(RolloutState.SUCCEEDED, reason, applied=True, since=since)


def _because(condition: Condition, state: RolloutState, reason: str, prefix: str = "") -> WorkHealth:
    message = condition.message or f"{condition.type} is {condition.status}"
    return WorkHealth(state, reason, prefix + message, True, transition_time(condition) or 0)


def _by_manifests(work: ManifestWork, manifests: Sequence[ManifestStatus], expected: Expected) -> WorkHealth:
    if len(manifests) < len(work.spec.workload.manifests) <= api.MAX_LISTED_MANIFESTS:
        return UNREPORTED
    retained = retained_ordinals(work)
    results = [
        _manifest_health(work, x, expected) for x in manifests if x.resource_meta.ordinal not in retained
    ]
    if not results:
        return WorkHealth(RolloutState.SUCCEEDED, reasons.APPLIED, applied=True)
    worst = min(
        results,
        key=lambda x: (x.state is not RolloutState.FAILED, x.state is RolloutState.SUCCEEDED, -x.since),
    )
    if worst.state is RolloutState.PROGRESSING or not any(
        c.condition_rules for c in work.spec.manifest_configs
    ):
        return worst
    return replace(worst, settle=SETTLE_SECONDS + len(manifests) * SECONDS_PER_OBJECT)


def _manifest_health(work: ManifestWork, manifest: ManifestStatus, expected: Expected) -> WorkHealth:
    meta, conditions = manifest.resource_meta, manifest.conditions
    configs = configs_for(work.spec.manifest_configs, meta.group, meta.resource, meta.namespace, meta.name)
    rules = next((config.condition_rules for config in configs if config.condition_rules), [])
    # Agents put no generation on a manifest's Available condition.
    conditions = [
        with_fields(c, observed_generation=work.metadata.generation) if c.type == api.AVAILABLE else c
        for c in conditions
    ]
    if (meta.group, meta.kind) in expected.lenient:
        conditions = list(map(_as_not_yet, conditions))
    gone = any(c.type == api.AVAILABLE and c.status == "False" for c in conditions)
    if gone and _deletes_itself(work, meta):  # It can finish and go between two of the agent's reads.
        failed = any(
            c.type == api.DEGRADED and c.status == "True" and is_current(c, work) for c in conditions
        )
        health = WorkHealth(RolloutState.FAILED, reasons.DEGRADED, "it failed", True) if failed else None
        health = health or WorkHealth(RolloutState.SUCCEEDED, reasons.APPLIED, applied=True)
    else:
        terse = any(x.condition == api.DEGRADED and not (x.message or x.message_expression) for x in rules)
        health = _by_conditions(
            conditions, work, {x.condition for x in rules if x.type == "CEL"}, terse=terse
        )
    return replace(health, message=health.message and f"{title(identity_of(meta))}: {health.message}")


def _as_not_yet(condition: Condition) -> Condition:
    """A rule that cannot be evaluated means neither healthy nor failed."""
    if condition.reason != reasons.RULE_EXPRESSION_ERROR:
        return condition
    status: Status = "True" if condition.type == api.PROGRESSING else "False"
    message = f"its health rule gives no result: {condition.message}"
    return with_fields(condition, status=status, reason=reasons.RULE_EVALUATED, message=message)


def _deletes_itself(work: ManifestWork, meta: ResourceMeta) -> bool:
    manifests = work.spec.workload.manifests[meta.ordinal : meta.ordinal + 1]
    return (meta.group, meta.kind) == ("batch", "Job") and any(
        b'"ttlSecondsAfterFinished"' in bytes(manifest) for manifest in manifests
    )
