"""Pure: assembles the scheduler's input for one placement."""

from muster.api.placement import Placement
from muster.scheduling.fleet import Fleet
from muster.scheduling.pages import read_choice
from muster.scheduling.scheduler import Facts
from muster.scheduling.usage import Usage, holder


def facts_for(placement: Placement, fleet: Fleet, usage: Usage, now: float) -> Facts:
    scope, previous = fleet.scope(placement), read_choice(usage.decisions[holder(placement)])
    others = usage.by_others(placement)
    return Facts(placement, scope, fleet.members(scope), fleet.candidates, previous, others, now)
