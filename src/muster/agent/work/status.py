"""Pure: a work's status, from what a pass found for each manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.agent.work.feedback import read_feedback
from muster.agent.work.plan import Item
from muster.agent.work.records import Run
from muster.agent.work.rules import REASON_PREFIX, aggregate
from muster.api.conditions import condition, find, is_true, merged
from muster.api.meta import Condition, Json
from muster.api.work import (
    MAX_LISTED_MANIFESTS,
    Feedback,
    ManifestStatus,
    ManifestWork,
    ResourceMeta,
    ResourceStatus,
    WorkStatus,
)
from muster.manifests.health import Health, judge

_OWN_TYPES = {"Applied", "Available", "Progressing", "Degraded", "Contested", "Pruning", "Deleting"}
_RENEWED = {"Applied", "Progressing", "Degraded"}  # Rollouts time each generation from these transitions.


@dataclass
class Outcome:
    item: Item
    error: str = ""
    reason: str = "AppliedManifestFailed"
    unreadable: str = ""  # Why nothing is known of the object, if nothing is.
    live: Json | None = None
    last: Json | None = None  # For a finished object that has gone, its final state if that was seen.
    ruled: list[Condition] = field(default_factory=list)
    run: Run | None = None
    adopted: bool = False
    contest: str = ""
    polled: str = ""

    @property
    def spent(self) -> bool:
        """It ran to its end and has been removed since."""
        return self.live is None and self.run is not None and self.run.state != "Started"


def work_status(
    work: ManifestWork, outcomes: Sequence[Outcome], *, nodeless: bool, pruning: str
) -> WorkStatus:
    generation = work.metadata.generation
    before = {_identity(each.resource_meta): each for each in work.status.resource_status.manifests}
    manifests = [
        _manifest(each, before.get(_identity(each.item.meta())), generation, nodeless) for each in outcomes
    ]
    ruled = [
        each.conditions for each, outcome in zip(manifests, outcomes, strict=True) if not outcome.item.judged
    ]
    contests = [f"{each.item.title}: {each.contest}" for each in outcomes if each.contest]
    conditions = [
        _applied(outcomes),
        _available(manifests),
        *_health(outcomes, nodeless),
        *([condition("Contested", True, "RepairsKeepBeingUndone", _some(contests))] if contests else []),
        *([condition("Pruning", True, "ResourcesRemaining", pruning)] if pruning else []),
        *aggregate(ruled),  # Last, so that a user's rule wins.
    ]
    conditions = [replace(each, observed_generation=generation) for each in conditions]
    if len(manifests) > MAX_LISTED_MANIFESTS:
        manifests = [each for each in manifests if _is_notable(each)][:MAX_LISTED_MANIFESTS]
    return WorkStatus(_stamped(work.status.conditions, conditions), ResourceStatus(manifests))


def with_condition(work: ManifestWork, update: Condition) -> WorkStatus:
    update = replace(update, observed_generation=work.metadata.generation)
    return replace(work.status, conditions=merged(work.status.conditions, update))


def _manifest(
    outcome: Outcome, before: ManifestStatus | None, generation: int, nodeless: bool
) -> ManifestStatus:
    item, old = outcome.item, before.conditions if before else []
    feedback, synced = _feedback(outcome, before)
    if before and feedback != before.status_feedback:
        old = [each for each in old if each.type != synced.type]
    conditions = [_manifest_applied(outcome, old, generation), _manifest_available(outcome), synced]
    if outcome.contest:
        conditions.append(condition("Contested", True, "RepairsKeepBeingUndone", outcome.contest, generation))
    ruled = _judged(outcome, nodeless) if item.judged else _ruled(outcome, old, generation)
    conditions += [replace(each, observed_generation=generation) for each in ruled]
    return ManifestStatus(item.meta(), _stamped(old, conditions), feedback)


def _manifest_applied(outcome: Outcome, old: list[Condition], generation: int) -> Condition:
    if outcome.error:
        return condition("Applied", False, outcome.reason, outcome.error, generation)
    adopted, was = "Applied to an object that was already there", find(old, "Applied")
    message = adopted if outcome.adopted or (was and was.message == adopted) else "Applied"
    return condition("Applied", True, "AppliedManifestComplete", message, generation)


def _manifest_available(outcome: Outcome) -> Condition:
    if outcome.item.resource is None:
        return condition(
            "Available", None, "IncompleteResourceMeta", "The manifest names no object of this cluster"
        )
    if outcome.unreadable:
        return condition("Available", None, "FetchingResourceFailed", outcome.unreadable)
    polled = f"; it is polled, because it cannot be watched: {outcome.polled}" if outcome.polled else ""
    if outcome.live or outcome.spent:
        message = "The object exists" if outcome.live else "The object finished, and has been removed"
        return condition("Available", True, "ResourceAvailable", message + polled)
    return condition("Available", False, "ResourceNotAvailable", f"The object does not exist{polled}")


def _feedback(outcome: Outcome, before: ManifestStatus | None) -> tuple[Feedback, Condition]:
    type, rules, seen = "StatusFeedbackSynced", outcome.item.feedback_rules, outcome.live or outcome.last
    if not rules:
        return Feedback(), condition(type, True, "NoStatusFeedbackSynced", "")
    if seen is None:
        unread = condition(type, False, "StatusFeedbackSyncFailed", "The object could not be read")
        was = find(before.conditions, type) if before else None
        kept = (
            replace(was, last_transition_time="")
            if was and was.reason != "NoStatusFeedbackSynced"
            else unread
        )
        return before.status_feedback if before else Feedback(), kept
    values, errors = read_feedback(seen, rules)
    reason = "StatusFeedbackSyncFailed" if errors else "StatusFeedbackSynced"
    return Feedback(values), condition(type, not errors, reason, "; ".join(errors))


def _judged(outcome: Outcome, nodeless: bool) -> list[Condition]:
    health = _unwell(outcome, nodeless) or Health("Healthy", "")
    return [
        condition("Progressing", health.state != "Healthy", "ConditionRuleEvaluated", health.message),
        condition("Degraded", health.state == "Degraded", "ConditionRuleEvaluated", health.message),
    ]


def _ruled(outcome: Outcome, old: list[Condition], generation: int) -> list[Condition]:
    """An object that is not there keeps what its rules last said of this generation, or of its finished run."""
    types = {rule.condition for rule in outcome.item.condition_rules}
    ruled = outcome.ruled
    if outcome.live is None and outcome.last is None:
        ruled = [
            replace(each, last_transition_time="")
            for each in old
            if each.type in types and each.reason.startswith(REASON_PREFIX)
            if outcome.spent or each.observed_generation == generation
        ]
    if "Complete" in types and not is_true(ruled, "Complete"):
        # Every manifest with this rule must have its say, or the others could complete the work without it.
        over = outcome.run is not None and outcome.run.state != "Started"
        if over or (outcome.live is None and find(ruled, "Complete") is None):
            message = "Manifest is Complete" if over else "Manifest is not Complete"
            ruled = [*ruled, condition("Complete", over, "ConditionRuleEvaluated", message)]
    return ruled


def _applied(outcomes: Sequence[Outcome]) -> Condition:
    if failures := [f"{each.item.title}: {each.error}" for each in outcomes if each.error]:
        return condition("Applied", False, "AppliedManifestWorkFailed", _some(failures))
    return condition("Applied", True, "AppliedManifestWorkComplete", "All manifests are applied")


def _available(manifests: Sequence[ManifestStatus]) -> Condition:
    states = [
        each.status for manifest in manifests for each in manifest.conditions if each.type == "Available"
    ]
    if "False" in states:
        message = f"{states.count('False')} of {len(states)} objects do not exist"
        return condition("Available", False, "ResourcesNotAvailable", message)
    if "Unknown" in states or not states:
        message = f"{states.count('Unknown')} of {len(states)} objects could not be read"
        return condition("Available", None, "ResourcesStatusUnknown", message)
    return condition("Available", True, "ResourcesAvailable", "All objects exist")


def _health(outcomes: Sequence[Outcome], nodeless: bool) -> list[Condition]:
    unwell = [(each.item.title, health) for each in outcomes if (health := _unwell(each, nodeless))]
    if degraded := [f"{title}: {health.message}" for title, health in unwell if health.state == "Degraded"]:
        states, reason, message = (True, True), "ResourcesDegraded", _some(degraded)
    elif unwell:
        message = _some([f"{title}: {health.message}" for title, health in unwell])
        states, reason = (True, False), "ResourcesProgressing"
    elif nodeless:
        states, reason, message = (
            (False, False),
            "NodelessCluster",
            "The cluster has no nodes, so only Applied is judged",
        )
    else:
        states, reason, message = (False, False), "ResourcesHealthy", "All objects are healthy"
    return [
        condition("Progressing", states[0], reason, message),
        condition("Degraded", states[1], reason, message),
    ]


def _unwell(outcome: Outcome, nodeless: bool) -> Health | None:
    if outcome.error:
        return Health("Degraded", "it is not applied")
    if nodeless or any(each.type in ("Progressing", "Degraded") for each in outcome.ruled):
        return None
    if outcome.live is None and not outcome.spent:
        return Health("Progressing", "it does not exist")
    if outcome.live is None:
        return Health("Degraded", "it failed") if outcome.run and outcome.run.state == "Failed" else None
    health = judge(outcome.live)
    return None if health is None or health.state == "Healthy" else health


def _stamped(old: Sequence[Condition], new: Sequence[Condition]) -> list[Condition]:
    """The new conditions with their transition times. Conditions that others wrote stay."""
    latest = {each.type: each for each in new}

    def carried(each: Condition) -> bool:
        if each.type not in latest:
            return each.type not in _OWN_TYPES and not each.reason.startswith(REASON_PREFIX)
        return each.type not in _RENEWED or each.observed_generation == latest[each.type].observed_generation

    return sorted(
        merged([each for each in old if carried(each)], *latest.values()), key=lambda each: each.type
    )


def _is_notable(manifest: ManifestStatus) -> bool:
    return len(manifest.conditions) > 3 or any(
        each.status != "True" or each.reason == "StatusFeedbackSynced" for each in manifest.conditions
    )


def _identity(meta: ResourceMeta) -> tuple[str, ...]:
    return meta.group, meta.kind, meta.namespace, meta.name


def _some(parts: Sequence[str]) -> str:
    return "; ".join(parts[:3]) + (f"; and {len(parts) - 3} more" if len(parts) > 3 else "")
