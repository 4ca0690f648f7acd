"""Placements, their decisions, and the scores that add-ons offer them."""

import hashlib
from typing import Annotated, Literal

from msgspec import field

from muster.api.cluster import GROUP, KEY_PREFIX, TaintEffect, TaintKey, TaintValue
from muster.api.meta import (
    Conditions,
    Doc,
    Int32,
    Int64,
    LabelSelector,
    Model,
    Object,
    Requirement,
    Resource,
    Time,
)

PLACEMENT_LABEL = f"{GROUP}/placement"
GROUP_INDEX_LABEL = f"{GROUP}/decision-group-index"
GROUP_NAME_LABEL = f"{GROUP}/decision-group-name"
GROUP_SIZE_ANNOTATION = "fleet.muster.dev/group-size"
DISABLE_ANNOTATION = f"{GROUP}/experimental-scheduling-disable"

SATISFIED = "PlacementSatisfied"
MISCONFIGURED = "PlacementMisconfigured"


def placement_label(name: str) -> str:
    """The value of PLACEMENT_LABEL on a placement's decisions. A label holds at most 63 characters."""
    if len(name) <= 63:
        return name
    return f"{name[:46].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


class ClaimSelector(Model):
    """Selects by the claims in a cluster's status."""

    match_expressions: Annotated[list[Requirement], Doc("Tests that must all pass.")] = []


class CelSelector(Model):
    """Selects by CEL."""

    cel_expressions: Annotated[list[str], Doc("Tests of `managedCluster`, which must all be true.")] = []


class GroupSelector(Model):
    """Selects the members of a decision group. Both parts must match."""

    label_selector: LabelSelector | None = None
    claim_selector: ClaimSelector | None = None


class ClusterSelector(GroupSelector):
    """Selects clusters. Every part must match."""

    cel_selector: CelSelector | None = None


class Predicate(Model):
    """One way for a cluster to qualify."""

    required_cluster_selector: ClusterSelector = field(default_factory=ClusterSelector)


class Toleration(Model):
    """Lets clusters with a matching taint be chosen. An empty key or effect matches any."""

    key: TaintKey = ""
    operator: Annotated[str, Doc("Equal compares the value; Exists does not.")] = "Equal"
    value: TaintValue = ""
    effect: TaintEffect | None = None
    toleration_seconds: Annotated[Int64 | None, Doc("For how long after the taint was added.")] = None


class AddOnScore(Model):
    """A score in each cluster's namespace."""

    resource_name: Annotated[str, Doc("The name of the AddOnPlacementScore.")]
    score_name: Annotated[str, Doc("The name of the score in it.")]


class ScoreCoordinate(Model):
    """Where a score comes from."""

    type: Annotated[Literal["BuiltIn", "AddOn"], Doc("Which field is set.", required=True)] = "BuiltIn"
    built_in: Annotated[
        str, Doc("Steady, Balance, ResourceAllocatableCPU, ResourceAllocatableMemory or Spread.")
    ] = ""
    add_on: AddOnScore | None = None


class Prioritizer(Model):
    """A score, and how much it counts."""

    score_coordinate: ScoreCoordinate
    weight: Annotated[Int32, Doc("Its factor; 0 turns it off.", minimum=-10, maximum=10)] = 1


class PrioritizerPolicy(Model):
    """How qualifying clusters are ranked."""

    mode: Annotated[str, Doc("Additive also uses Steady and Balance; Exact only what is listed.")] = (
        "Additive"
    )
    configurations: Annotated[list[Prioritizer], Doc("The scores to add up.")] = []


class SpreadConstraint(Model):
    """Spreads the selection over the values of one label or claim."""

    topology_key: Annotated[
        str,
        Doc("The label or claim.", pattern=rf"^{KEY_PREFIX}([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$"),
        Doc(maxLength=316),
    ]
    topology_key_type: Annotated[Literal["Label", "Claim"], Doc("Which of the two it is.")]
    max_skew: Annotated[Int32, Doc("How far one value's count may exceed the smallest.", minimum=1)] = 1
    when_unsatisfiable: Annotated[
        Literal["DoNotSchedule", "ScheduleAnyway"], Doc("Whether to stop or go on at the bound.")
    ] = "ScheduleAnyway"


class SpreadPolicy(Model):
    """How the selection is spread."""

    spread_constraints: Annotated[list[SpreadConstraint], Doc("Earlier ones outrank later.", maxItems=8)] = []


class DecisionGroup(Model):
    """A named group of chosen clusters."""

    group_name: Annotated[
        str, Doc("The group's name.", pattern=r"^[a-zA-Z0-9][-A-Za-z0-9_.]{0,61}[a-zA-Z0-9]$")
    ]
    group_cluster_selector: GroupSelector


class GroupStrategy(Model):
    """How chosen clusters are grouped for rollouts."""

    decision_groups: Annotated[list[DecisionGroup], Doc("Named groups, filled in order.")] = []
    clusters_per_decision_group: Annotated[
        int | str,
        Doc(
            "The largest group, as a count or a percentage.",
            pattern=r"^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$",
        ),
    ] = "100%"


class DecisionStrategy(Model):
    """How decisions are laid out."""

    group_strategy: GroupStrategy = field(default_factory=GroupStrategy)


class PlacementSpec(Model):
    """Which clusters to choose."""

    cluster_sets: Annotated[list[str], Doc("The bound sets to choose from; empty means all of them.")] = []
    number_of_clusters: Annotated[Int32 | None, Doc("How many to choose; unset means all.")] = None
    predicates: Annotated[list[Predicate], Doc("A cluster must pass one of these, if there are any.")] = []
    tolerations: Annotated[list[Toleration], Doc("The taints to bear.")] = []
    prioritizer_policy: PrioritizerPolicy = field(default_factory=PrioritizerPolicy)
    spread_policy: SpreadPolicy = field(default_factory=SpreadPolicy)
    decision_strategy: DecisionStrategy = field(default_factory=DecisionStrategy)
    sort_by: Annotated[Literal["ClusterName", "Score"], Doc("The order within a group.")] = "ClusterName"
    score_rate_limit: Annotated[
        str, Doc("The shortest time between writes that change only scores.", pattern="^[0-9]+[hms]$")
    ] = "1m"


class GroupStatus(Model):
    """One decision group."""

    decision_group_index: Annotated[Int32 | None, Doc("Its position, from 0.")] = None
    decision_group_name: Annotated[str, Doc("Its name, if it has one.")] = ""
    decisions: Annotated[list[str], Doc("The PlacementDecisions that hold it.")] = []
    cluster_count: Annotated[Int32, Doc("Its size.", default=0)] = 0


class PlacementStatus(Model):
    """What was chosen."""

    conditions: Conditions = []
    number_of_selected_clusters: Annotated[Int32, Doc("How many clusters were chosen.")] = 0
    decision_groups: Annotated[list[GroupStatus], Doc("The groups, in order.")] = []
    last_score_update_time: Annotated[Time | None, Doc("When scores were last written.")] = None


class Placement(Object):
    """Chooses clusters from the sets that are bound to its namespace."""

    spec: PlacementSpec
    status: PlacementStatus = field(default_factory=PlacementStatus)

    @property
    def frozen(self) -> bool:
        """Whether the scheduler must leave its decisions and status alone."""
        return self.deleting or self.metadata.annotations.get(DISABLE_ANNOTATION) == "true"


class Decision(Model):
    """One chosen cluster."""

    cluster_name: Annotated[str, Doc("The cluster's name.")]
    reason: Annotated[str, Doc("Reserved; always empty.")]
    score: Annotated[Int64 | None, Doc("Its weighted total.")] = None


class DecisionStatus(Model):
    """The chosen clusters."""

    decisions: Annotated[list[Decision], Doc("At most 100 clusters.", required=True)] = []


class PlacementDecision(Object):
    """One page of the clusters that a placement chose."""

    status: DecisionStatus = field(default_factory=DecisionStatus)


class Score(Model):
    """One score."""

    name: Annotated[str, Doc("The score's name.")]
    value: Annotated[Int32, Doc("Higher is better.", minimum=-100, maximum=100)]


class ScoreStatus(Model):
    """The scores."""

    conditions: Conditions = []
    scores: Annotated[list[Score], Doc("The scores, by name.", keys=["name"])] = []
    valid_until: Annotated[Time | None, Doc("When they expire; unset means never.")] = None


class AddOnPlacementScore(Object):
    """Scores of the cluster that this namespace is named after, for placements to rank it by."""

    status: ScoreStatus = field(default_factory=ScoreStatus)


PLACEMENTS = Resource(GROUP, "v1beta1", "placements", "Placement", Placement)
DECISIONS = Resource(GROUP, "v1beta1", "placementdecisions", "PlacementDecision", PlacementDecision)
SCORES = Resource(GROUP, "v1alpha1", "addonplacementscores", "AddOnPlacementScore", AddOnPlacementScore)
