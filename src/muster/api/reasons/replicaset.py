"""Reasons in the status of a ManifestWorkReplicaSet, and in Events about a work's time to live."""

AS_EXPECTED = "AsExpected"  # PlacementVerified or ManifestworkApplied is True, or Stalled is False.

# The condition PlacementVerified.
DECISION_NOT_FOUND = "PlacementDecisionNotFound"  # A Placement does not exist.
DECISION_EMPTY = "PlacementDecisionEmpty"  # No cluster is selected. Also on ManifestworkApplied.
DECISION_PENDING = "PlacementDecisionPending"  # The decisions are outdated or only partly written.
PLACEMENT_MISCONFIGURED = "PlacementMisconfigured"
CLUSTERS_NOT_BOUND = "ClustersNotBound"  # Decisions name clusters outside the namespace's bound sets.

# The condition PlacementRolledOut.
COMPLETE = "Complete"
PROGRESSING = "Progressing"

# The condition ManifestworkApplied.
PROCESSING = "Processing"  # Some works are progressing, and none is degraded.
NOT_AS_EXPECTED = "NotAsExpected"  # Some works are degraded or unavailable.

# The condition Stalled.
INVALID_ROLLOUT_STRATEGY = "InvalidRolloutStrategy"
ROLLOUT_HALTED = "RolloutHalted"  # More clusters have failed than the strategy tolerates.

# The condition Deleting.
WORKS_REMAINING = "WorksRemaining"

# Events on a ManifestWork that has ttlSecondsAfterFinished.
INVALID_TTL = "InvalidTTL"
DELETE_REFUSED = "DeleteRefused"  # The API server did not let the hub delete the expired work.
