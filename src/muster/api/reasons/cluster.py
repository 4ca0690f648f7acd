"""The reasons for cluster registration: ManagedClusters, their certificate requests, sets and profiles."""

# The condition HubAcceptedManagedCluster.
ACCEPTED = "HubClusterAdminAccepted"  # The cluster is accepted, and has its access to the hub.
DENIED = "HubClusterAdminDenied"  # The cluster is denied, and its access is revoked.
ACCEPTANCE_FAILED = "Error"  # The hub cannot grant or revoke the access, or the namespace is not a cluster's.

# The condition ManagedClusterJoined.
JOINED = "ManagedClusterJoined"  # The agent has reached the hub with its own credential.

# The condition TunnelConnected, on a hub that has a gateway.
TUNNEL_UP = "TunnelUp"
TUNNEL_DOWN = "TunnelDown"  # The agent cannot reach the gateway, or is not running.
TUNNEL_DISABLED = "TunnelDisabled"  # The agent runs with --no-tunnel.

# The condition ManagedClusterConditionAvailable.
AVAILABLE = "ManagedClusterAvailable"  # The cluster's API server is healthy.
API_SERVER_UNAVAILABLE = "ManagedClusterKubeAPIServerUnavailable"  # The agent's health checks fail.
LEASE_UPDATE_STOPPED = "ManagedClusterLeaseUpdateStopped"  # The agent's heartbeats have stopped.

# The condition ManagedClusterConditionClockSynced.
CLOCK_SYNCED = "ManagedClusterClockSynced"  # The cluster's clock agrees with the hub's.
CLOCK_OUT_OF_SYNC = "ManagedClusterClockOutOfSync"  # It is five or more lease durations off.

# The condition ClusterCertificateRotated.
CERTIFICATE_UPDATED = "ClientCertificateUpdated"  # The agent has renewed its certificate or token.
CERTIFICATE_UPDATE_FAILED = "ClientCertificateUpdateFailed"  # A renewal failed, and is retried.

# The condition ClusterClaimsOmitted.
CLAIMS_DO_NOT_FIT = "ClaimsDoNotFit"  # Some claims are empty, too long or beyond the agent's limit.

# The condition Deleting.
RESOURCES_REMAIN = "ResourceRemaining"  # The cluster still has add-ons or works.
NO_RESOURCES = "NoResource"  # No add-on or work remains.
DELETION_FAILED = "DeletingError"  # The hub cannot delete an add-on or a work.

# The condition NamespaceAvailable, on an entry of status.managedNamespaces.
NAMESPACE_APPLIED = "NamespaceApplied"  # The namespace exists on the cluster.
NAMESPACE_APPLY_FAILED = "NamespaceApplyFailed"  # It cannot be created, or is being deleted.

# Events on a ManagedCluster.
EVENT_ACCEPTED = "Accepted"  # The cluster was accepted.
EVENT_DENIED = "Denied"  # The cluster was denied.
EVENT_JOINED = "Joined"  # Its agent has joined.
EVENT_AVAILABLE = "Available"  # Its API server became healthy.
EVENT_UNAVAILABLE = "Unavailable"  # Its API server became unhealthy.
EVENT_AVAILABLE_UNKNOWN = "AvailableUnknown"  # Its heartbeats stopped.

# The condition Approved, on a CertificateSigningRequest.
AUTO_APPROVED = "AutoApprovedByHubCSRApprovingController"  # The hub approved it automatically.
APPROVED_BY_COMMAND = "ApprovedByMuster"  # It was approved with `muster accept`.

# The condition ClusterSetEmpty, on a ManagedClusterSet.
CLUSTERS_SELECTED = "ClustersSelected"  # The set has members.
NO_CLUSTER_MATCHED = "NoClusterMatched"  # The set has no members.
INVALID_SELECTOR = "InvalidSelector"  # The set's selector is invalid.

# The condition Bound, on a ManagedClusterSetBinding.
SET_BOUND = "ClusterSetBound"  # The set exists.
SET_NOT_FOUND = "ClusterSetNotFound"  # There is no set of that name.

# Events on a ClusterProfile.
EVENT_PROFILE_NAME_TAKEN = "NameTaken"  # Another fleet manager owns the profile with the cluster's name.
