"""Pure: a cluster's status after one of its operations starts or ends."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.api.backup_store import BACKED_UP
from muster.api.conditions import condition, merged
from muster.api.kubeadm import (
    CERTIFICATES_RENEWED,
    NODES_CURRENT,
    READY,
    Backup,
    BuiltState,
    KubeadmStatus,
    RequestResult,
    Snapshot,
)
from muster.api.meta import Condition
from muster.api.operation import NodeTask, Operation
from muster.api.reasons import kubeadm as reasons
from muster.api.times import timestamp
from muster.kubeadm.plan import DEFERRABLE_STEPS, OperationIntent

_IN_PROGRESS_REASONS = {
    "Create": reasons.CREATING,
    "Update": reasons.UPDATING,
    "Restore": reasons.RESTORING,
    "Recover": reasons.RESTORING,
    "Delete": reasons.DELETING,
}
_END_REASONS = {"Succeeded": reasons.SUCCEEDED, "Failed": reasons.FAILED, "Cancelled": reasons.CANCELLED}
_CHANGES = ("Create", "Update", "Delete")
_MAINTENANCE_CONDITIONS = {
    "Backup": BACKED_UP,
    "Upload": BACKED_UP,
    "CatchUp": NODES_CURRENT,
    "RenewCertificates": CERTIFICATES_RENEWED,
}
_PHASE_AFTER_STEP = {"forget-wiped": "Joining", "forget-servers": "Left", "forget": "Left"}
_FIRST_STEP_OF_RESTORE = {"Restore": "stop", "Recover": "prepare"}  # The first that changes a node.
_RETRY_SECONDS = {"Backup": 300, "Upload": 300, "RenewCertificates": 3600}


def after_start(status: KubeadmStatus, name: str, intent: OperationIntent) -> KubeadmStatus:
    status = replace(status, sequence=status.sequence + 1, operation=name, settled="")
    if intent.request:
        type, value = intent.request
        status.answers = status.answers | {type: RequestResult(value, name)}
    if intent.type in _CHANGES:
        status.planned_generation, status.failure = intent.generation, ""
    if in_progress := in_progress_condition(intent.type, name, status.planned_generation):
        status.conditions = merged(status.conditions, in_progress)
    status.built = intent.during or status.built
    return status


def in_progress_condition(type: str, name: str, generation: int) -> Condition | None:
    """The Ready condition while such an operation runs. None for maintenance, which does not affect it."""
    reason = _IN_PROGRESS_REASONS.get(type)
    return condition(READY, False, reason, f"see the operation {name}", generation) if reason else None


def run_id(operation: Operation) -> str:
    """The value of `status.settled` once this run of the operation is recorded."""
    return f"retry {operation.status.retry}: {operation.phase}"


def _required_steps_succeeded(operation: Operation) -> bool:
    """Whether every step has succeeded, apart from the deferrable ones."""
    done = {step.name for step in operation.status.steps if step.phase == "Succeeded"}
    return all(step.name in done or step.name in DEFERRABLE_STEPS for step in operation.spec.steps)


def after_end(
    status: KubeadmStatus,
    operation: Operation,
    intent: OperationIntent,
    tasks: Sequence[NodeTask],
    now: float,
) -> KubeadmStatus:
    """`tasks` are those that succeeded. Their effects are recorded even if the operation failed."""
    done, succeeded = _required_steps_succeeded(operation), operation.phase == "Succeeded"
    reached = {step.name for step in operation.status.steps}
    cause = f"the operation {operation.name} has not succeeded: {operation.status.message}"
    status = replace(status, settled=run_id(operation))
    built = intent.after if done and intent.after else _partial_state(status.built, operation, intent)
    status.built = _with_task_results(built, intent, tasks, status.built)
    status.backups = _backups(status, intent, tasks, operation, now)
    if done:
        status.agent_key = next(
            (key for task in tasks if (key := task.status.outputs.get("agentKey"))), status.agent_key
        )
    has_restored = _FIRST_STEP_OF_RESTORE.get(intent.type) in reached
    if intent.type in _CHANGES or has_restored:
        status.failure = "" if done else cause
        status.restoring = not done and (status.restoring or has_restored)
        if has_restored and not done:
            status.planned_generation = intent.generation
    maintenance = "CatchUp" if intent.type in ("Create", "Update") and done else intent.type
    if maintenance in _MAINTENANCE_CONDITIONS:
        reason, message = _END_REASONS[operation.phase], operation.name if succeeded else cause
        outcome = condition(_MAINTENANCE_CONDITIONS[maintenance], succeeded, reason, message)
        status.conditions = merged(status.conditions, outcome)
        if maintenance == "CatchUp":
            status.catch_ups = 0 if succeeded else status.catch_ups + 1
        delay = _RETRY_SECONDS.get(maintenance) or min(30 * 2 ** min(status.catch_ups, 7), 3600)
        status.not_before = {key: time for key, time in status.not_before.items() if key != maintenance}
        # A successful renewal is delayed too, or short-lived certificates would be renewed in a loop.
        if not succeeded or maintenance == "RenewCertificates":
            status.not_before[maintenance] = timestamp(now + delay)
    return status


def after_store_failure(status: KubeadmStatus, cause: str, now: float) -> KubeadmStatus:
    """For an upload that could not even be started."""
    failed = merged(status.conditions, condition(BACKED_UP, False, reasons.FAILED, cause))
    return replace(
        status,
        conditions=failed,
        not_before=status.not_before | {"Upload": timestamp(now + _RETRY_SECONDS["Upload"])},
    )


def _partial_state(built: BuiltState, operation: Operation, intent: OperationIntent) -> BuiltState:
    reached = {step.name: step.phase for step in operation.status.steps}
    phases = {
        node: _PHASE_AFTER_STEP[step.name]
        for step in operation.spec.steps
        if step.name in _PHASE_AFTER_STEP and reached.get(step.name) == "Succeeded"
        for node in step.parameters["nodes"]
    }
    built = replace(
        built,
        members=[replace(member, phase=phases.get(member.name, member.phase)) for member in built.members],
    )
    if intent.type == "Update" and intent.backup and "upgrade-1" not in reached:
        return replace(built, moving_to="")  # An upgrade that changed no node can be reverted.
    if intent.type == "Update" and "upgrade-1" in reached and intent.after:
        return replace(built, moving_to=intent.after.version)
    return built


def _with_task_results(
    built: BuiltState, intent: OperationIntent, tasks: Sequence[NodeTask], before: BuiltState
) -> BuiltState:
    expiries = {member.name: member.certificates_expire for member in before.members}
    members = {member.name: replace(member) for member in built.members}
    for task in sorted(tasks, key=lambda task: task.status.end_time or ""):
        expiries[task.spec.node] = task.status.outputs.get("certificatesExpire") or expiries.get(
            task.spec.node
        )
        if task.spec.step == "announce" and task.spec.node in members:
            members[task.spec.node].settings = intent.settings
        elif task.spec.step in ("clean", "reset"):
            members.pop(task.spec.node, None)
    updated = [replace(member, certificates_expire=expiries.get(member.name)) for member in members.values()]
    return replace(built, members=updated)


def _backups(
    status: KubeadmStatus,
    intent: OperationIntent,
    tasks: Sequence[NodeTask],
    operation: Operation,
    now: float,
) -> list[Backup]:
    """The updated list. One snapshot makes a backup, and one is dropped only once its files are deleted."""
    saved = [(task.spec.node, task.status.outputs) for task in tasks if task.spec.step == "backup"]
    snapshots = [
        Snapshot(node, outputs["path"], outputs["sha256"], int(outputs["size"]))
        for node, outputs in sorted(saved)
    ]
    done = {step.name for step in operation.status.steps if step.phase == "Succeeded"}
    backups = {
        backup.name: backup
        for backup in status.backups
        if not ("prune" in done and backup.name in intent.prune)
    }
    if snapshots and intent.backup in backups:  # It was retried.
        backups[intent.backup] = replace(backups[intent.backup], snapshots=snapshots)
    elif snapshots:
        scheduled = intent.type == "Backup" and intent.request is None
        time = min(task.status.end_time or timestamp(now) for task in tasks if task.spec.step == "backup")
        backups[intent.backup] = Backup(intent.backup, time, intent.version, snapshots, scheduled)
    if "store" in done and intent.backup in backups:
        backups[intent.backup] = replace(backups[intent.backup], store=intent.store)
    return list(backups.values())
