"""Pure: phrases about a release's status that the command line and the dashboard share."""

from collections.abc import Collection

from muster.api.reasons import kept as reasons
from muster.api.release import RELEASE_NAMESPACE, Release, ReleaseStatus, RemovalStatus
from muster.text import counted, listed


def current_revisions(status: ReleaseStatus) -> list[int]:
    """The revisions that clusters get. After a rollback each has its own last good one, so there can be several."""
    newest = status.history[-1].state if status.history else None
    found = {status.target_revision}
    if newest == "RolledBack":
        found |= set(status.previous_revisions)
    elif newest == "PartlyRolledBack":
        found |= {
            cluster.revision for cluster in status.clusters if cluster.stage and cluster.state == "Failed"
        }
    return sorted(filter(None, found))


def provenance(release: Release) -> list[str]:
    """Sentences about where its revisions come from, and what it waits for."""
    spec, current = release.spec, current_revisions(release.status)
    lines = (
        [f"It comes from {spec.source.path or 'the root'} in the source {spec.source.name}."]
        if spec.source
        else []
    )
    if spec.follows:
        lines.append(f"It follows {spec.follows.release}{', on approval' * spec.follows.approval}.")
    if spec.depends_on:
        lines.append(f"It depends on {listed(spec.depends_on)}.")
    shown = {*current, release.status.revision}
    return lines + [
        f"Revision {x.number} is {x.origin}."
        for x in release.status.history
        if x.number in shown and x.origin
    ]


def unconfirmed_pause(status: ReleaseStatus) -> str:
    if not status.pausing:
        return ""
    return f"The pause is not confirmed on {counted(status.pausing, 'cluster')}, where drift may still be repaired."


def begun_removals(removal: RemovalStatus | None) -> str:
    """Says which clusters have lost the release, or are losing it, since they were deselected."""
    if not (removal and removal.begun):
        return ""
    unnamed = [""] * (removal.begun - len(removal.removed))
    names = f": {listed([*removal.removed, *unnamed], len(removal.removed))}" if removal.removed else ""
    share = f"{removal.begun:,} of {counted(removal.of, 'cluster')}"
    return f"It has been removed, or is being removed, from {share}{names}."


def prune_command(name: str, namespace: str, kept_reasons: Collection[str]) -> str:
    """The command that deletes a release's objects which are kept for these reasons. Empty if there is none."""
    checked = set(kept_reasons) - {reasons.UNCHECKED}
    if not checked:
        return ""
    words = ["muster prune", name]
    if namespace != RELEASE_NAMESPACE:
        words.append(f"--release-namespace {namespace}")
    if reasons.OCCUPIED in checked:
        words.append("--everything")
    elif checked & {reasons.DATA, reasons.HOLDS_DATA}:
        words.append("--delete-data")
    return " ".join(words)


def prune_command_for(release: Release) -> str:
    return prune_command(
        release.name, release.metadata.namespace, {kept.reason for kept in release.status.kept}
    )


def unchecked_advice(kept_reasons: Collection[str]) -> str:
    if reasons.UNCHECKED not in kept_reasons:
        return ""
    return "OCM's agent does not delete Unchecked objects; delete them with kubectl on their cluster."
