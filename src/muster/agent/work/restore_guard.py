"""Pure: decides whether a work is older than what this cluster has applied, as after the hub was restored."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from muster.agent.work.applied_work import LastApplied
from muster.api.times import unix_time
from muster.api.work import RESTORED, ManifestWork


class Hold(NamedTuple):
    """Nothing of a held work is applied or pruned."""

    message: str
    record_name: str = ""
    update: LastApplied | None = None  # To store on that AppliedManifestWork.


def find_hold(
    work: ManifestWork, version: LastApplied, records: Mapping[str, LastApplied | None], own_name: str | None
) -> Hold | None:
    """`records` are by the names of the work's AppliedManifestWorks, for this hub (`own_name`) and for earlier ones.

    A record is None if an earlier Muster wrote it. That holds nothing.
    """
    known = {name: last for name, last in sorted(records.items()) if last}
    for name, last in known.items():
        # A standby hub may have made the same revision earlier.
        is_same_elsewhere = name != own_name and last.spec_digest == version.spec_digest
        if is_earlier(version.revision_time, last.revision_time) and not is_same_elsewhere:
            return Hold(
                f"the hub has the revision of {version.revision_time}, but this cluster has applied one of"
                f" {last.revision_time}, so the hub may have been restored from an older backup."
                " Nothing is changed until a new revision is made with `muster apply` or `muster rollback`"
            )
    if own_name in known:
        known = {own_name: known[own_name]}
    if any(last.spec_digest == version.spec_digest for last in known.values()):
        return None
    for name, last in known.items():
        went_back = last.uid == version.uid and version.generation <= last.generation
        is_edited = 0 < last.held_generation < version.generation
        if went_back and not is_edited and not version.revision_time:
            message = (
                f"generation {version.generation} of the work is not the generation {last.generation} that this"
                " cluster has applied, so the hub may have been restored from an older backup."
                " Nothing is changed until the work's spec is edited"
            )
            held = replace(last, held_generation=version.generation)
            return Hold(message, name, None if held == last else held)
    if work.metadata.annotations.get(RESTORED) != str(version.generation) or (records and not known):
        return None
    # Without a record, a revision is known to be new only if it was made after the restore created the work.
    times = [last.revision_time for last in known.values()] or [work.metadata.creation_timestamp or ""]
    if all(is_earlier(time, version.revision_time) for time in times):
        return None
    cause = "is not what this cluster last applied" if known else "this cluster does not have it"
    action = "a new revision is made" if version.revision_time else "its spec is edited"
    return Hold(
        f"the work was restored from a backup, and {cause}."
        f" Nothing is changed until {action}, or its annotation {RESTORED} is removed"
    )


def is_earlier(time: str, other: str) -> bool:
    """False if either is missing or unreadable."""
    with suppress(ValueError):
        return unix_time(time) < unix_time(other)
    return False
