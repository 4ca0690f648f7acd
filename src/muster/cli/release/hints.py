"""What a user can do about a failed release, by the failure's reason."""

from muster.api.reasons import release as release_reasons
from muster.api.reasons import work as work_reasons

_HINTS = {
    work_reasons.NAMESPACE_MISSING: "Create the namespace, or pass -n with --create-namespace.",
    work_reasons.IMMUTABLE_FIELD: "Pass --replace to delete and recreate the object.",
    release_reasons.VALUE_MISSING: "Set it, as with `muster label`, or give the placeholder a default.",
    release_reasons.OLDER_THAN_CLUSTER: "Apply it again to replace what the cluster has.",
}


def hint_for(reason: str) -> str:
    """A line to append to the error, or nothing."""
    return f"\n{_HINTS[reason]}" if reason in _HINTS else ""
