"""Reasons for which an object stays when its work lets go of it."""

# Objects that are listed in KeptObjects.
DATA = "Data"  # A claim or a volume.
HOLDS_DATA = "HoldsData"  # Deleting it would delete a claim or a volume too.
OCCUPIED = "Occupied"  # A Namespace or CRD that holds objects of others.
NO_ACCESS = "NoAccess"  # Its team no longer has the cluster, or its namespace.
UNCHECKED = "Unchecked"  # It may hold data, which OCM's agent cannot check.

# Objects that are not listed. A diff shows these reasons.
ADOPTED = "Adopted"  # The work does not own it, as when it was there before.
ORPHANED = "Orphaned"  # The work's deleteOption says to leave it.
SHARED = "Shared"  # Another work has it too.
PAUSED = "Paused"  # Someone has paused the live object, so its deletion waits.
CHECK_FAILED = "CheckFailed"  # What it would take along cannot be read, so its deletion waits.
