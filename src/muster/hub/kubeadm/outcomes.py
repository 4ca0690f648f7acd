"""Pure: what the start and the end of an operation mean for its cluster's status."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.api.conditions import condition, merged
from muster.api.kubeadm import READY, Answer, Backup, Built, KubeadmStatus, Snapshot
from muster.api.meta import Condition
from muster.api.operation import NodeTask, Operation
from muster.api.times import timestamp
from muster.hub.kubeadm.steps import AFTERWARDS, Intent

_DOING = {"Create": "Creating", "Update": "Updating", "Restore": "Restoring", "Delete": "Deleting"}
CHANGES = ("Create", "Update", "Delete")
_CHORES = {"Backup": "BackedUp", "CatchUp": "NodesCurrent", "RenewCertificates": "CertificatesRenewed"}
_AFTER_STEP = {"forget-wiped": "Joining", "forget-servers": "Left", "forget": "Left"}
_RETRY_SECONDS = {"Backup": 300, "RenewCertificates": 3600}


def begun(status: KubeadmStatus, name: str, intent: Intent) -> KubeadmStatus:
    status = replace(status, sequence=status.sequence + 1, operation=name, settled="")
    if intent.request:
        type, value = intent.request
        status.answers = status.answers | {type: Answer(value, name)}
    if intent.type in CHANGES:
        status.planned_generation, status.failure = intent.generation, ""
    if doing := busy(intent.type, name, status.planned_generation):
        status.conditions = merged(status.conditions, doing)
    status.built = intent.during or status.built
    return status


def busy(type: str, name: str, generation: int) -> Condition | None:
    """The Ready condition while such an operation runs, unless it leaves the cluster as it is."""
    return (
        condition(READY, False, _DOING[type], f"see the operation {name}", generation)
        if type in _DOING
        else None
    )


def run_of(operation: Operation) -> str:
    return f"retry {operation.status.retry}: {operation.phase}"


def has_done_its_work(operation: Operation) -> bool:
    """Whether every step has succeeded but those that can be caught up on."""
    done = {step.name for step in operation.status.steps if step.phase == "Succeeded"}
    return all(step.name in done or step.name in AFTERWARDS for step in operation.spec.steps)


def ended(
    status: KubeadmStatus, operation: Operation, intent: Intent, tasks: Sequence[NodeTask], now: float
) -> KubeadmStatus:
    """`tasks` are those that have succeeded. What they did counts even if the operation has failed."""
    done, whole = has_done_its_work(operation), operation.phase == "Succeeded"
    reached = {step.name for step in operation.status.steps}
    cause = f"the operation {operation.name} has not succeeded: {operation.status.message}"
    status = replace(status, settled=run_of(operation))
    built = intent.after if done and intent.after else _halfway(status.built, operation, intent)
    status.built = _with_results(built, intent, tasks, status.built)
    status.backups = _backups(status, intent, tasks, whole, now)
    if done:
        status.agent_key = next(
            (x for each in tasks if (x := each.status.outputs.get("agentKey"))), status.agent_key
        )
    if intent.type in CHANGES or (intent.type == "Restore" and "stop" in reached):
        status.failure = "" if done else cause
        status.restoring = not done and (status.restoring or intent.type == "Restore")
        if intent.type == "Restore" and not done:
            status.planned_generation = intent.generation
    chore = "CatchUp" if intent.type in ("Create", "Update") and done else intent.type
    if chore in _CHORES:
        outcome = condition(_CHORES[chore], whole, operation.phase, operation.name if whole else cause)
        status.conditions = merged(status.conditions, outcome)
        if chore == "CatchUp":
            status.catch_ups = 0 if whole else status.catch_ups + 1
        pause = _RETRY_SECONDS.get(chore) or min(30 * 2 ** min(status.catch_ups, 7), 3600)
        status.not_before = {key: time for key, time in status.not_before.items() if key != chore}
        # Also after a renewal that succeeds, or certificates that are short-lived would be renewed without end.
        if not whole or chore == "RenewCertificates":
            status.not_before[chore] = timestamp(now + pause)
    return status


def _halfway(built: Built, operation: Operation, intent: Intent) -> Built:
    reached = {step.name: step.phase for step in operation.status.steps}
    phases = {
        node: _AFTER_STEP[step.name]
        for step in operation.spec.steps
        if step.name in _AFTER_STEP and reached.get(step.name) == "Succeeded"
        for node in step.parameters["nodes"]
    }
    built = replace(built, members=[replace(x, phase=phases.get(x.name, x.phase)) for x in built.members])
    if intent.type == "Update" and intent.backup and "upgrade-1" not in reached:
        return replace(built, moving_to="")  # An upgrade that changed no node can still be taken back.
    if intent.type == "Update" and "upgrade-1" in reached and intent.after:
        return replace(built, moving_to=intent.after.version)
    return built


def _with_results(built: Built, intent: Intent, tasks: Sequence[NodeTask], before: Built) -> Built:
    expiries = {each.name: each.certificates_expire for each in before.members}
    members = {each.name: replace(each) for each in built.members}
    for task in sorted(tasks, key=lambda task: task.status.end_time or ""):
        expiries[task.spec.node] = task.status.outputs.get("certificatesExpire") or expiries.get(
            task.spec.node
        )
        if task.spec.step == "announce" and task.spec.node in members:
            members[task.spec.node].settings = intent.settings
        elif task.spec.step in ("clean", "reset"):
            members.pop(task.spec.node, None)
    listed = [replace(each, certificates_expire=expiries.get(each.name)) for each in members.values()]
    return replace(built, members=listed)


def _backups(
    status: KubeadmStatus, intent: Intent, tasks: Sequence[NodeTask], whole: bool, now: float
) -> list[Backup]:
    """One good snapshot makes a backup. Old ones are dropped only once their files have gone."""
    saved = [(task.spec.node, task.status.outputs) for task in tasks if task.spec.step == "backup"]
    snapshots = [Snapshot(node, out["path"], out["sha256"], int(out["size"])) for node, out in sorted(saved)]
    backups = [each for each in status.backups if not (whole and each.name in intent.prune)]
    if not snapshots:
        return backups
    if any(each.name == intent.backup for each in backups):  # It was retried.
        return [
            replace(each, snapshots=snapshots) if each.name == intent.backup else each for each in backups
        ]
    scheduled = intent.type == "Backup" and intent.request is None
    time = min(task.status.end_time or timestamp(now) for task in tasks if task.spec.step == "backup")
    return [*backups, Backup(intent.backup, time, intent.version, snapshots, scheduled)]
