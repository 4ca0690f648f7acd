"""Reasons in the status of a ManifestWork and of its manifests."""

# The condition Applied.
WORK_APPLIED = "AppliedManifestWorkComplete"  # Every manifest is applied.
WORK_NOT_APPLIED = "AppliedManifestWorkFailed"  # Some manifest is not applied.
MANIFEST_APPLIED = "AppliedManifestComplete"  # This manifest is applied.
MANIFEST_NOT_APPLIED = "AppliedManifestFailed"  # This manifest is not applied.
RETAINED = "ManifestRetained"  # This manifest only keeps its object from being pruned yet.
IGNORE_FIELD_ERROR = "AppliedManifestSSAIgnoreFieldError"  # A selector in `ignoreFields` is invalid.

# The condition ApplyFailed, which says why Applied is False.
SERVER_UNAVAILABLE = "ServerUnavailable"  # The API server, its etcd or a webhook is failing or overloaded.
WRITE_CONFLICT = "WriteConflict"  # The object changed during the write.
TERMINATING = "Terminating"  # The object or its namespace is still being deleted.
SEALING_KEY_MISSING = "SealingKeyMissing"  # A Secret is sealed to a key that the cluster does not have.
CONTENT_MISSING = "ContentMissing"  # A piece of the work's stored content is missing or damaged.
SERVICE_ACCOUNT_MISSING = "ServiceAccountMissing"  # A Pod's service account does not exist yet.
NAMESPACE_MISSING = "NamespaceMissing"  # The object's namespace does not exist.
KIND_NOT_SERVED = "KindNotServed"  # The cluster does not serve the kind, as when its CRD is missing.
ACCESS_DENIED = "AccessDenied"  # The agent, or the work's executor, lacks an RBAC permission.
IMMUTABLE_FIELD = "ImmutableField"  # The change needs `--replace`, and nothing else prevents it.
OBJECT_PAUSED = "ObjectPaused"  # Someone at the cluster has paused the object, so it is not written.
REJECTED = "Rejected"  # The manifest is invalid, or admission denies it.

# The condition Adopted.
ALREADY_EXISTED = "ObjectAlreadyExisted"  # The object existed before the work applied it.

# The condition Available, on the work and on a manifest.
AVAILABLE = "ResourcesAvailable"  # Every object exists.
UNAVAILABLE = "ResourcesNotAvailable"  # An object does not exist.
AVAILABILITY_UNKNOWN = "ResourcesStatusUnknown"  # Some object could not be read.
MANIFEST_AVAILABLE = "ResourceAvailable"  # This object exists, or finished and was removed.
MANIFEST_UNAVAILABLE = "ResourceNotAvailable"  # This object does not exist.
INCOMPLETE_RESOURCE_META = "IncompleteResourceMeta"  # The manifest does not identify an object.
FETCH_FAILED = "FetchingResourceFailed"  # This object could not be read.

# The condition StatusFeedbackSynced.
FEEDBACK_SYNCED = "StatusFeedbackSynced"  # The feedback values are current.
FEEDBACK_FAILED = "StatusFeedbackSyncFailed"  # Some value could not be read.
NO_FEEDBACK = "NoStatusFeedbackSynced"  # The manifest has no feedback rules.

# The conditions Paused, ObjectsPaused and OrphansChecked.
PAUSE_REQUESTED = "PauseRequested"  # The work, or a live object, has the annotation that pauses it.
FALLBACKS_IGNORED = "FallbackRulesIgnored"  # The agent checks by itself what a deletion would take along.

# The condition Adjusted.
LIVE_VALUES_KEPT = "LiveValuesKept"  # A field cannot be taken back, or is left to another controller.

# The condition Contested.
REPAIRS_UNDONE = "RepairsKeepBeingUndone"  # Another writer keeps changing an object back.

# The conditions Progressing and Degraded, as Muster's agent judges them.
HEALTHY = "ResourcesHealthy"  # Every object is healthy.
PROGRESSING = "ResourcesProgressing"  # Some object is not ready yet.
DEGRADED = "ResourcesDegraded"  # Some object has failed, or is not applied.
NODELESS = "NodelessCluster"  # The cluster has no nodes, so health is not judged.

# Conditions from a condition rule.
RULE_EVALUATED = "ConditionRuleEvaluated"  # The rule gave this result.
RULE_EXPRESSION_ERROR = "ConditionRuleExpressionError"  # A CEL expression failed.
RULE_INVALID = "ConditionRuleInvalid"  # The rule's type is unknown.
RULE_INTERNAL_ERROR = "ConditionRuleInternalError"  # The agent failed while evaluating the rule.
RULES_AGGREGATED = "ConditionRulesAggregated"  # On the work, combined from its manifests.

# The conditions Pruning and Deleting.
RESOURCES_REMAINING = "ResourcesRemaining"  # Objects that have left the work still exist.
WORK_DELETING = "WorkDeleting"  # The work is being deleted, and some of its objects still exist.
# The condition DeletionBlocked, which accompanies either when an object cannot go yet.
FINALIZERS_PENDING = "FinalizersPending"  # Some object is waiting for its finalizers.
DELETION_WAITING = "DeletionWaiting"  # For another object, another work or a permission.

# What the hub concludes about a work.
AWAITING_REPORT = "AwaitingReport"  # The agent has not reported on this generation.
APPLIED = "Applied"  # It is applied, and nothing judges its health.
NAME_TAKEN = "NameTaken"  # A work of that name belongs to someone else.
WRITE_REFUSED = "WriteRefused"  # The hub's API server did not accept the work.
