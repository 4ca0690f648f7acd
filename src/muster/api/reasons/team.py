"""Reasons of a Team's Ready condition."""

SET_UP = "SetUp"
NAMESPACE_TAKEN = (
    "NamespaceTaken"  # The hub has a namespace of that name, which is not labelled as the team's.
)
NAMESPACE_TERMINATING = "NamespaceTerminating"  # It is made again once it is gone.
