"""The reasons in a KubeadmCluster's conditions."""

# The Ready condition.
READY = "Ready"  # The cluster matches its spec. This is not a health check.
CREATING = "Creating"
UPDATING = "Updating"
RESTORING = "Restoring"
DELETING = "Deleting"
BLOCKED = "Blocked"  # Nothing can be planned until the spec or a node changes.
FAILED = "Failed"  # The last change failed. Edit the spec, or run `muster cluster retry`.

# The JoinedHub condition.
JOINED = "Joined"
WAITING = "Waiting"  # The cluster's agent has not reported to the hub.
NAME_TAKEN = "NameTaken"  # Another cluster has joined the hub under this name.

# With `Failed`, how the operation behind BackedUp, CertificatesRenewed or NodesCurrent ended.
SUCCEEDED = "Succeeded"
CANCELLED = "Cancelled"
OVERDUE = "Overdue"  # Of BackedUp, also on a BackupStore: no backup has succeeded on schedule.

# The Approved condition of the agent's CertificateSigningRequest.
APPROVED_BY_MUSTER = "ApprovedByMuster"
