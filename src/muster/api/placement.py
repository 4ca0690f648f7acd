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

    match_expressions: Annotated[list[Requirement], Doc("Requirements that must all be met.")] = []


class CelSelector(Model):
    """Selects by CEL."""

    cel_expressions: Annotated[
        list[str], Doc("Expressions over `managedCluster`, which must all be true.")
    ] = []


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
    toleration_seconds: Annotated[
        Int64 | None, Doc("How long the taint is tolerated after it was added; unset means forever.")
    ] = None


class AddOnScore(Model):
    """A score in each cluster's namespace."""

    resource_name: Annotated[str, Doc("The name of the AddOnPlacementScore.")]
    score_name: Annotated[str, Doc("The name of the score in it.")]


class ScoreCoordinate(Model):
    """Where a score comes from."""

    type: Annotated[
        Literal["BuiltIn", "AddOn"], Doc("Whether builtIn or addOn names the score.", required=True)
    ] = "BuiltIn"
    built_in: Annotated[
        str, Doc("Steady, Balance, ResourceAllocatableCPU, ResourceAllocatableMemory or Spread.")
    ] = ""
    add_on: AddOnScore | None = None


class Prioritizer(Model):
    """A score and its weight."""

    score_coordinate: ScoreCoordinate
    weight: Annotated[
        Int32, Doc("The factor that the score is multiplied by; 0 turns it off.", minimum=-10, maximum=10)
    ] = 1


class PrioritizerPolicy(Model):
    """How qualifying clusters are ranked."""

    mode: Annotated[str, Doc("Additive also uses Steady and Balance; Exact uses only what is listed.")] = (
        "Additive"
    )
    configurations: Annotated[list[Prioritizer], Doc("The scores to add up.")] = []


class SpreadConstraint(Model):
    """Spreads the selection over the values of one label or claim."""

    topology_key: Annotated[
        str,
        Doc(
            "The name of the label or claim.",
            pattern=rf"^{KEY_PREFIX}([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$",
        ),
        Doc(maxLength=316),
    ]
    topology_key_type: Annotated[Literal["Label", "Claim"], Doc("Whether the key names a label or a claim.")]
    max_skew: Annotated[
        Int32,
        Doc("By how many clusters one value of the key may exceed the value with the fewest.", minimum=1),
    ] = 1
    when_unsatisfiable: Annotated[
        Literal["DoNotSchedule", "ScheduleAnyway"],
        Doc("Whether to stop or continue when maxSkew cannot be kept."),
    ] = "ScheduleAnyway"


class SpreadPolicy(Model):
    """How the selection is spread."""

    spread_constraints: Annotated[
        list[SpreadConstraint], Doc("The constraints; earlier ones take precedence.", maxItems=8)
    ] = []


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
            "The maximum size of a group, as a count or a percentage.",
            pattern=r"^((100|[1-9][0-9]{0,1})%|[1-9][0-9]*)$",
        ),
    ] = "100%"


class DecisionStrategy(Model):
    """How the chosen clusters are divided into decisions."""

    group_strategy: GroupStrategy = field(default_factory=GroupStrategy)


class PlacementSpec(Model):
    """Which clusters to choose."""

    cluster_sets: Annotated[list[str], Doc("The bound sets to choose from; empty means all of them.")] = []
    number_of_clusters: Annotated[Int32 | None, Doc("How many clusters to choose; unset means all.")] = None
    predicates: Annotated[list[Predicate], Doc("A cluster must pass one of these, if there are any.")] = []
    tolerations: Annotated[list[Toleration], Doc("The cluster taints to tolerate.")] = []
    prioritizer_policy: PrioritizerPolicy = field(default_factory=PrioritizerPolicy)
    spread_policy: SpreadPolicy = field(default_factory=SpreadPolicy)
    decision_strategy: DecisionStrategy = field(default_factory=DecisionStrategy)
    sort_by: Annotated[Literal["ClusterName", "Score"], Doc("The order of the clusters within a group.")] = (
        "ClusterName"
    )
    score_rate_limit: Annotated[
        str, Doc("The shortest time between writes that change only scores.", pattern="^[0-9]+[hms]$")
    ] = "1m"


class GroupStatus(Model):
    """One decision group."""

    decision_group_index: Annotated[Int32 | None, Doc("The group's index, from 0.")] = None
    decision_group_name: Annotated[str, Doc("The group's name, if it has one.")] = ""
    decisions: Annotated[list[str], Doc("The PlacementDecisions that list its clusters.")] = []
    cluster_count: Annotated[Int32, Doc("How many clusters it has.", default=0)] = 0


class PlacementStatus(Model):
    """The result of scheduling."""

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
        """Whether the scheduler must not update its decisions and status."""
        return self.deleting or self.metadata.annotations.get(DISABLE_ANNOTATION) == "true"


class Decision(Model):
    """One chosen cluster."""

    cluster_name: Annotated[str, Doc("The cluster's name.")]
    reason: Annotated[str, Doc("Reserved; always empty.")]
    score: Annotated[Int64 | None, Doc("The weighted sum of the cluster's scores.")] = None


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
    valid_until: Annotated[Time | None, Doc("When the scores expire; unset means never.")] = None


class AddOnPlacementScore(Object):
    """Scores of the cluster that this namespace is named after, for placements to rank it by."""

    status: ScoreStatus = field(default_factory=ScoreStatus)


PLACEMENTS = Resource(GROUP, "v1beta1", "placements", "Placement", Placement)
DECISIONS = Resource(GROUP, "v1beta1", "placementdecisions", "PlacementDecision", PlacementDecision)
SCORES = Resource(GROUP, "v1alpha1", "addonplacementscores", "AddOnPlacementScore", AddOnPlacementScore)
