"""Pure: plans the restore of a cluster from a backup, in place or onto new control-plane nodes."""

from msgspec.structs import replace

from muster.api import kubeadm_steps as params
from muster.api.kubeadm import Backup, KubeadmCluster, version_numbers
from muster.api.operation import StepInput
from muster.kubeadm import validation
from muster.kubeadm.changes import add_preparation, new_members
from muster.kubeadm.digests import configuration_digest, settings_digest
from muster.kubeadm.plan import OperationPlan, control_plane, joined, next_operation_name
from muster.kubeadm.validation import FindNode, PlanBlocked, not_ready, raise_if_any


def plan_restore(cluster: KubeadmCluster, find: FindNode, name: str) -> OperationPlan:
    built, plan, id = cluster.status.built, OperationPlan(cluster, find, "Restore"), cluster.id
    found = _restorable(cluster, name)
    servers = control_plane([member for member in built.members if member.phase != "Left"])
    if in_transition := [member.name for member in servers if member.phase != "Joined"]:
        raise PlanBlocked(
            f"the control-plane node {in_transition[0]} is still being added or removed; finish that first"
        )
    if down := not_ready(servers, find):
        raise PlanBlocked(
            f"a restore needs every control-plane node, and {down[0]} is not Ready; or see --control-plane"
        )
    holders = [member for member in servers if member.name in {snapshot.node for snapshot in found.snapshots}]
    if not holders and not found.store:
        raise PlanBlocked(f"no node that holds {name} is still in the control plane")
    members, operation = plan.ready_members(joined(cluster)), next_operation_name(cluster)
    parameters, seed = params.RestoreParameters(operation, cluster=id), [StepInput("seed", "seed", "verify")]
    plan.add(
        "verify",
        "unpack",
        servers if found.store else holders,
        params.RestoreParameters(operation, found.snapshots, cluster=id),
        any_node=True,
        inputs=plan.transfer(name) if found.store else [],
        timeout=3600,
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


def plan_recovery(cluster: KubeadmCluster, find: FindNode, subject: str) -> OperationPlan:
    """`subject` is BACKUP,NODE[,NODE...]. The first node is restored, and the others join afterwards as usual."""
    name, *targets = subject.split(",")
    check_recoverable(cluster, name)
    built = cluster.status.built
    workers = [member for member in built.members if not member.control_plane]
    if reused := [member.name for member in workers if member.name in targets and member.phase != "Left"]:
        raise PlanBlocked(f"{reused[0]} is a worker; name machines that are free")
    lost = [replace(member, phase="Left") for member in control_plane(built.members)]
    spec = replace(cluster.spec, control_plane=targets, version=built.version)
    future = replace(
        cluster, spec=spec, status=replace(cluster.status, built=replace(built, members=workers))
    )
    raise_if_any(
        list(validation.spec_problems(future))
        or [*validation.change_problems(future), *validation.node_problems(future, targets, find)]
    )

    plan, id = OperationPlan(future, find, "Recover"), cluster.id
    servers = new_members(
        plan, targets, built.members, [member for member in built.members if member.name not in targets[:1]]
    )
    seed, staying = servers[:1], [replace(member) for member in joined(future)]
    description = plan.describe([*seed, *staying], built.version)
    peers = [params.Peer(member.name, member.address) for member in lost]
    step = params.RecoverParameters(
        not spec.workers, cluster=id, operation=next_operation_name(cluster), backup=name, lost=peers
    )
    plan.add("confirm-loss", "lost", servers, step, timeout=120, retries=0)
    add_preparation(plan, "precheck", seed, description, "")
    plan.add("verify", "fetch", seed, step, inputs=plan.transfer(name), timeout=3600, retries=0)
    add_preparation(plan, "prepare", seed, description, "")  # The first step that changes a node.
    plan.add("recover", "recover", seed, step)
    plan.add_configure("configure", staying, description)
    plan.add("restart", "restart", plan.ready_members(staying))
    everyone = [member.name for member in (*seed, *workers) if member.phase != "Left"]
    plan.add("refresh", "refresh", seed, params.NodesParameters(everyone, cluster=id))
    plan.add_check(
        "check", seed, [*seed, *plan.ready_members(staying)], check_components=True, require_heartbeat=True
    )
    plan.add_agent(seed)
    plan.add("finish", "recovered", seed)

    # Until it has succeeded the old control plane stays on record, so that it can still come back.
    is_new = all(member.name != targets[0] for member in built.members)
    plan.intent.during = replace(
        built, members=[*built.members, *([replace(seed[0], phase="Left")] if is_new else [])]
    )
    others = {member.name: member for member in (*workers, *staying, *lost) if member.name != targets[0]}
    members = [replace(seed[0], phase="Joined", settings=settings_digest(description)), *others.values()]
    plan.intent.after = replace(
        built, members=members, configuration=configuration_digest(description), node_labels={}
    )
    plan.intent.control_plane = targets
    return plan


def check_recoverable(cluster: KubeadmCluster, name: str) -> None:
    """Raises unless new nodes can be restored from this backup."""
    if not _restorable(cluster, name).store:
        raise PlanBlocked(f"{name} is in no store, so only the nodes that hold it can restore it")
    if moving_to := cluster.status.built.moving_to:
        raise PlanBlocked(f"its upgrade to {moving_to} is unfinished, and its nodes may run either version")


def _restorable(cluster: KubeadmCluster, name: str) -> Backup:
    found = next((backup for backup in cluster.status.backups if backup.name == name), None)
    if found is None:
        raise PlanBlocked(
            f"there is no backup {name!r}; `muster cluster backup {cluster.name} --list` shows them"
        )
    running = cluster.status.built.moving_to or cluster.status.built.version
    if version_numbers(found.version)[:2] != version_numbers(running)[:2]:
        raise PlanBlocked(f"{name} is of Kubernetes {found.version}, and the cluster runs {running}")
    return found
