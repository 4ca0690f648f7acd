"""Reasons in the status of a ManifestWork and of its manifests."""

# The condition Applied.
WORK_APPLIED = "AppliedManifestWorkComplete"
WORK_NOT_APPLIED = "AppliedManifestWorkFailed"
MANIFEST_APPLIED = "AppliedManifestComplete"
MANIFEST_NOT_APPLIED = "AppliedManifestFailed"
IGNORE_FIELD_ERROR = "AppliedManifestSSAIgnoreFieldError"

# The condition ApplyFailed, which says why Applied is False.
SERVER_UNAVAILABLE = "ServerUnavailable"  # The API server, its etcd or a webhook is failing or overloaded.
WRITE_CONFLICT = "WriteConflict"  # The object changed during the write.
TERMINATING = "Terminating"  # The object or its namespace is still being deleted.
SERVICE_ACCOUNT_MISSING = "ServiceAccountMissing"  # A Pod's service account does not exist yet.
NAMESPACE_MISSING = "NamespaceMissing"
KIND_NOT_SERVED = "KindNotServed"
ACCESS_DENIED = "AccessDenied"  # The agent, or the work's executor, lacks an RBAC permission.
IMMUTABLE_FIELD = "ImmutableField"  # The change needs `--replace`, and nothing else prevents it.
REJECTED = "Rejected"  # The manifest is invalid, or admission denies it.

# The condition Adopted.
ALREADY_EXISTED = "ObjectAlreadyExisted"

# The condition Available, on the work and on a manifest.
AVAILABLE = "ResourcesAvailable"
UNAVAILABLE = "ResourcesNotAvailable"  # An object does not exist.
AVAILABILITY_UNKNOWN = "ResourcesStatusUnknown"
MANIFEST_AVAILABLE = "ResourceAvailable"
MANIFEST_UNAVAILABLE = "ResourceNotAvailable"
INCOMPLETE_RESOURCE_META = "IncompleteResourceMeta"  # The manifest does not identify an object.
FETCH_FAILED = "FetchingResourceFailed"

# The condition StatusFeedbackSynced.
FEEDBACK_SYNCED = "StatusFeedbackSynced"
FEEDBACK_FAILED = "StatusFeedbackSyncFailed"
NO_FEEDBACK = "NoStatusFeedbackSynced"  # The manifest has no feedback rules.

# The condition Contested.
REPAIRS_UNDONE = "RepairsKeepBeingUndone"

# The conditions Progressing and Degraded, as Muster's agent judges them.
HEALTHY = "ResourcesHealthy"
PROGRESSING = "ResourcesProgressing"
DEGRADED = "ResourcesDegraded"
NODELESS = "NodelessCluster"  # The cluster has no nodes, so health is not judged.

# Conditions from a condition rule. All their reasons start with the prefix.
RULE_PREFIX = "ConditionRule"
RULE_EVALUATED = "ConditionRuleEvaluated"
RULE_EXPRESSION_ERROR = "ConditionRuleExpressionError"
RULE_INVALID = "ConditionRuleInvalid"
RULE_INTERNAL_ERROR = "ConditionRuleInternalError"
RULES_AGGREGATED = "ConditionRulesAggregated"  # On the work, combined from its manifests.

# The conditions Pruning and Deleting.
RESOURCES_REMAINING = "ResourcesRemaining"
WORK_DELETING = "WorkDeleting"
# The condition DeletionBlocked, which accompanies either when an object cannot go yet.
FINALIZERS_PENDING = "FinalizersPending"
DELETION_WAITING = "DeletionWaiting"  # For another object, another work or a permission.

# What the hub concludes about a work.
AWAITING_REPORT = "AwaitingReport"  # The agent has not reported on this generation.
APPLIED = "Applied"  # It is applied, and nothing judges its health.
NAME_TAKEN = "NameTaken"  # A work of that name belongs to someone else.
WRITE_REFUSED = "WriteRefused"  # The hub's API server did not accept the work.
