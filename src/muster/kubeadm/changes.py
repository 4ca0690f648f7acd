"""Pure: plans the operation that takes a cluster from its built state to its spec."""

from collections.abc import Sequence
from ipaddress import IPv4Network

from msgspec.structs import replace

from muster.api import kubeadm_steps as params
from muster.api.kubeadm import BuiltState, KubeadmCluster, Member
from muster.api.operation import StepInput
from muster.kubeadm import validation
from muster.kubeadm.digests import configuration_digest, immutable_digests, settings_digest
from muster.kubeadm.plan import OperationPlan, control_plane
from muster.kubeadm.validation import FindNode, PlanBlocked, raise_if_any


def plan_change(cluster: KubeadmCluster, find: FindNode, hub_server: str) -> OperationPlan | None:
    """None if the cluster matches its spec. Raises PlanBlocked if it cannot be made to."""
    raise_if_any(list(validation.spec_problems(cluster)))
    if not cluster.status.built.version:
        return _plan_creation(OperationPlan(cluster, find, "Create"), hub_server)
    raise_if_any(list(validation.change_problems(cluster)))
    return _plan_update(OperationPlan(cluster, find, "Update"), hub_server)


def _plan_creation(plan: OperationPlan, hub_server: str) -> OperationPlan:
    cluster, spec, built = plan.cluster, plan.spec, plan.cluster.status.built
    wanted = [*spec.control_plane, *spec.workers]
    unbuilt = replace(cluster, status=replace(cluster.status, built=BuiltState()))
    raise_if_any(list(validation.node_problems(unbuilt, wanted, plan.find)))
    # A failed attempt is resumed if it was for this same cluster, or a subset of its nodes. Otherwise its nodes are
    # reset, which is safe: it has received no work, and its kubeconfig has not been published.
    earlier = [member for member in built.members if member.phase != "Left"]
    fixed = immutable_digests(spec)
    members = new_members(plan, wanted, earlier, [])
    identities = [(member.name, member.address, member.control_plane) for member in members]
    resumed = (
        (built.moving_to, built.fixed) == (cluster.version, fixed)
        and [member.name for member in earlier[:1]] == wanted[:1]
        and all((member.name, member.address, member.control_plane) in identities for member in earlier)
    )
    description = plan.describe(members, cluster.version)
    resumed = resumed and built.configuration == configuration_digest(description)
    to_reset = [
        member
        for member in built.members
        if member.name in wanted and (member.phase == "Left" or not resumed)
    ]
    dropped = [replace(member, phase="Left") for member in built.members if member.name not in wanted]
    during = BuiltState("", cluster.version, [*members, *dropped], fixed, configuration_digest(description))
    # An empty movingTo keeps the attempt from being resumed before those nodes are reset.
    plan.intent.during = during if not to_reset else replace(during, moving_to="")

    plan.add("wipe", "reset", to_reset)
    add_preparation(plan, "precheck", members, description, hub_server)
    add_preparation(plan, "prepare", members, description, hub_server)
    first_node = members[:1]
    plan.add("init", "init", first_node, params.InitParameters(not spec.workers, cluster=cluster.id))
    if secret := spec.network.manifests_secret:
        manifests = [StepInput("manifests", "manifests", secret=secret)]
        plan.add("network", "apply", first_node, params.ApplyParameters(cluster=cluster.id), inputs=manifests)
    token = _add_join(plan, first_node, members[1:])
    plan.add_check("check", first_node, members, cluster.version, check_components=True, inputs=token)
    _add_labels(plan, first_node, members)
    plan.add_agent(control_plane(members))
    plan.add("clean", "reset", plan.ready_members(dropped))
    joined = [replace(member, phase="Joined", settings=settings_digest(description)) for member in members]
    plan.intent.after = _final_state(plan, [*joined, *dropped], during.configuration)
    return plan


def _plan_update(plan: OperationPlan, hub_server: str) -> OperationPlan | None:
    cluster, spec, built = plan.cluster, plan.spec, plan.cluster.status.built
    wanted = dict.fromkeys([*spec.control_plane, *spec.workers])
    current = [member for member in built.members if member.phase in ("Joined", "Leaving")]
    staying = [replace(member) for member in current if member.name in wanted]
    leaving = [member for member in built.members if member.name not in wanted and member.phase != "Left"]
    left = [member for member in built.members if member.name not in wanted and member.phase == "Left"]
    staying_names = {member.name for member in staying}
    new_names = [name for name in wanted if name not in staying_names]
    upgrading = cluster.version != built.version
    configuration = configuration_digest(plan.describe(staying, built.version))
    returning = [member for member in staying if member.phase == "Leaving"]
    changed = new_names or leaving or returning or upgrading or configuration != built.configuration
    new_agent = spec.hub.agent_image != built.agent_image
    relabelled = _wanted_labels(plan) != built.node_labels
    if not (changed or new_agent or relabelled or cluster.status.failure):
        return None

    raise_if_any(list(validation.node_problems(cluster, new_names, plan.find)))
    joining = new_members(plan, new_names, built.members, [*staying, *leaving, *left])
    staying_servers = control_plane(staying)
    servers = (
        staying_servers
        or control_plane([member for member in current if member.phase == "Joined"])
        or control_plane(current)
    )
    if not plan.ready_members(servers):
        raise PlanBlocked(f"no control-plane node is Ready: {', '.join(member.name for member in servers)}")
    if upgrading and (down := validation.not_ready(staying, plan.find)):
        raise PlanBlocked(f"an upgrade needs every node, and {down[0]} is not Ready: start it, or remove it")
    if upgrading and control_plane([*joining, *leaving]):
        raise PlanBlocked("change the control-plane nodes and the version one after the other")
    to_reset = [member for member in built.members if member.name in new_names and member.phase == "Left"]
    reset_names = {member.name for member in to_reset}
    pending = [replace(member, phase="Left") if member.name in reset_names else member for member in joining]
    # A Leaving node can be added back without a reset. One that never finished joining cannot.
    departing = [
        replace(member, phase="Leaving") if member.phase == "Joined" else member for member in leaving
    ]
    during = [*map(replace, staying), *pending, *departing, *left]
    plan.intent.during = replace(built, members=during, moving_to=cluster.version if upgrading else "")

    # etcd accepts no new member while one is down, so if enough servers stay, the leaving ones go first.
    leaving_first = control_plane(leaving) if len(staying_servers) > 1 and control_plane(joining) else []
    leaving_last = [member for member in leaving if member not in leaving_first]
    interim = plan.describe([*staying, *joining, *leaving_last], cluster.version)
    plan.add("wipe", "reset", to_reset)
    plan.add_removal("forget-wiped", servers, to_reset)
    add_preparation(plan, "precheck", joining, interim, hub_server)
    plan.add_check(
        "uncordon", servers, returning, action="uncordon", check_components=bool(control_plane(returning))
    )
    plan.add_drain("drain-servers", servers, leaving_first)
    plan.add_removal("forget-servers", servers, leaving_first)
    if configuration != built.configuration:
        before = plan.describe([*staying, *leaving_last], built.version)
        plan.add(
            "upload", "upload", servers, params.ConfigureParameters(before, cluster=cluster.id), any_node=True
        )
        if upgrading:
            plan.add_configure("configure-before", staying, before)
    if upgrading:
        plan.add_upgrade(staying)
    add_preparation(plan, "prepare", joining, interim, hub_server)
    token = _add_join(plan, servers, joining)
    plan.add_check("check", servers, joining, cluster.version, inputs=token)
    _add_labels(plan, servers, joining)
    plan.add_agent(servers if new_agent else [] if spec.hub.agent_image else control_plane(joining))
    members = [*staying, *(replace(member, settings=settings_digest(interim)) for member in joining)]
    if joining:  # Before pods move to the new nodes, or the last old API server leaves.
        plan.add_configure("configure", members if leaving_last else [], interim)
    plan.add_drain("drain", control_plane(members), leaving_last)
    plan.add_removal("forget", control_plane(members), leaving_last)
    if cluster.status.failure and not (joining or leaving or upgrading):
        plan.add_check(
            "check",
            servers,
            plan.ready_members(staying),
            check_components=True,
            require_heartbeat=cluster.status.restoring,
        )
    gone = [*(replace(member, phase="Left") for member in leaving), *left]
    # The catch-up steps may fail, so only their tasks show which nodes were configured or reset.
    joined = [replace(member, phase="Joined") for member in members]
    plan.intent.after = _final_state(plan, [*joined, *gone], configuration)
    add_catch_up(plan, members, gone, cluster.version, remove_again=left)
    return plan


def _final_state(plan: OperationPlan, members: list[Member], configuration: str) -> BuiltState:
    fixed = immutable_digests(plan.spec)
    return BuiltState(
        plan.cluster.version,
        "",
        members,
        fixed,
        configuration,
        plan.spec.hub.agent_image,
        _wanted_labels(plan),
    )


def _wanted_labels(plan: OperationPlan) -> dict[str, dict[str, str]]:
    members = {*plan.spec.control_plane, *plan.spec.workers}
    return {name: labels for name, labels in plan.spec.node_labels.items() if labels and name in members}


def _add_labels(plan: OperationPlan, servers: Sequence[Member], joining: Sequence[Member]) -> None:
    """Removes only labels that Muster has set."""
    wanted, new, changes = _wanted_labels(plan), {member.name for member in joining}, {}
    for name in (*plan.spec.control_plane, *plan.spec.workers):
        before = {} if name in new else plan.cluster.status.built.node_labels.get(name, {})
        if before != wanted.get(name, {}):
            changes[name] = dict.fromkeys(before) | wanted.get(name, {})
    step = params.LabelParameters(changes, cluster=plan.cluster.id)
    plan.add("label", "label", servers if changes else [], step, any_node=True)


def add_catch_up(
    plan: OperationPlan,
    members: Sequence[Member],
    gone: Sequence[Member],
    version: str,
    *,
    remove_again: Sequence[Member],
) -> None:
    """Adds the deferrable steps: they update the members' settings, and reset the nodes that have left."""
    description = plan.describe(members, version)
    plan.intent.settings = settings_digest(description)
    plan.add_configure("announce", [replace(member) for member in members], description)
    plan.add("clean", "reset", plan.ready_members(gone))
    # A removed node that was down may have registered itself again when it came back.
    plan.add_removal("forget-again", control_plane(members), plan.ready_members(remove_again))


def new_members(
    plan: OperationPlan, names: Sequence[str], earlier: Sequence[Member], others: Sequence[Member]
) -> list[Member]:
    """Members for the joining nodes. Each keeps the pod range of an earlier attempt, or gets a free one."""
    pods = IPv4Network(plan.spec.network.pod_cidr)
    assigned = {
        member.name: member.pod_cidr
        for member in earlier
        if member.name in names and member.pod_cidr and IPv4Network(member.pod_cidr).subnet_of(pods)
    }
    taken = {*assigned.values(), *(member.pod_cidr for member in others)}
    free = (cidr for cidr in map(str, pods.subnets(new_prefix=validation.NODE_PREFIX)) if cidr not in taken)
    members = []
    for name in names:
        node, pod_cidr = plan.find(name), ""
        assert node
        if not plan.spec.network.manifests_secret and not (pod_cidr := assigned.get(name) or next(free, "")):
            raise PlanBlocked(
                f"the pod range {pods} has no room for {name} until a node has left and been reset"
            )
        members.append(
            Member(name, node.status.host.node_ip, "Joining", name in plan.spec.control_plane, pod_cidr)
        )
    return members


def add_preparation(
    plan: OperationPlan,
    action: str,
    nodes: Sequence[Member],
    description: params.ClusterDescription,
    hub: str,
) -> None:
    step = params.PrepareParameters(
        description, plan.spec.packages, plan.spec.hub.server or hub, cluster=plan.cluster.id
    )
    plan.add(action, action, nodes, step, timeout=3600 if action == "prepare" else 120)


def _add_join(plan: OperationPlan, servers: Sequence[Member], nodes: Sequence[Member]) -> list[StepInput]:
    """Adds the steps that join the nodes. Returns the input with which a later step revokes the token."""
    if not nodes:
        return []
    id, new_servers = plan.cluster.id, control_plane(nodes)
    plan.add(
        "invite",
        "invite",
        servers,
        params.InviteParameters(bool(new_servers), cluster=id),
        any_node=True,
        timeout=120,
    )
    token, ca, key = (StepInput(name, name, "invite") for name in ("token", "caHash", "certificateKey"))
    for number, node in enumerate(new_servers, 1):  # etcd accepts one new member at a time.
        step = params.JoinParameters(not plan.spec.workers, cluster=id)
        plan.add(f"join-server-{number}", "join", [node], step, inputs=[token, ca, key])
    workers = [member for member in nodes if not member.control_plane]
    plan.add("join", "join", workers, params.JoinParameters(cluster=id), inputs=[token, ca])
    return [token]
