"""Pure: a ClusterManagementAddOn's status."""

from collections.abc import Sequence

from muster.addon_templates.configs import ConfigHashes, desired_ref, revision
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
from muster.api.reasons import addon as reasons
from muster.hub.addons.rollout import PlacementRollout
from muster.rollout.engine import RolloutState


def current_progression(management: ClusterManagementAddOn, placement: InstallPlacement) -> InstallProgress:
    """The Placement's entry in the status, or an empty one."""
    for progression in management.status.install_progressions:
        if (progression.namespace, progression.name) == (placement.namespace, placement.name):
            return progression
    return InstallProgress(placement.name, placement.namespace)


def management_status(
    management: ClusterManagementAddOn,
    defaults: ConfigHashes,
    rollouts: Sequence[PlacementRollout],
    error: str,
) -> ManagementStatus:
    return ManagementStatus(
        [
            _progression(current_progression(management, rollout.placement), rollout, error)
            for rollout in rollouts
        ],
        [DesiredConfig(ref.resource, ref.group, revision(ref, hash)) for ref, hash in defaults.items()],
    )


def _progression(before: InstallProgress, rollout: PlacementRollout, error: str) -> InstallProgress:
    step, total = rollout.step, len(rollout.step.states)
    done = total > 0 and step.complete and rollout.selection.whole
    existing, entries = {desired_ref(entry): entry for entry in before.config_references}, []
    for ref, hash in rollout.configs.items():
        desired, old = revision(ref, hash), existing.get(ref) or ConfigProgress(ref.resource)
        applied, good = (desired, desired) if done else (old.last_applied_config, old.last_known_good_config)
        entries.append(ConfigProgress(ref.resource, ref.group, desired, applied, good))
    configured = total - len(step.clusters_in(RolloutState.NEW, RolloutState.BLOCKED)) + len(step.start)
    message = (
        f"selected clusters {len(rollout.selection.clusters)}. configured addons {configured}/{total}"
        f" {'completed with no errors' if done else 'progressing...'},"
        f" {len(step.clusters_in(RolloutState.FAILED))} failed {len(step.clusters_in(RolloutState.TIMED_OUT))} timeout."
    )
    updates = [condition(PROGRESSING, not done, reasons.COMPLETED if done else reasons.PROGRESSING, message)]
    if stalled := ((reasons.RECONCILE_FAILED, error) if error else rollout.stalled):
        updates.append(condition(STALLED, True, *stalled))
    kept = [previous for previous in before.conditions if stalled or previous.type != STALLED]
    return InstallProgress(before.name, before.namespace, merged(kept, *updates), entries)
