"""The scheduler's input for one placement, and the one place where it is assembled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api.placement import Placement
from muster.scheduling.candidates import Candidate
from muster.scheduling.fleet import FleetView, SetScope
from muster.scheduling.groups import PlacementChoice
from muster.scheduling.pages import read_choice
from muster.scheduling.usage import ClusterUsage, placement_key


@dataclass(frozen=True)
class PlacementFacts:
    """A snapshot of everything that a placement's choice depends on."""

    placement: Placement
    scope: SetScope
    members: Sequence[Candidate]  # Of the sets in the scope.
    candidates: Mapping[str, Candidate]  # All the fleet's, by name.
    previous: PlacementChoice
    usage: Mapping[str, int]  # How many other placements chose each cluster.
    now: float


def facts_for(
    placement: Placement,
    fleet: FleetView,
    usage: ClusterUsage,
    now: float,
    previous: PlacementChoice | None = None,
) -> PlacementFacts:
    """Later changes to the fleet do not affect the result. `previous` defaults to the stored decisions."""
    scope = fleet.scope(placement)
    return PlacementFacts(
        placement,
        scope,
        fleet.members(scope),
        dict(fleet.candidates),
        previous or read_choice(usage.decisions[placement_key(placement)]),
        usage.by_others(placement),
        now,
    )
