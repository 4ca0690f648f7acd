"""Pure: plans maintenance (backups, certificate renewal, catching nodes up) and deletion."""

import re
from collections.abc import Callable

from muster.api import kubeadm_steps as params
from muster.api.kubeadm import DELETION_ANNOTATION, KubeadmCluster, RequestType
from muster.api.meta import DNS_LABEL
from muster.api.times import unix_time
from muster.errors import MusterError
from muster.kubeadm.backup_schedule import backup_period, scheduled_name
from muster.kubeadm.changes import add_catch_up
from muster.kubeadm.plan import OperationPlan, control_plane, joined
from muster.kubeadm.restores import plan_recovery, plan_restore
from muster.kubeadm.validation import FindNode, PlanBlocked, not_ready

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
    if (
        sum(backup.scheduled == scheduled for backup in cluster.status.backups if backup.snapshots)
        >= MAX_BACKUPS
    ):
        raise PlanBlocked(f"it has {MAX_BACKUPS} backups; remove some with `muster cluster backup --delete`")
    plan = OperationPlan(cluster, find, "Backup")
    if not (servers := plan.ready_members(control_plane(joined(cluster)))):
        raise PlanBlocked("no control-plane node is Ready")
    plan.add_backup(servers, name)
    if scheduled:
        earlier = [backup.name for backup in cluster.status.backups if backup.scheduled]
        _add_prune(plan, earlier[: max(0, len(earlier) + 1 - cluster.spec.backup.keep)])
    plan.add_upload(servers, name)
    return plan


def plan_upload(cluster: KubeadmCluster, find: FindNode) -> OperationPlan:
    """Stores the newest backup. It has no steps if that is stored already."""
    plan = OperationPlan(cluster, find, "Upload")
    for newest in cluster.status.backups[-1:]:
        holders = {snapshot.node for snapshot in newest.snapshots}
        if newest.store != cluster.spec.backup.store:
            plan.add_upload(
                plan.ready_members([member for member in joined(cluster) if member.name in holders]),
                newest.name,
            )
    return plan


def plan_backup_deletion(cluster: KubeadmCluster, find: FindNode, name: str) -> OperationPlan:
    if all(backup.name != name for backup in cluster.status.backups):
        raise PlanBlocked(f"there is no backup {name!r}")
    plan = OperationPlan(cluster, find, "DeleteBackup")
    _add_prune(plan, [name])
    if not plan.steps:
        raise PlanBlocked("no control-plane node is Ready")
    return plan


def plan_renewal(cluster: KubeadmCluster, find: FindNode, name: str = "") -> OperationPlan:
    plan = OperationPlan(cluster, find, "RenewCertificates")
    if not (servers := plan.ready_members(control_plane(joined(cluster)))):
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
    "recover": plan_recovery,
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
        "Upload": now,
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
        return plan_backup(cluster, find, scheduled_name(now), scheduled=True)
    if type == "Upload":
        return plan_upload(cluster, find)
    plan, built = OperationPlan(cluster, find, "CatchUp"), cluster.status.built
    gone = [member for member in built.members if member.phase == "Left"]
    add_catch_up(plan, joined(cluster), gone, built.version, remove_again=gone)
    return plan


def _add_prune(plan: OperationPlan, names: list[str]) -> None:
    plan.intent.prune = names
    files = [
        snapshot
        for backup in plan.cluster.status.backups
        if backup.name in names
        for snapshot in backup.snapshots
    ]
    servers = plan.ready_members(control_plane(joined(plan.cluster))) if names else []
    plan.add("prune", "prune", servers, params.PruneParameters(files, cluster=plan.cluster.id))


def _backup_time(cluster: KubeadmCluster, now: float) -> float | None:
    if not cluster.spec.backup.every or cluster.status.restoring:
        return None
    try:
        period = backup_period(cluster.spec.backup.every)
    except MusterError:  # The Ready condition reports the invalid interval.
        return None
    return max(
        (unix_time(backup.time) + period for backup in cluster.status.backups if backup.scheduled),
        default=now,
    )


def _renewal_time(cluster: KubeadmCluster, find: FindNode) -> float | None:
    down = not_ready(joined(cluster), find)
    ends = [member.certificates_expire for member in joined(cluster) if member.name not in down]
    return min((unix_time(end) - RENEW_BEFORE_SECONDS for end in ends if end), default=None)
