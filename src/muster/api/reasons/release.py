"""Reasons in a Release's status.clusters, besides those that a work reports."""

SENDING = "Sending"  # The hub is writing the cluster's works.
VALUE_MISSING = "ValueMissing"  # A placeholder needs a label or claim that the cluster lacks.
OBJECT_CONFLICT = "ObjectConflict"  # Another work manages an object with a different manifest.
DEADLINE_EXCEEDED = "DeadlineExceeded"
UNREACHABLE = "Unreachable"
NOT_ACCEPTED = "NotAccepted"  # The hub does not accept the cluster.
