"""Pure: computes a work's status from the results of a reconcile."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.agent.work.condition_rules import aggregate, is_from_rule
from muster.agent.work.deletion import RemainingObjects
from muster.agent.work.failures import failure_message, failure_reason
from muster.agent.work.feedback import read_feedback
from muster.agent.work.jq_paths import IgnoreFieldError
from muster.agent.work.results import ManifestResult
from muster.agent.work.work_cache import WholeWork
from muster.api import work as api
from muster.api.conditions import condition, find, is_true, merged
from muster.api.meta import Condition, Object
from muster.api.reasons import work as reasons
from muster.api.release import FALLBACK_ORPHANS, ORPHANS_CHECKED, PAUSED, WORK_PAUSED
from muster.api.work import Feedback, ManifestStatus, ManifestWork, ResourceStatus, WorkStatus
from muster.manifests.health import ObjectHealth, assess_health
from muster.manifests.secrets import masked_message
from muster.text import listed
from muster.works.compact_status import (
    ADOPTED_MESSAGE,
    APPLIED_MESSAGE,
    EXISTS_MESSAGE,
    all_entries,
    compacted,
)
from muster.works.health import TRANSIENT
from muster.works.reports import identity_of

_DELETION_TYPES = {api.PRUNING, api.DELETING, api.DELETION_BLOCKED}
_APPLY_TYPES = {api.APPLIED, api.APPLY_FAILED, api.ADOPTED}
_ACKNOWLEDGED_TYPES = {WORK_PAUSED, ORPHANS_CHECKED}
_AGENT_TYPES = {
    *(api.AVAILABLE, api.PROGRESSING, api.DEGRADED, api.CONTESTED, api.ADJUSTED, api.OBJECTS_PAUSED),
    *_APPLY_TYPES,
    *_ACKNOWLEDGED_TYPES,
    *_DELETION_TYPES,
}
# These get a new transition time with each generation, because rollouts measure from it.
_TIMED_TYPES = {api.APPLIED, api.PROGRESSING, api.DEGRADED}
_ROUTINE_TYPES = {api.APPLIED, api.ADOPTED, api.AVAILABLE, api.FEEDBACK_SYNCED}


def is_paused(work: Object) -> bool:
    return work.metadata.annotations.get(PAUSED) == "true"


def reported_entries(work: ManifestWork) -> list[ManifestStatus]:
    return all_entries(work) if isinstance(work, WholeWork) else work.status.resource_status.manifests


def after_apply(
    work: ManifestWork, results: Sequence[ManifestResult], unpruned: RemainingObjects, *, nodeless: bool
) -> WorkStatus:
    conditions = _work_applied([result for result in results if not result.manifest.retained])
    if unpruned.causes:
        conditions.append(condition(api.PRUNING, True, reasons.RESOURCES_REMAINING, unpruned.describe()))
        conditions.append(_deletion_blocked(unpruned))
    return _status(work, results, _at(work.metadata.generation, conditions), nodeless)


def while_paused(work: ManifestWork, results: Sequence[ManifestResult], *, nodeless: bool) -> WorkStatus:
    """What the status says about applying stays as it is, with the generation that it was said of."""
    return _status(work, results, _about_applying(work.status.conditions), nodeless, paused=True)


def while_held(
    work: ManifestWork, results: Sequence[ManifestResult], error: Exception, *, nodeless: bool
) -> WorkStatus:
    """For a work of which nothing may be applied."""
    return _status(work, results, _at(work.metadata.generation, _not_applied(error)), nodeless)


def _status(
    work: ManifestWork,
    results: Sequence[ManifestResult],
    about_applying: Sequence[Condition],
    nodeless: bool,
    *,
    paused: bool = False,
) -> WorkStatus:
    generation = work.metadata.generation
    previous = {identity_of(entry.resource_meta): entry for entry in reported_entries(work)}
    entries = [
        _manifest_status(
            result, previous.get(identity_of(result.manifest.resource_meta())), generation, nodeless, paused
        )
        for result in results
    ]
    judged = [pair for pair in zip(entries, results, strict=True) if not pair[1].manifest.retained]
    conditions = [
        _work_available([entry for entry, _ in judged], is_empty=not results),
        *_work_health([result for _, result in judged], nodeless),
        *_acknowledgements(work),
    ]
    if conflicts := [
        f"{result.manifest.title}: {result.drift_conflict}" for result in results if result.drift_conflict
    ]:
        conditions.append(condition(api.CONTESTED, True, reasons.REPAIRS_UNDONE, _summarize(conflicts)))
    if adjustments := [
        f"{result.manifest.title}: {result.adjustment}" for result in results if result.adjustment
    ]:
        conditions.append(condition(api.ADJUSTED, True, reasons.LIVE_VALUES_KEPT, _summarize(adjustments)))
    if titles := [result.manifest.title for result in results if result.paused]:
        message = f"Paused by the annotation {PAUSED} on the cluster: {listed(titles, 10)}"
        conditions.append(condition(api.OBJECTS_PAUSED, True, reasons.PAUSE_REQUESTED, message))
    # Last, so that a user's rule overrides a built-in condition of the same type.
    conditions += _aggregated(judged)
    if isinstance(work, WholeWork):
        entries = compacted(work, entries)
    if len(entries) > api.MAX_LISTED_MANIFESTS:
        entries = [entry for entry in entries if _is_notable(entry)][: api.MAX_LISTED_MANIFESTS]
    updates = [*about_applying, *_at(generation, conditions)]
    return WorkStatus(_merge(work.status.conditions, updates), ResourceStatus(entries))


def _aggregated(judged: Sequence[tuple[ManifestStatus, ManifestResult]]) -> list[Condition]:
    """The conditions that users' rules give. The built-in rules count towards them, but give none by themselves."""
    own = aggregate([entry.conditions for entry, result in judged if not result.manifest.built_in_rules])
    return [found for found in aggregate([entry.conditions for entry, _ in judged]) if find(own, found.type)]


def while_deleting(work: ManifestWork, remaining: RemainingObjects) -> WorkStatus:
    deleting = condition(api.DELETING, True, reasons.WORK_DELETING, remaining.describe())
    return _with_conditions(work, deleting, _deletion_blocked(remaining))


def after_deletion(work: ManifestWork) -> WorkStatus:
    """For a work whose objects are gone, but which someone else's finalizer keeps."""
    kept = [existing for existing in work.status.conditions if existing.type not in _DELETION_TYPES]
    return replace(work.status, conditions=kept)


def after_failed_reconcile(work: ManifestWork, error: Exception) -> WorkStatus:
    """For an error that stops a whole reconcile, such as an AppliedManifestWork that the cluster rejects."""
    message = failure_message(error)
    if work.deleting:
        return _with_conditions(
            work,
            condition(api.DELETING, True, reasons.WORK_DELETING, message),
            condition(api.DELETION_BLOCKED, True, reasons.DELETION_WAITING, message),
        )
    kept = [existing for existing in work.status.conditions if existing.type not in _ACKNOWLEDGED_TYPES]
    acknowledged = _acknowledgements(work)
    kept += [existing for existing in work.status.conditions if find(acknowledged, existing.type)]
    conditions = merged(kept, *_at(work.metadata.generation, [*_not_applied(error), *acknowledged]))
    return replace(work.status, conditions=sorted(conditions, key=lambda found: found.type))


def _not_applied(error: Exception) -> list[Condition]:
    message = failure_message(error)
    return [
        condition(api.APPLIED, False, reasons.WORK_NOT_APPLIED, message),
        condition(api.APPLY_FAILED, True, failure_reason(error), message),
    ]


def _about_applying(conditions: Sequence[Condition]) -> list[Condition]:
    return [existing for existing in conditions if existing.type in _APPLY_TYPES]


def _acknowledgements(work: ManifestWork) -> list[Condition]:
    """They tell the hub that this agent follows annotations which OCM's agent ignores."""
    conditions = []
    if is_paused(work):
        message = "Nothing is written, repaired or pruned"
        conditions.append(condition(WORK_PAUSED, True, reasons.PAUSE_REQUESTED, message))
    if FALLBACK_ORPHANS in work.metadata.annotations:
        message = "The agent checks what a deletion would take along"
        conditions.append(condition(ORPHANS_CHECKED, True, reasons.FALLBACKS_IGNORED, message))
    return conditions


def _manifest_status(
    result: ManifestResult, previous: ManifestStatus | None, generation: int, nodeless: bool, paused: bool
) -> ManifestStatus:
    old = previous.conditions if previous else []
    feedback, synced = _feedback(result, previous)
    if previous and feedback != previous.status_feedback:  # New values get a new transition time.
        old = [existing for existing in old if existing.type != synced.type]
    applied = _about_applying(old) if paused else _at(generation, _manifest_applied(result, old))
    conditions = [*applied, _manifest_available(result), synced]
    if result.drift_conflict:
        conditions.append(
            condition(api.CONTESTED, True, reasons.REPAIRS_UNDONE, result.drift_conflict, generation)
        )
    if result.manifest.built_in_rules:
        conditions += _at(generation, _built_in_rule_conditions(result, nodeless))
    else:
        conditions += _at(generation, _rule_conditions(result, old, generation))
    return ManifestStatus(result.manifest.resource_meta(), _merge(old, conditions), feedback)


def _manifest_applied(result: ManifestResult, old: list[Condition]) -> list[Condition]:
    """Applied, and with it ApplyFailed and Adopted where they hold."""
    was_adopted = any(existing.reason == reasons.ALREADY_EXISTED for existing in old)
    # An object is not adopted until its manifest has been applied to it.
    adopted = result.adopted is not False and (was_adopted or (result.adopted and not result.error))
    adoption = [condition(api.ADOPTED, True, reasons.ALREADY_EXISTED, "")] if adopted else []
    if result.error is None and result.manifest.retained:
        message = "The object is only kept from being pruned"
        return [condition(api.APPLIED, True, reasons.RETAINED, message), *adoption]
    if result.error is None:
        message = ADOPTED_MESSAGE if adopted else APPLIED_MESSAGE
        return [condition(api.APPLIED, True, reasons.MANIFEST_APPLIED, message), *adoption]
    bad_selector = isinstance(result.error, IgnoreFieldError)
    reason = reasons.IGNORE_FIELD_ERROR if bad_selector else reasons.MANIFEST_NOT_APPLIED
    return [
        condition(api.APPLIED, False, reason, _error_message(result.error, result)),
        # A copy of each message could make the status of a large work too big for etcd.
        condition(api.APPLY_FAILED, True, failure_reason(result.error), "See the condition Applied"),
        *adoption,
    ]


def _error_message(error: Exception, result: ManifestResult) -> str:
    """The server and its webhooks can quote a Secret's values, and many people read a status."""
    return masked_message(failure_message(error), result.manifest.body)


def _manifest_available(result: ManifestResult) -> Condition:
    if result.manifest.resource is None:
        message = "The manifest does not identify an object on this cluster"
        return condition(api.AVAILABLE, None, reasons.INCOMPLETE_RESOURCE_META, message)
    if result.read_error:
        return condition(api.AVAILABLE, None, reasons.FETCH_FAILED, result.read_error)
    polled = (
        f"; it is polled, because it cannot be watched: {result.watch_error}" if result.watch_error else ""
    )
    if result.live or result.finished_and_deleted:
        message = EXISTS_MESSAGE if result.live else "The object finished, and has been removed"
        return condition(api.AVAILABLE, True, reasons.MANIFEST_AVAILABLE, message + polled)
    return condition(api.AVAILABLE, False, reasons.MANIFEST_UNAVAILABLE, f"The object does not exist{polled}")


def _feedback(result: ManifestResult, previous: ManifestStatus | None) -> tuple[Feedback, Condition]:
    """The feedback values and their condition. An object that cannot be read keeps its last values."""
    rules, latest = result.manifest.feedback_rules, result.live or result.final_state
    if not rules:
        return Feedback(), condition(api.FEEDBACK_SYNCED, True, reasons.NO_FEEDBACK, "")
    if latest is None:
        values = previous.status_feedback if previous else Feedback()
        old = find(previous.conditions, api.FEEDBACK_SYNCED) if previous else None
        if old and old.reason != reasons.NO_FEEDBACK:
            return values, replace(old, last_transition_time="")
        return values, condition(
            api.FEEDBACK_SYNCED, False, reasons.FEEDBACK_FAILED, "The object could not be read"
        )
    found, errors = read_feedback(latest, rules)
    reason = reasons.FEEDBACK_FAILED if errors else reasons.FEEDBACK_SYNCED
    return Feedback(found), condition(api.FEEDBACK_SYNCED, not errors, reason, "; ".join(errors))


def _built_in_rule_conditions(result: ManifestResult, nodeless: bool) -> list[Condition]:
    health = _health_problem(result, nodeless) or ObjectHealth("Healthy", "")
    return [
        condition(api.PROGRESSING, health.state != "Healthy", reasons.RULE_EVALUATED, health.message),
        condition(api.DEGRADED, health.state == "Degraded", reasons.RULE_EVALUATED, health.message),
    ]


def _rule_conditions(result: ManifestResult, old: list[Condition], generation: int) -> list[Condition]:
    """An absent object keeps the conditions that its rules gave at this generation, or for its finished run."""
    types = {rule.condition for rule in result.manifest.condition_rules}
    conditions = result.rule_conditions
    if result.live is None and result.final_state is None:
        conditions = [
            replace(existing, last_transition_time="")
            for existing in old
            if existing.type in types and is_from_rule(existing)
            if result.finished_and_deleted or existing.observed_generation == generation
        ]
    if api.COMPLETE not in types or is_true(conditions, api.COMPLETE):
        return conditions
    # Every manifest with this rule must report it, or the others could complete the work without it.
    if result.finished or (result.live is None and find(conditions, api.COMPLETE) is None):
        message = "Manifest is Complete" if result.finished else "Manifest is not Complete"
        return [*conditions, condition(api.COMPLETE, result.finished, reasons.RULE_EVALUATED, message)]
    return conditions


def _work_applied(results: Sequence[ManifestResult]) -> list[Condition]:
    """Applied, and ApplyFailed if any manifest failed."""
    failures = [
        (failure_reason(result.error), f"{result.manifest.title}: {_error_message(result.error, result)}")
        for result in results
        if result.error
    ]
    if not failures:
        return [condition(api.APPLIED, True, reasons.WORK_APPLIED, "All manifests are applied")]
    # The most certain failure comes first. A denial is less certain, since a server that is starting denies too.
    failures.sort(key=lambda failure: (failure[0] in TRANSIENT, failure[0] == reasons.ACCESS_DENIED))
    return [
        condition(
            api.APPLIED, False, reasons.WORK_NOT_APPLIED, _summarize([message for _, message in failures])
        ),
        condition(api.APPLY_FAILED, True, *failures[0]),
    ]


def _work_available(entries: Sequence[ManifestStatus], *, is_empty: bool) -> Condition:
    states = [found.status for entry in entries for found in entry.conditions if found.type == api.AVAILABLE]
    if "False" in states:
        message = f"{states.count('False')} of {len(states)} objects do not exist"
        return condition(api.AVAILABLE, False, reasons.UNAVAILABLE, message)
    if "Unknown" in states or is_empty:
        message = f"{states.count('Unknown')} of {len(states)} objects could not be read"
        return condition(api.AVAILABLE, None, reasons.AVAILABILITY_UNKNOWN, message)
    return condition(api.AVAILABLE, True, reasons.AVAILABLE, "All objects exist")


def _work_health(results: Sequence[ManifestResult], nodeless: bool) -> list[Condition]:
    problems = [
        (health.state, f"{result.manifest.title}: {health.message}")
        for result in results
        if (health := _health_problem(result, nodeless))
    ]
    degraded = [message for state, message in problems if state == "Degraded"]
    if degraded:
        reason, message = reasons.DEGRADED, _summarize(degraded)
    elif problems:
        reason, message = reasons.PROGRESSING, _summarize([message for _, message in problems])
    elif nodeless:
        reason, message = reasons.NODELESS, "The cluster has no nodes, so health is not checked"
    else:
        reason, message = reasons.HEALTHY, "All objects are healthy"
    return [
        condition(api.PROGRESSING, bool(problems), reason, message),
        condition(api.DEGRADED, bool(degraded), reason, message),
    ]


def _health_problem(result: ManifestResult, nodeless: bool) -> ObjectHealth | None:
    """None if the object is healthy, or the built-in checks do not apply to it."""
    if result.error:
        return ObjectHealth("Degraded", "it is not applied")
    if nodeless or any(found.type in (api.PROGRESSING, api.DEGRADED) for found in result.rule_conditions):
        return None
    if result.live is None and not result.finished:
        return ObjectHealth("Progressing", "it does not exist")
    if result.live is None:
        return ObjectHealth("Degraded", "it failed") if result.run and result.run.state == "Failed" else None
    health = assess_health(result.live, result.health_context)
    return None if health is None or health.state == "Healthy" else health


def _deletion_blocked(remaining: RemainingObjects) -> Condition:
    reason = reasons.FINALIZERS_PENDING if remaining.awaiting_finalizers else reasons.DELETION_WAITING
    return condition(api.DELETION_BLOCKED, True, reason, remaining.describe())


def _at(generation: int, conditions: Sequence[Condition]) -> list[Condition]:
    return [replace(new, observed_generation=generation) for new in conditions]


def _with_conditions(work: ManifestWork, *updates: Condition) -> WorkStatus:
    conditions = merged(work.status.conditions, *_at(work.metadata.generation, updates))
    return replace(work.status, conditions=conditions)


def _merge(old: Sequence[Condition], new: Sequence[Condition]) -> list[Condition]:
    """The new conditions with their transition times, plus the old ones that other controllers wrote."""
    latest = {update.type: update for update in new}

    def is_kept(existing: Condition) -> bool:
        if existing.type not in latest:
            return existing.type not in _AGENT_TYPES and not is_from_rule(existing)
        same_generation = existing.observed_generation == latest[existing.type].observed_generation
        return same_generation or existing.type not in _TIMED_TYPES

    return sorted(merged(list(filter(is_kept, old)), *latest.values()), key=lambda found: found.type)


def _is_notable(entry: ManifestStatus) -> bool:
    """Whether the entry says more than that its object is applied and exists."""
    return any(
        found.type not in _ROUTINE_TYPES or found.status != "True" or found.reason == reasons.FEEDBACK_SYNCED
        for found in entry.conditions
    )


def _summarize(messages: Sequence[str]) -> str:
    return listed(messages, 3, "; ")
