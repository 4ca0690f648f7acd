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
ACCESS_DENIED = "AccessDenied"  # The agent lacks an RBAC permission.
IMMUTABLE_FIELD = "ImmutableField"  # Only replacing the object can make the change.
REJECTED = "Rejected"  # The manifest is invalid, or admission denies it.

# The conditions Progressing and Degraded, as Muster's agent judges them.
HEALTHY = "ResourcesHealthy"
PROGRESSING = "ResourcesProgressing"
DEGRADED = "ResourcesDegraded"
NODELESS = "NodelessCluster"  # The cluster has no nodes, so health is not judged.

# Conditions from a condition rule.
RULE_EVALUATED = "ConditionRuleEvaluated"
RULE_EXPRESSION_ERROR = "ConditionRuleExpressionError"
RULE_INVALID = "ConditionRuleInvalid"
RULE_INTERNAL_ERROR = "ConditionRuleInternalError"

# The conditions Pruning and Deleting.
RESOURCES_REMAINING = "ResourcesRemaining"
WORK_DELETING = "WorkDeleting"
# The condition DeletionBlocked, which accompanies either when an object cannot go yet.
FINALIZERS_PENDING = "FinalizersPending"
DELETION_WAITING = "DeletionWaiting"  # For another object, another work or a permission.

# What the hub concludes about a work.
AWAITING_REPORT = "AwaitingReport"  # The agent has not reported on this generation.
APPLIED = "Applied"  # It is applied, and nothing judges its health.
UNAVAILABLE = "ResourcesNotAvailable"  # An object does not exist.
NAME_TAKEN = "NameTaken"  # A work of that name belongs to someone else.
WRITE_REFUSED = "WriteRefused"  # The hub's API server did not accept the work.
