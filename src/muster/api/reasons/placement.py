"""The reasons in a Placement's conditions and Events. They are spelled as OCM spells them."""

# PlacementMisconfigured
CONFIGURED = "Succeedconfigured"  # The spec is valid.
MISCONFIGURED = "Misconfigured"

# PlacementSatisfied
ALL_DECISIONS_SCHEDULED = "AllDecisionsScheduled"
# Too few clusters qualify, the last good decisions are kept, or the API server refuses the decisions.
NOT_ALL_DECISIONS_SCHEDULED = "NotAllDecisionsScheduled"
NO_SET_BINDINGS = "NoManagedClusterSetBindings"
NO_INTERSECTION = "NoIntersection"  # None of the sets in `clusterSets` is bound to the namespace.
ALL_SETS_EMPTY = "AllManagedClusterSetsEmpty"
NO_CLUSTER_MATCHED = "NoManagedClusterMatched"

# Events
DECISION_CREATE = "DecisionCreate"
DECISION_UPDATE = "DecisionUpdate"
DECISION_DELETE = "DecisionDelete"
SCORE_UPDATE = "ScoreUpdate"
