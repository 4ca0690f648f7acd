"""Reasons for which an object is listed in KeptObjects."""

DATA = "Data"  # A claim or a volume.
HOLDS_DATA = "HoldsData"  # Deleting it would delete a claim or a volume too.
OCCUPIED = "Occupied"  # A Namespace or CRD that holds objects of others.
UNCHECKED = "Unchecked"  # It may hold data, which OCM's agent cannot check.
