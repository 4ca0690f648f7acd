"""The reasons for cluster registration: ManagedClusters, their certificate requests, sets and profiles."""

# Condition HubAcceptedManagedCluster
ACCEPTED = "HubClusterAdminAccepted"
DENIED = "HubClusterAdminDenied"
ACCEPTANCE_FAILED = "Error"  # The hub cannot grant or revoke the cluster's access.

# Condition ManagedClusterJoined
JOINED = "ManagedClusterJoined"

# Condition ManagedClusterConditionAvailable
AVAILABLE = "ManagedClusterAvailable"
API_SERVER_UNAVAILABLE = "ManagedClusterKubeAPIServerUnavailable"
LEASE_UPDATE_STOPPED = "ManagedClusterLeaseUpdateStopped"

# Condition ManagedClusterConditionClockSynced
CLOCK_SYNCED = "ManagedClusterClockSynced"
CLOCK_OUT_OF_SYNC = "ManagedClusterClockOutOfSync"

# Condition ClusterCertificateRotated
CERTIFICATE_UPDATED = "ClientCertificateUpdated"
CERTIFICATE_UPDATE_FAILED = "ClientCertificateUpdateFailed"

# Condition ClusterClaimsOmitted
CLAIMS_DO_NOT_FIT = "ClaimsDoNotFit"

# Condition Deleting
RESOURCES_REMAIN = "ResourceRemaining"  # The cluster still has add-ons or works.
NO_RESOURCES = "NoResource"
DELETION_FAILED = "DeletingError"

# Condition NamespaceAvailable, on an entry of status.managedNamespaces
NAMESPACE_APPLIED = "NamespaceApplied"
NAMESPACE_APPLY_FAILED = "NamespaceApplyFailed"

# Events on a ManagedCluster
EVENT_ACCEPTED = "Accepted"
EVENT_DENIED = "Denied"
EVENT_JOINED = "Joined"
EVENT_AVAILABLE = "Available"
EVENT_UNAVAILABLE = "Unavailable"
EVENT_AVAILABLE_UNKNOWN = "AvailableUnknown"

# Condition Approved, on a CertificateSigningRequest
AUTO_APPROVED = "AutoApprovedByHubCSRApprovingController"
APPROVED_BY_COMMAND = "ApprovedByMuster"  # By `muster accept`.

# Condition ClusterSetEmpty, on a ManagedClusterSet
CLUSTERS_SELECTED = "ClustersSelected"
NO_CLUSTER_MATCHED = "NoClusterMatched"
INVALID_SELECTOR = "InvalidSelector"

# Condition Bound, on a ManagedClusterSetBinding
SET_BOUND = "ClusterSetBound"
SET_NOT_FOUND = "ClusterSetNotFound"

# Event on a ClusterProfile
EVENT_PROFILE_NAME_TAKEN = "NameTaken"  # Another fleet manager owns the profile with the cluster's name.
