"""Pure: a ClusterManagementAddOn's status."""

from collections.abc import Sequence

from muster.api.addon import (
    PROGRESSING,
    STALLED,
    ClusterManagementAddOn,
    ConfigProgress,
    DesiredConfig,
    InstallPlacement,
    InstallProgress,
    ManagementStatus,
)
from muster.api.conditions import condition, merged
from muster.hub.addons.configs import Revisions, ref_of, revision
from muster.hub.addons.plan import Track
from muster.rollout.engine import State


def progression_of(management: ClusterManagementAddOn, placement: InstallPlacement) -> InstallProgress:
    """What its status says now about this placement."""
    found = (
        each
        for each in management.status.install_progressions
        if (each.namespace, each.name) == (placement.namespace, placement.name)
    )
    return next(found, InstallProgress(placement.name, placement.namespace))


def status_of(
    management: ClusterManagementAddOn, defaults: Revisions, tracks: Sequence[Track], trouble: str = ""
) -> ManagementStatus:
    return ManagementStatus(
        [_progression(progression_of(management, each.placement), each, trouble) for each in tracks],
        [DesiredConfig(ref.resource, ref.group, revision(ref, hash)) for ref, hash in defaults.items()],
    )


def _progression(before: InstallProgress, track: Track, trouble: str) -> InstallProgress:
    step, total = track.step, len(track.step.states)
    done = total > 0 and step.complete and track.selection.whole
    earlier, entries = {ref_of(each): each for each in before.config_references}, []
    for ref, hash in track.configs.items():
        desired, old = revision(ref, hash), earlier.get(ref) or ConfigProgress(ref.resource)
        applied, good = (desired, desired) if done else (old.last_applied_config, old.last_known_good_config)
        entries.append(ConfigProgress(ref.resource, ref.group, desired, applied, good))
    configured = total - len(step.having(State.NEW, State.BLOCKED)) + len(step.start)
    message = (
        f"selected clusters {len(track.selection.clusters)}. configured addons {configured}/{total}"
        f" {'completed with no errors' if done else 'progressing...'},"
        f" {len(step.having(State.FAILED))} failed {len(step.having(State.TIMED_OUT))} timeout."
    )
    updates = [condition(PROGRESSING, not done, "Completed" if done else "Progressing", message)]
    if stall := (("ReconcileFailed", trouble) if trouble else track.stall):
        updates.append(condition(STALLED, True, *stall))
    kept = [each for each in before.conditions if stall or each.type != STALLED]
    return InstallProgress(before.name, before.namespace, merged(kept, *updates), entries)
