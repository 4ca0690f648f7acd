"""Pure: plans maintenance (backups, restores, certificate renewal, catching nodes up) and deletion."""

import re
from collections.abc import Callable

from muster.api import kubeadm_steps as params
from muster.api.kubeadm import DELETION_ANNOTATION, KubeadmCluster, Member, RequestType, version_numbers
from muster.api.meta import DNS_LABEL
from muster.api.operation import StepInput
from muster.api.times import duration, timestamp, unix_time
from muster.errors import MusterError
from muster.kubeadm.changes import add_catch_up
from muster.kubeadm.plan import OperationPlan, control_plane, next_operation_name
from muster.kubeadm.validation import MIN_BACKUP_SECONDS, FindNode, PlanBlocked, not_ready

RENEW_BEFORE_SECONDS = 30 * 86400
MAX_BACKUPS = 250  # Scheduled and manual each, since they are listed in the status, whose size is limited.


def plan_request(cluster: KubeadmCluster, find: FindNode, type: RequestType, value: str) -> OperationPlan:
    """Plans a request annotation. Its value is a backup's name if it needs one, a slash, and a nonce."""
    if not cluster.status.built.version:
        raise PlanBlocked("the cluster is not built yet")
    name = value.partition("/")[0]
    plan = _REQUESTS[type](cluster, find, name)
    plan.intent.request = type, value
    return plan


def plan_backup(
    cluster: KubeadmCluster, find: FindNode, name: str, *, scheduled: bool = False
) -> OperationPlan:
    if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
        raise PlanBlocked(f"{name!r} cannot name a backup: use lower-case letters, digits and inner hyphens")
    if any(backup.name == name for backup in cluster.status.backups):
        raise PlanBlocked(f"the backup {name} already exists")
    if sum(backup.scheduled == scheduled for backup in cluster.status.backups) >= MAX_BACKUPS:
        raise PlanBlocked(f"it has {MAX_BACKUPS} backups; remove some with `muster cluster backup --delete`")
    plan = OperationPlan(cluster, find, "Backup")
    if not (servers := plan.ready_members(control_plane(_joined(cluster)))):
        raise PlanBlocked("no control-plane node is Ready")
    plan.add_backup(servers, name)
    return plan


def plan_backup_deletion(cluster: KubeadmCluster, find: FindNode, name: str) -> OperationPlan:
    if all(backup.name != name for backup in cluster.status.backups):
        raise PlanBlocked(f"there is no backup {name!r}")
    plan = OperationPlan(cluster, find, "DeleteBackup")
    _add_prune(plan, [name])
    if not plan.steps:
        raise PlanBlocked("no control-plane node is Ready")
    return plan


def plan_restore(cluster: KubeadmCluster, find: FindNode, name: str) -> OperationPlan:
    built, plan, id = cluster.status.built, OperationPlan(cluster, find, "Restore"), cluster.id
    found = next((backup for backup in cluster.status.backups if backup.name == name), None)
    if found is None:
        raise PlanBlocked(
            f"there is no backup {name!r}; `muster cluster backup {cluster.name} --list` shows them"
        )
    running = built.moving_to or built.version
    if version_numbers(found.version)[:2] != version_numbers(running)[:2]:
        raise PlanBlocked(f"{name} is of Kubernetes {found.version}, and the cluster runs {running}")
    servers = control_plane([member for member in built.members if member.phase != "Left"])
    if in_transition := [member.name for member in servers if member.phase != "Joined"]:
        raise PlanBlocked(
            f"the control-plane node {in_transition[0]} is still being added or removed; finish that first"
        )
    if down := not_ready(servers, find):
        raise PlanBlocked(f"a restore needs every control-plane node, and {down[0]} is not Ready")
    holders = [member for member in servers if member.name in {snapshot.node for snapshot in found.snapshots}]
    if not holders:
        raise PlanBlocked(f"no node that holds {name} is still in the control plane")
    members, operation = plan.ready_members(_joined(cluster)), next_operation_name(cluster)
    parameters, seed = params.RestoreParameters(operation, cluster=id), [StepInput("seed", "seed", "verify")]
    plan.add(
        "verify",
        "unpack",
        holders,
        params.RestoreParameters(operation, found.snapshots, cluster=id),
        any_node=True,
    )
    plan.add("roll-call", "answer", servers, timeout=60, retries=0)  # The last step that changes nothing.
    plan.add("stop", "stop", servers)
    plan.add("restore", "restore", servers, parameters, inputs=seed)
    for number, server in enumerate(servers if len(servers) > 1 else [], 1):
        plan.add(f"rejoin-{number}", "rejoin", [server], parameters, inputs=seed)
    plan.add("restart", "restart", [member for member in members if not member.control_plane])
    everyone = [member.name for member in built.members if member.phase != "Left"]
    plan.add("refresh", "refresh", servers, params.NodesParameters(everyone, cluster=id), any_node=True)
    plan.add_check("check", servers, members, check_components=True, require_heartbeat=True)
    plan.add_agent(servers)  # The snapshot may hold a credential that has since expired.
    return plan


def plan_renewal(cluster: KubeadmCluster, find: FindNode, name: str = "") -> OperationPlan:
    plan = OperationPlan(cluster, find, "RenewCertificates")
    if not (servers := plan.ready_members(control_plane(_joined(cluster)))):
        raise PlanBlocked("no control-plane node is Ready")
    # Renew on all nodes before any reloads: after expiry, no etcd can start until its peers are renewed too.
    plan.add("renew", "renew", servers)
    for number, server in enumerate(servers, 1):
        plan.add(f"reload-{number}", "reload", [server], retries=0)
    plan.add_check("check", servers, servers, check_components=True)
    return plan


_REQUESTS: dict[RequestType, Callable[[KubeadmCluster, FindNode, str], OperationPlan]] = {
    "backup": plan_backup,
    "delete-backup": plan_backup_deletion,
    "restore": plan_restore,
    "renew-certificates": plan_renewal,
}


def plan_deletion(cluster: KubeadmCluster, find: FindNode) -> OperationPlan:
    """Plans the reset of the cluster's nodes. It has no steps if none is left to reset."""
    plan = OperationPlan(cluster, find, "Delete")
    members = [
        member for member in cluster.status.built.members if (node := find(member.name)) and not node.deleting
    ]
    if cluster.metadata.annotations.get(DELETION_ANNOTATION) != "force":
        needed = [member for member in members if member.phase != "Left"]
        if down := not_ready(needed, find):
            raise PlanBlocked(
                f"{down[0]} is not Ready; start it, or skip it with `muster cluster delete --force`"
            )
    plan.add("reset", "reset", plan.ready_members(members))
    return plan


def plan_due(
    cluster: KubeadmCluster, find: FindNode, now: float, *, matches_spec: bool
) -> OperationPlan | float | None:
    """The automatic maintenance that is due, or else the seconds until the next is.

    Nodes are caught up only if the cluster `matches_spec`, since their settings are taken from the spec.
    """
    status, waits = cluster.status, []
    due = {
        "CatchUp": now if matches_spec else None,
        "RenewCertificates": _renewal_time(cluster, find),
        "Backup": _backup_time(cluster, now),
    }
    for type, time in due.items():
        if time is None:
            continue
        time = max(time, now, unix_time(status.not_before[type]) if type in status.not_before else 0)
        try:
            plan = _plan_scheduled(cluster, find, type, time)
        except PlanBlocked:
            continue
        if plan.steps and time <= now:
            return plan
        waits += [time - now] if plan.steps else []
    return min(waits, default=None)


def _plan_scheduled(cluster: KubeadmCluster, find: FindNode, type: str, now: float) -> OperationPlan:
    if type == "RenewCertificates":
        return plan_renewal(cluster, find)
    if type == "Backup":
        name = f"auto-{re.sub('[-:Z]', '', timestamp(now)).replace('T', '-')}"
        plan = plan_backup(cluster, find, name, scheduled=True)
        scheduled = [backup.name for backup in cluster.status.backups if backup.scheduled]
        _add_prune(plan, scheduled[: max(0, len(scheduled) + 1 - cluster.spec.backup.keep)])
        return plan
    plan, built = OperationPlan(cluster, find, "CatchUp"), cluster.status.built
    gone = [member for member in built.members if member.phase == "Left"]
    add_catch_up(plan, _joined(cluster), gone, built.version, remove_again=gone)
    return plan


def _add_prune(plan: OperationPlan, names: list[str]) -> None:
    plan.intent.prune = names
    files = [
        snapshot
        for backup in plan.cluster.status.backups
        if backup.name in names
        for snapshot in backup.snapshots
    ]
    servers = plan.ready_members(control_plane(_joined(plan.cluster))) if names else []
    plan.add("prune", "prune", servers, params.PruneParameters(files, cluster=plan.cluster.id))


def _backup_time(cluster: KubeadmCluster, now: float) -> float | None:
    if not cluster.spec.backup.every or cluster.status.restoring:
        return None
    try:
        period = max(duration(cluster.spec.backup.every), MIN_BACKUP_SECONDS)
    except MusterError:  # The Ready condition reports the invalid interval.
        return None
    return max(
        (unix_time(backup.time) + period for backup in cluster.status.backups if backup.scheduled),
        default=now,
    )


def _renewal_time(cluster: KubeadmCluster, find: FindNode) -> float | None:
    down = not_ready(_joined(cluster), find)
    ends = [member.certificates_expire for member in _joined(cluster) if member.name not in down]
    return min((unix_time(end) - RENEW_BEFORE_SECONDS for end in ends if end), default=None)


def _joined(cluster: KubeadmCluster) -> list[Member]:
    return [member for member in cluster.status.built.members if member.phase == "Joined"]
