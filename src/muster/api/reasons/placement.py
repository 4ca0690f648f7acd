"""The reasons in a Placement's conditions and Events."""

# The condition PlacementMisconfigured.
CONFIGURED = "Succeedconfigured"  # The spec is valid.
MISCONFIGURED = "Misconfigured"  # It cannot be scheduled as written, and keeps its last good decisions.

# The condition PlacementSatisfied.
ALL_DECISIONS_SCHEDULED = "AllDecisionsScheduled"  # It has as many clusters as it asks for.
NOT_ALL_DECISIONS_SCHEDULED = "NotAllDecisionsScheduled"  # Too few qualify, or updates are blocked.
NO_SET_BINDINGS = "NoManagedClusterSetBindings"  # No cluster set is bound to its namespace.
NO_INTERSECTION = "NoIntersection"  # None of the sets in `clusterSets` is bound to its namespace.
ALL_SETS_EMPTY = "AllManagedClusterSetsEmpty"  # Its sets have no members.
NO_CLUSTER_MATCHED = "NoManagedClusterMatched"  # No member of its sets is chosen.

# Events.
DECISION_CREATE = "DecisionCreate"  # A PlacementDecision was created.
DECISION_UPDATE = "DecisionUpdate"  # A PlacementDecision's clusters or scores changed.
DECISION_DELETE = "DecisionDelete"  # A surplus PlacementDecision was deleted.
SCORE_UPDATE = "ScoreUpdate"  # Lists the scores that were written.
