"""Decides what to publish: the new choice, the same choice with its old scores, or the last good one."""

from dataclasses import dataclass, replace

from muster.api.conditions import is_true
from muster.api.meta import Condition
from muster.api.placement import SATISFIED
from muster.api.times import duration, timestamp
from muster.scheduling.candidates import NEVER, unix_time_or_zero
from muster.scheduling.facts import PlacementFacts
from muster.scheduling.fleet import SetScope
from muster.scheduling.groups import PlacementChoice
from muster.scheduling.rules import Misconfigured
from muster.scheduling.scheduler import SchedulingResult, is_spec_accepted
from muster.scheduling.status import misconfigured_conditions, scheduled_conditions


@dataclass
class SchedulingOutcome:
    """What a placement's decisions and status should say."""

    scope: SetScope
    conditions: list[Condition]
    choice: PlacementChoice | None  # None leaves the decisions, and what the status says of them, unchanged.
    scored_at: str | None
    valid_until: float = NEVER  # When it must be scheduled again, even if no object changes.
    misconfigured: bool = False  # If so, any choice is an earlier one.
    has_expired_scores: bool = False

    @property
    def satisfied(self) -> bool:
        return is_true(self.conditions, SATISFIED)


def decide_outcome(
    facts: PlacementFacts, result: SchedulingResult | Misconfigured, last_choice: PlacementChoice | None
) -> SchedulingOutcome:
    """`last_choice` is the last one that this process made for the placement."""
    placement, previous = facts.placement, facts.previous
    scored_at = placement.status.last_score_update_time
    if isinstance(result, Misconfigured):
        # Decisions that another process wrote may lack a page. A status rewritten from them would tell
        # consumers that they are complete.
        is_new = not previous.scores and not placement.status.number_of_selected_clusters
        kept = last_choice or (PlacementChoice() if is_new else None)
        conditions = misconfigured_conditions(facts, result)
        return SchedulingOutcome(facts.scope, conditions, kept, scored_at, misconfigured=True)

    choice, valid_until = result.choice, result.valid_until
    if (choice.groups, choice.scores) != (previous.groups, previous.scores):
        only_scores_changed = choice.groups == previous.groups and is_spec_accepted(placement)
        allowed_at = _next_score_update(scored_at, placement.spec.score_rate_limit)
        if only_scores_changed and facts.now < allowed_at:
            choice, valid_until = replace(choice, scores=previous.scores), min(valid_until, allowed_at)
        else:
            scored_at = timestamp(facts.now)
    conditions = scheduled_conditions(facts, result)
    return SchedulingOutcome(
        facts.scope,
        conditions,
        choice,
        scored_at,
        valid_until,
        has_expired_scores=bool(result.expired_scores),
    )


def _next_score_update(last_update: str | None, rate_limit: str) -> float:
    seconds = duration(rate_limit)
    # One more second, because the timestamp was rounded down.
    return unix_time_or_zero(last_update) + seconds + 1 if last_update and seconds else 0
