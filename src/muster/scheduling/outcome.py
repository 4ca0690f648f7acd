"""What to publish after scheduling: the new choice, the same with its old scores, or the last good one."""

from dataclasses import dataclass, replace

from muster.api.conditions import is_true
from muster.api.meta import Condition
from muster.api.placement import SATISFIED
from muster.api.times import duration, timestamp
from muster.scheduling import status
from muster.scheduling.candidates import NEVER, moment
from muster.scheduling.fleet import Scope
from muster.scheduling.groups import Choice
from muster.scheduling.rules import Misconfigured
from muster.scheduling.scheduler import Facts, Schedule, is_accepted


@dataclass
class Outcome:
    scope: Scope
    conditions: list[Condition]
    choice: Choice | None  # None leaves the decisions, and what the status says of them, as they are.
    scored_at: str | None
    due: float = NEVER
    held: bool = False  # The placement is misconfigured, so any choice is an earlier one.
    has_expired_scores: bool = False

    @property
    def satisfied(self) -> bool:
        return is_true(self.conditions, SATISFIED)


def conclude(facts: Facts, result: Schedule | Misconfigured, remembered: Choice | None) -> Outcome:
    """`remembered` is the last choice that this process made for the placement."""
    placement, previous = facts.placement, facts.previous
    scored_at = placement.status.last_score_update_time
    if isinstance(result, Misconfigured):
        # Decisions that we only found may lack a page. To rewrite the status from them would vouch for that.
        is_new = not previous.scores and not placement.status.number_of_selected_clusters
        kept = remembered or (Choice() if is_new else None)
        return Outcome(facts.scope, status.misconfigured(facts, result), kept, scored_at, held=True)

    choice, due = result.choice, result.until
    if (choice.groups, choice.scores) != (previous.groups, previous.scores):
        only_scores = choice.groups == previous.groups and is_accepted(placement)
        allowed = _next_scoring(scored_at, placement.spec.score_rate_limit)
        if only_scores and facts.now < allowed:
            choice, due = replace(choice, scores=previous.scores), min(due, allowed)
        else:
            scored_at = timestamp(facts.now)
    conditions = status.scheduled(facts, result)
    return Outcome(facts.scope, conditions, choice, scored_at, due, has_expired_scores=bool(result.expired))


def _next_scoring(last: str | None, limit: str) -> float:
    seconds = duration(limit)
    return moment(last) + seconds + 1 if last and seconds else 0  # The timestamp lost up to a second.
