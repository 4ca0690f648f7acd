"""Reasons in the status of a ManagedClusterAddOn and of a ClusterManagementAddOn."""

# The condition Configured.
CONFIGURED = "ConfigurationsConfigured"
NOT_CONFIGURED = "ConfigurationsNotConfigured"  # It waits for the rollout, a Placement or a missing config.

# The condition Progressing. An install progression uses only the first two.
PROGRESSING = "Progressing"
COMPLETED = "Completed"
FAILED = "Failed"  # A work cannot be rendered or applied, or is degraded.
CONFIGURATION_UNSUPPORTED = (
    "ConfigurationUnsupported"  # spec.configs names a kind that the add-on does not support.
)
WAITING_FOR_MANIFEST_APPLIED = "WaitingForManifestApplied"
WAITING_FOR_HOSTING_MANIFEST_APPLIED = "WaitingForHostingManifestApplied"

# The condition ManifestApplied.
MANIFEST_APPLIED = "AddonManifestApplied"
MANIFEST_NOT_APPLIED = "AddonManifestAppliedFailed"  # The cluster's agent cannot apply a manifest.
WORK_NOT_WRITTEN = "ManifestWorkApplyFailed"  # The hub cannot render or write a work.

# The condition Available, for a template add-on.
PROBE_AVAILABLE = "ProbeAvailable"
PROBE_UNAVAILABLE = "ProbeUnavailable"  # A Deployment or DaemonSet has too few ready pods.
NO_PROBE_RESULT = "NoProbeResult"  # A Deployment or DaemonSet has no status yet.
WORK_NOT_FOUND = "WorkNotFound"
WORK_NOT_APPLIED = "WorkNotApplied"

# The condition Available, for an add-on that renews a Lease.
LEASE_UPDATED = "ManagedClusterAddOnLeaseUpdated"
LEASE_UPDATE_STOPPED = "ManagedClusterAddOnLeaseUpdateStopped"
LEASE_NOT_FOUND = "ManagedClusterAddOnLeaseNotFound"

# The condition RegistrationApplied.
PERMISSIONS_APPLIED = "SetPermissionApplied"
PERMISSIONS_FAILED = "SetPermissionFailed"
NO_REGISTRATION = "NilRegistration"  # The add-on needs no hub credential.

# The condition TokenInfrastructureReady, which covers the ServiceAccount and the right to request its token.
TOKEN_ACCOUNT_READY = "TokenInfrastructureReady"
TOKEN_ACCOUNT_FAILED = "TokenInfrastructureApplyFailed"

# The conditions ClusterCertificateRotated and TokenRefreshed.
CERTIFICATE_UPDATED = "ClientCertificateUpdated"
CERTIFICATE_FAILED = "ClientCertificateUpdateFailed"
TOKEN_REFRESHED = "AddonTokenRefreshed"
TOKEN_FAILED = "TokenCreationFailed"

# The condition HookManifestCompleted.
HOOKS_COMPLETED = "HookManifestIsCompleted"
HOOKS_NOT_COMPLETED = "HookManifestIsNotCompleted"

# The condition HookFailed, which is present while waiting will not complete the pre-delete hooks.
HOOK_RUN_FAILED = "HookRunFailed"  # A hook's Job or Pod has failed.
HOOK_NOT_APPLIED = "HookNotApplied"  # The cluster's agent cannot apply a hook.
HOOK_NOT_DELIVERED = "HookNotDelivered"  # The hub cannot render the hooks or write their work.

# The condition Stalled of an install progression.
PLACEMENT_NOT_SETTLED = "PlacementNotSettled"  # It is missing or invalid, or disagrees with its decisions.
CONFIG_NOT_FOUND = "ConfigNotFound"
INVALID_ROLLOUT_STRATEGY = "InvalidRolloutStrategy"
ROLLOUT_HALTED = "RolloutHalted"  # More clusters have failed than the strategy tolerates.
RECONCILE_FAILED = "ReconcileFailed"  # A request failed, and is being retried.

# The condition Measured, on the AddOnPlacementScore of the resource-usage add-on.
MEASURED = "Measured"
