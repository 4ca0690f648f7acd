"""Pure: the operations that leave a cluster's description as it is, and the one that ends it."""

import re
from collections.abc import Callable

from muster.api import kubeadm_steps as given
from muster.api.kubeadm import DELETION, KubeadmCluster, Member, RequestType, version_numbers
from muster.api.meta import DNS_LABEL
from muster.api.operation import Input
from muster.api.times import duration, timestamp, unix_time
from muster.errors import MusterError
from muster.hub.kubeadm.changes import catch_up
from muster.hub.kubeadm.checks import MIN_BACKUP_SECONDS, Blocked, FindNode, absent
from muster.hub.kubeadm.steps import Plan, control_plane, operation_name

RENEW_BEFORE_SECONDS = 30 * 86400
MAX_BACKUPS = 250  # Of each sort, since they are listed in the status, which has a limit.


def plan_request(cluster: KubeadmCluster, find: FindNode, type: RequestType, value: str) -> Plan:
    """A request's value is a name, if it needs one, then a slash and anything that makes it unique."""
    if not cluster.status.built.version:
        raise Blocked("the cluster is not built yet")
    name = value.partition("/")[0]
    plan = _REQUESTS[type](cluster, find, name)
    plan.intent.request = type, value
    return plan


def backup(cluster: KubeadmCluster, find: FindNode, name: str, *, scheduled: bool = False) -> Plan:
    if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
        raise Blocked(f"{name!r} cannot name a backup: use lower-case letters, digits and inner hyphens")
    if any(each.name == name for each in cluster.status.backups):
        raise Blocked(f"there is a backup {name} already")
    if sum(each.scheduled == scheduled for each in cluster.status.backups) >= MAX_BACKUPS:
        raise Blocked(f"it has {MAX_BACKUPS} backups; remove some with `muster cluster backup --delete`")
    plan = Plan(cluster, find, "Backup")
    if not (servers := plan.present(control_plane(_joined(cluster)))):
        raise Blocked("no control-plane node is Ready")
    plan.save(servers, name)
    return plan


def delete_backup(cluster: KubeadmCluster, find: FindNode, name: str) -> Plan:
    if all(each.name != name for each in cluster.status.backups):
        raise Blocked(f"there is no backup {name!r}")
    plan = Plan(cluster, find, "DeleteBackup")
    _prune(plan, [name])
    if not plan.steps:
        raise Blocked("no control-plane node is Ready")
    return plan


def restore(cluster: KubeadmCluster, find: FindNode, name: str) -> Plan:
    built, plan, id = cluster.status.built, Plan(cluster, find, "Restore"), cluster.id
    found = next((each for each in cluster.status.backups if each.name == name), None)
    if found is None:
        raise Blocked(
            f"there is no backup {name!r}; `muster cluster backup {cluster.name} --list` shows them"
        )
    running = built.moving_to or built.version
    if version_numbers(found.version)[:2] != version_numbers(running)[:2]:
        raise Blocked(f"{name} is of Kubernetes {found.version}, and the cluster runs {running}")
    servers = control_plane([each for each in built.members if each.phase != "Left"])
    if unsettled := [each.name for each in servers if each.phase != "Joined"]:
        raise Blocked(f"the control-plane node {unsettled[0]} is half added or removed; finish that first")
    if down := absent(servers, find):
        raise Blocked(f"a restore needs every control-plane node, and {down[0]} is not Ready")
    holders = [each for each in servers if each.name in {snapshot.node for snapshot in found.snapshots}]
    if not holders:
        raise Blocked(f"no node that holds {name} is still in the control plane")
    members, operation = plan.present(_joined(cluster)), operation_name(cluster)
    seeded, seed = given.Restore(operation, cluster=id), [Input("seed", "seed", "verify")]
    plan.add("verify", "unpack", holders, given.Restore(operation, found.snapshots, cluster=id), one=True)
    plan.add("roll-call", "answer", servers, seconds=60, retries=0)  # The last step that touches nothing.
    plan.add("stop", "stop", servers)
    plan.add("restore", "restore", servers, seeded, inputs=seed)
    for number, server in enumerate(servers if len(servers) > 1 else [], 1):
        plan.add(f"rejoin-{number}", "rejoin", [server], seeded, inputs=seed)
    plan.add("restart", "restart", [each for each in members if not each.control_plane])
    everyone = [each.name for each in built.members if each.phase != "Left"]
    plan.add("refresh", "refresh", servers, given.Nodes(everyone, cluster=id), one=True)
    plan.check("check", servers, members, whole=True, fresh=True)
    plan.start_agent(servers)  # The snapshot may hold a credential that has run out since.
    return plan


def renew(cluster: KubeadmCluster, find: FindNode, name: str = "") -> Plan:
    plan = Plan(cluster, find, "RenewCertificates")
    if not (servers := plan.present(control_plane(_joined(cluster)))):
        raise Blocked("no control-plane node is Ready")
    # All get their files first: once they have expired, no etcd can come up until its peers have new ones too.
    plan.add("renew", "renew", servers)
    for number, server in enumerate(servers, 1):
        plan.add(f"reload-{number}", "reload", [server], retries=0)
    plan.check("check", servers, servers, whole=True)
    return plan


_REQUESTS: dict[RequestType, Callable[[KubeadmCluster, FindNode, str], Plan]] = {
    "backup": backup,
    "delete-backup": delete_backup,
    "restore": restore,
    "renew-certificates": renew,
}


def delete(cluster: KubeadmCluster, find: FindNode) -> Plan:
    """It has no steps if no machine is left to clean."""
    plan = Plan(cluster, find, "Delete")
    members = [
        each for each in cluster.status.built.members if (node := find(each.name)) and not node.deleting
    ]
    if cluster.metadata.annotations.get(DELETION) != "force":
        needed = [each for each in members if each.phase != "Left"]
        if down := absent(needed, find):
            raise Blocked(
                f"{down[0]} is not Ready; start it, or go on without it by `muster cluster delete --force`"
            )
    plan.add("reset", "reset", plan.present(members))
    return plan


def plan_due(cluster: KubeadmCluster, find: FindNode, now: float, *, settled: bool) -> Plan | float | None:
    """What the hub does unasked, or else in how many seconds something is due.

    `settled` says that the cluster is as its spec describes, so that nodes can be given settings from that.
    """
    status, waits = cluster.status, []
    due = {
        "CatchUp": now if settled else None,
        "RenewCertificates": _renewal_time(cluster, find),
        "Backup": _backup_time(cluster, now),
    }
    for type, time in due.items():
        if time is None:
            continue
        time = max(time, now, unix_time(status.not_before[type]) if type in status.not_before else 0)
        try:
            plan = _scheduled(cluster, find, type, time)
        except Blocked:
            continue
        if plan.steps and time <= now:
            return plan
        waits += [time - now] if plan.steps else []
    return min(waits, default=None)


def _scheduled(cluster: KubeadmCluster, find: FindNode, type: str, now: float) -> Plan:
    if type == "RenewCertificates":
        return renew(cluster, find)
    if type == "Backup":
        name = f"auto-{re.sub('[-:Z]', '', timestamp(now)).replace('T', '-')}"
        plan = backup(cluster, find, name, scheduled=True)
        scheduled = [each.name for each in cluster.status.backups if each.scheduled]
        _prune(plan, scheduled[: max(0, len(scheduled) + 1 - cluster.spec.backup.keep)])
        return plan
    plan, built = Plan(cluster, find, "CatchUp"), cluster.status.built
    gone = [each for each in built.members if each.phase == "Left"]
    catch_up(plan, _joined(cluster), gone, built.version, forget=gone)
    return plan


def _prune(plan: Plan, names: list[str]) -> None:
    plan.intent.prune = names
    files = [
        each for backup in plan.cluster.status.backups if backup.name in names for each in backup.snapshots
    ]
    servers = plan.present(control_plane(_joined(plan.cluster))) if names else []
    plan.add("prune", "prune", servers, given.Snapshots(files, cluster=plan.cluster.id))


def _backup_time(cluster: KubeadmCluster, now: float) -> float | None:
    if not cluster.spec.backup.every or cluster.status.restoring:
        return None
    try:
        period = max(duration(cluster.spec.backup.every), MIN_BACKUP_SECONDS)
    except MusterError:  # The Ready condition names it.
        return None
    return max(
        (unix_time(each.time) + period for each in cluster.status.backups if each.scheduled), default=now
    )


def _renewal_time(cluster: KubeadmCluster, find: FindNode) -> float | None:
    down = absent(_joined(cluster), find)
    ends = [each.certificates_expire for each in _joined(cluster) if each.name not in down]
    return min((unix_time(end) - RENEW_BEFORE_SECONDS for end in ends if end), default=None)


def _joined(cluster: KubeadmCluster) -> list[Member]:
    return [each for each in cluster.status.built.members if each.phase == "Joined"]
