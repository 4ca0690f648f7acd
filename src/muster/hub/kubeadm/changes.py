"""Pure: the one operation that takes a cluster from what is built to what is described."""

from collections.abc import Sequence
from ipaddress import IPv4Network

from msgspec.structs import replace

from muster.api import kubeadm_steps as given
from muster.api.kubeadm import Built, KubeadmCluster, Member
from muster.api.operation import Input
from muster.hub.kubeadm import checks
from muster.hub.kubeadm.checks import Blocked, FindNode, refuse
from muster.hub.kubeadm.steps import Plan, configuration_digest, control_plane, settings_digest


def plan_change(cluster: KubeadmCluster, find: FindNode, hub_server: str) -> Plan | None:
    """None if the cluster is as described. Raises Blocked if it cannot be made so."""
    refuse(list(checks.spec_problems(cluster)))
    if not cluster.status.built.version:
        return _create(Plan(cluster, find, "Create"), hub_server)
    refuse(list(checks.change_problems(cluster)))
    return _update(Plan(cluster, find, "Update"), hub_server)


def _create(plan: Plan, hub_server: str) -> Plan:
    cluster, spec, built = plan.cluster, plan.spec, plan.cluster.status.built
    wanted = [*spec.control_plane, *spec.workers]
    refuse(
        list(
            checks.node_problems(
                replace(cluster, status=replace(cluster.status, built=Built())), wanted, plan.find
            )
        )
    )
    # An attempt that failed is taken up again if it was for this very cluster, or a part of it. Otherwise what
    # it made is wiped: it has been given no work, and its kubeconfig has not been handed out.
    earlier = [each for each in built.members if each.phase != "Left"]
    fixed = checks.fixed_fields(spec)
    members = _newcomers(plan, wanted, earlier, [])
    same = [(each.name, each.address, each.control_plane) for each in members]
    resumed = (
        (built.moving_to, built.fixed) == (cluster.version, fixed)
        and [each.name for each in earlier[:1]] == wanted[:1]
        and all((each.name, each.address, each.control_plane) in same for each in earlier)
    )
    description = plan.describe(members, cluster.version)
    resumed = resumed and built.configuration == configuration_digest(description)
    used = [each for each in built.members if each.name in wanted and (each.phase == "Left" or not resumed)]
    dropped = [replace(each, phase="Left") for each in built.members if each.name not in wanted]
    during = Built("", cluster.version, [*members, *dropped], fixed, configuration_digest(description))
    plan.intent.during = during if not used else replace(during, moving_to="")  # Until they are wiped.

    plan.add("wipe", "reset", used)
    _prepare(plan, "precheck", members, description, hub_server)
    _prepare(plan, "prepare", members, description, hub_server)
    founder = members[:1]
    plan.add("init", "init", founder, given.Init(not spec.workers, cluster=cluster.id))
    if secret := spec.network.manifests_secret:
        manifests = [Input("manifests", "manifests", secret=secret)]
        plan.add("network", "apply", founder, given.Manifests(cluster=cluster.id), inputs=manifests)
    token = _join(plan, founder, members[1:])
    plan.check("check", founder, members, cluster.version, whole=True, inputs=token)
    plan.start_agent(control_plane(members))
    plan.add("clean", "reset", plan.present(dropped))
    joined = [replace(each, phase="Joined", settings=settings_digest(description)) for each in members]
    plan.intent.after = _finished(plan, [*joined, *dropped], during.configuration)
    return plan


def _update(plan: Plan, hub_server: str) -> Plan | None:
    cluster, spec, built = plan.cluster, plan.spec, plan.cluster.status.built
    wanted = dict.fromkeys([*spec.control_plane, *spec.workers])
    inside = [each for each in built.members if each.phase in ("Joined", "Leaving")]
    staying = [replace(each) for each in inside if each.name in wanted]
    leaving = [each for each in built.members if each.name not in wanted and each.phase != "Left"]
    left = [each for each in built.members if each.name not in wanted and each.phase == "Left"]
    names = [name for name in wanted if name not in {each.name for each in staying}]
    upgrading = cluster.version != built.version
    configuration = configuration_digest(plan.describe(staying, built.version))
    returning = [each for each in staying if each.phase == "Leaving"]
    changed = names or leaving or returning or upgrading or configuration != built.configuration
    new_agent = spec.hub.agent_image != built.agent_image
    if not changed and not new_agent and not cluster.status.failure:
        return None

    refuse(list(checks.node_problems(cluster, names, plan.find)))
    joining = _newcomers(plan, names, built.members, [*staying, *leaving, *left])
    kept = control_plane(staying)
    servers = (
        kept or control_plane([each for each in inside if each.phase == "Joined"]) or control_plane(inside)
    )
    if not plan.present(servers):
        raise Blocked(f"no control-plane node is Ready: {', '.join(each.name for each in servers)}")
    if upgrading and (down := checks.absent(staying, plan.find)):
        raise Blocked(f"an upgrade needs every node, and {down[0]} is not Ready: start it, or remove it")
    if upgrading and control_plane([*joining, *leaving]):
        raise Blocked("change the control-plane nodes and the version one after the other")
    unclean = [each for each in built.members if each.name in names and each.phase == "Left"]
    waiting = [
        replace(each, phase="Left") if each.name in {x.name for x in unclean} else each for each in joining
    ]
    # One that is Leaving can be kept after all, which one that never finished joining cannot.
    going = [replace(each, phase="Leaving") if each.phase == "Joined" else each for each in leaving]
    during = [*map(replace, staying), *waiting, *going, *left]
    plan.intent.during = replace(built, members=during, moving_to=cluster.version if upgrading else "")

    # etcd takes no new member while an old one is down, so with enough that stay, those that leave go first.
    early = control_plane(leaving) if len(kept) > 1 and control_plane(joining) else []
    late = [each for each in leaving if each not in early]
    meanwhile = plan.describe([*staying, *joining, *late], cluster.version)
    plan.add("wipe", "reset", unclean)
    plan.forget("forget-wiped", servers, unclean)
    _prepare(plan, "precheck", joining, meanwhile, hub_server)
    plan.check("uncordon", servers, returning, action="uncordon", whole=bool(control_plane(returning)))
    plan.drain("drain-servers", servers, early)
    plan.forget("forget-servers", servers, early)
    if configuration != built.configuration:
        before = plan.describe([*staying, *late], built.version)
        plan.add("upload", "upload", servers, given.Described(before, cluster=cluster.id), one=True)
        if upgrading:
            plan.configure("configure-before", staying, before)
    if upgrading:
        plan.upgrade(staying)
    _prepare(plan, "prepare", joining, meanwhile, hub_server)
    token = _join(plan, servers, joining)
    plan.check("check", servers, joining, cluster.version, inputs=token)
    plan.start_agent(servers if new_agent else [] if spec.hub.agent_image else control_plane(joining))
    members = [*staying, *(replace(each, settings=settings_digest(meanwhile)) for each in joining)]
    if joining:  # Before pods move to the newcomers, or the last old API server goes.
        plan.configure("configure", members if late else [], meanwhile)
    plan.drain("drain", control_plane(members), late)
    plan.forget("forget", control_plane(members), late)
    if cluster.status.failure and not (joining or leaving or upgrading):
        plan.check("check", servers, plan.present(staying), whole=True, fresh=cluster.status.restoring)
    gone = [*(replace(each, phase="Left") for each in leaving), *left]
    # These two may fail, so only their tasks' outcomes show who has the settings and who is clean.
    joined = [replace(each, phase="Joined") for each in members]
    plan.intent.after = _finished(plan, [*joined, *gone], configuration)
    catch_up(plan, members, gone, cluster.version, forget=left)
    return plan


def _finished(plan: Plan, members: list[Member], configuration: str) -> Built:
    fixed = checks.fixed_fields(plan.spec)
    return Built(plan.cluster.version, "", members, fixed, configuration, plan.spec.hub.agent_image)


def catch_up(
    plan: Plan, members: Sequence[Member], gone: Sequence[Member], version: str, *, forget: Sequence[Member]
) -> None:
    description = plan.describe(members, version)
    plan.intent.settings = settings_digest(description)
    plan.configure("announce", [replace(each) for each in members], description)
    plan.add("clean", "reset", plan.present(gone))
    # One that was away may have registered itself again as it came back.
    plan.forget("forget-again", control_plane(members), plan.present(forget))


def _newcomers(
    plan: Plan, names: Sequence[str], earlier: Sequence[Member], others: Sequence[Member]
) -> list[Member]:
    """Each keeps the pod range that an earlier attempt gave it, or gets the first that is free."""
    pods = IPv4Network(plan.spec.network.pod_cidr)
    had = {
        each.name: each.pod_cidr
        for each in earlier
        if each.name in names and each.pod_cidr and IPv4Network(each.pod_cidr).subnet_of(pods)
    }
    taken = {*had.values(), *(each.pod_cidr for each in others)}
    free = (text for text in map(str, pods.subnets(new_prefix=checks.NODE_PREFIX)) if text not in taken)
    members = []
    for name in names:
        node, pod_cidr = plan.find(name), ""
        assert node
        if not plan.spec.network.manifests_secret and not (pod_cidr := had.get(name) or next(free, "")):
            raise Blocked(
                f"the pod range {pods} has no room for {name} until a node has left and been cleaned"
            )
        members.append(
            Member(name, node.status.host.node_ip, "Joining", name in plan.spec.control_plane, pod_cidr)
        )
    return members


def _prepare(
    plan: Plan, action: str, nodes: Sequence[Member], description: given.Description, hub: str
) -> None:
    step = given.Prepare(
        description, plan.spec.packages, plan.spec.hub.server or hub, cluster=plan.cluster.id
    )
    plan.add(action, action, nodes, step, seconds=3600 if action == "prepare" else 120)


def _join(plan: Plan, servers: Sequence[Member], nodes: Sequence[Member]) -> list[Input]:
    """Returns the input by which a later step can revoke the token."""
    if not nodes:
        return []
    id, new_servers = plan.cluster.id, control_plane(nodes)
    plan.add("invite", "invite", servers, given.Invite(bool(new_servers), cluster=id), one=True, seconds=120)
    token, ca, key = (Input(name, name, "invite") for name in ("token", "caHash", "certificateKey"))
    for number, node in enumerate(new_servers, 1):  # etcd takes one new member at a time.
        step = given.Join(not plan.spec.workers, cluster=id)
        plan.add(f"join-server-{number}", "join", [node], step, inputs=[token, ca, key])
    workers = [each for each in nodes if not each.control_plane]
    plan.add("join", "join", workers, given.Join(cluster=id), inputs=[token, ca])
    return [token]
