"""token, join, accept, deny and unjoin."""

import sys

from muster.cli.operator import commands as operators
from muster.cli.options import (
    Commands,
    LegacyOptions,
    add_folder,
    add_hub,
    add_kubeconfig,
    add_timeout,
    command,
    names,
    seconds,
    text,
)
from muster.cli.output import confirm, note, say
from muster.errors import MusterError, UsageError
from muster.text import counted


def register(commands: Commands) -> None:
    examples = """
        muster token
        muster token --ttl 1h --server https://hub.example.com:6443 -o kubeconfig > bootstrap.kubeconfig
    """
    parser = command(commands, "token", token, examples)
    parser.add_argument(
        "--ttl", type=seconds, default="24h", metavar="TIME", help="its lifetime (default: 24h)"
    )
    parser.add_argument("--server", type=text, metavar="URL", help="the hub's address as the cluster sees it")
    parser.add_argument(
        "-o",
        "--output",
        choices=["token", "kubeconfig"],
        default="token",
        help="a token for `muster join`, or a bootstrap kubeconfig for `muster agent`",
    )
    add_hub(parser)

    examples = """
        muster join edge1 --kubeconfig ~/.kube/edge1
        muster join edge1 --kubeconfig ~/.kube/config --context edge1 --token "$TOKEN"
        muster join edge1 --kubeconfig ~/.kube/edge1 --token "$TOKEN" --image registry.example.com/muster:1.0
    """
    parser = command(commands, "join", join, examples)
    parser.add_argument("name", metavar="NAME", help="the cluster's name on the hub")
    add_kubeconfig(parser, "the cluster that joins")
    operators.add_image(parser, "agent")
    parser.add_argument(
        "--token", type=text, help="from `muster token`, or - for standard input (default: the local hub)"
    )
    add_folder(parser)

    parser = command(
        commands, "accept", accept, "muster accept edge1\nmuster accept edge1 --request edge1-4f09c1d2aa"
    )
    parser.add_argument("names", metavar="NAME", type=names, nargs="+", help="the clusters")
    parser.add_argument(
        "--request", type=text, metavar="CSR", help="the request to approve, if several agents ask"
    )
    add_timeout(parser, "1m")
    add_hub(parser)

    parser = command(commands, "deny", deny, "muster deny edge1")
    parser.add_argument("names", metavar="NAME", type=names, nargs="+", help="the clusters")
    add_timeout(parser, "30s")
    add_hub(parser)

    examples = """
        muster unjoin edge1
        muster unjoin edge1 --keep-objects
        muster unjoin edge1 --force
    """
    parser = command(commands, "unjoin", unjoin, examples)
    parser.add_argument("name", metavar="NAME", help="the cluster")
    parser.add_argument("--keep-objects", action="store_true", help="leave what was delivered on the cluster")
    parser.add_argument(
        "--force", action="store_true", help="do not wait for its agent, which is gone for good"
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, even at a terminal")
    add_timeout(parser, "2m")
    add_hub(parser)


async def token(options: LegacyOptions) -> None:
    """Print a token with which clusters can ask to join.

    It holds the hub's address and CA. It lets a cluster ask, and no more: `muster accept` decides.
    """
    from muster.admin.membership import tokens
    from muster.cli.connect import hub_client
    from muster.kube import kubeconfig
    from muster.local.folder import FleetFolder

    folder, server = FleetFolder(options.dir), options.server
    async with hub_client(options) as hub:
        if (
            not server
            and folder.supervisor()
            and kubeconfig.load([folder.hub_kubeconfig]).server == hub.server
        ):
            server = folder.read().advertised_url()
        config, expiry = await tokens.bootstrap_kubeconfig(hub, options.ttl, server or "")
    print(config.decode().rstrip() if options.output == "kubeconfig" else tokens.pack(config))
    note(f"Valid until {expiry}.")


async def join(options: LegacyOptions) -> None:
    """Have a cluster ask to join a hub.

    With --image, its agent runs in the cluster. Otherwise it runs beside the local fleet, which must be up.
    """
    from muster.admin.membership import tokens
    from muster.local import joining
    from muster.local.folder import FleetFolder

    if not options.image:
        operators.refuse_without_image(options)
    if options.output and not options.image:
        raise UsageError("-o goes with --image")
    if not options.output and not options.kubeconfig:
        raise UsageError("--kubeconfig is required: that of the cluster that joins")
    given = sys.stdin.read() if options.token == "-" else options.token
    bootstrap = None if given is None else tokens.unpack(given)
    if options.image:
        return await operators.join(options, bootstrap)
    await joining.join(FleetFolder(options.dir), options.name, options.kubeconfig, options.context, bootstrap)
    say(f"{options.name} has asked to join. On the hub, run: muster accept {options.name}")


async def accept(options: LegacyOptions) -> None:
    """Accept clusters that have asked to join, or that were denied."""
    from muster.admin.membership import acceptance
    from muster.api.cluster import ACCEPTED, SET_LABEL
    from muster.api.conditions import find
    from muster.cli.connect import hub_client
    from muster.runtime.tasks import map_concurrently

    clusters = dict.fromkeys(name for given in options.names for name in given)
    if options.request and len(clusters) > 1:
        raise UsageError("--request goes with one cluster")
    async with hub_client(options) as hub:

        async def one(name: str) -> None:
            cluster = await acceptance.accept(
                hub, name, request=options.request or "", timeout=options.timeout
            )
            if not cluster.takes_work:
                found = find(cluster.status.conditions, ACCEPTED)
                cause = found.message if found and found.reason == "Error" else "is `muster hub` running?"
                raise MusterError(f"{name} is marked as accepted, but has not been given its access: {cause}")
            ready = acceptance.is_ready(cluster)
            say(
                f"{name} is accepted"
                + (" and Available." if ready else ", but no agent has reported for it yet.")
            )
            # Whoever created the cluster chose these, and they decide what placements send it.
            labels = [f"{key}={value}" for key, value in cluster.metadata.labels.items() if key != SET_LABEL]
            if labels:
                note(f"Its labels: {', '.join(sorted(labels))}")

        await map_concurrently(one, clusters)


async def deny(options: LegacyOptions) -> None:
    """Take clusters' access to the hub away.

    What was delivered stays as it is, and `muster accept` undoes this.
    """
    from muster.admin.membership import acceptance
    from muster.cli.connect import hub_client
    from muster.runtime.tasks import map_concurrently

    async with hub_client(options) as hub:

        async def one(name: str) -> None:
            await acceptance.deny(hub, name, timeout=options.timeout)
            say(f"{name} is denied.")

        await map_concurrently(one, dict.fromkeys(name for given in options.names for name in given))


async def unjoin(options: LegacyOptions) -> None:
    """Remove a cluster from the hub, and from the cluster what the hub delivered.

    Add-ons go first, then works, then the cluster's access. An agent that `join` or `up` started is stopped.
    """
    from muster.admin.membership import acceptance
    from muster.api.cluster import CLUSTERS, check_label_name
    from muster.api.meta import Object
    from muster.api.work import WORKS
    from muster.cli.connect import hub_client
    from muster.local import joining
    from muster.local.folder import FleetFolder

    name, folder = options.name, FleetFolder(options.dir)
    check_label_name(name, "cluster")
    async with hub_client(options) as hub:
        local_agent = joining.runs_agent(folder, name, hub.server)
        if not local_agent or await hub.find(CLUSTERS, name):
            await acceptance.cluster_named(hub, name)
            works = await hub.list(WORKS.seen_as(Object), name)
            if works and not options.keep_objects and not options.yes and sys.stdin.isatty():
                confirm(f"This deletes the objects of {counted(len(works), 'work')} from {name}.")
            await acceptance.remove(
                hub,
                name,
                force=options.force,
                keep_objects=options.keep_objects,
                timeout=options.timeout,
                progress=note,
            )
    if local_agent:
        try:
            await joining.leave(folder, name)
        except MusterError as error:
            note(f"Its agent's credential could not be removed from the cluster: {error}")
    say(
        f"{name} has left the hub."
        + ("" if local_agent else " Stop its agent, or it will ask to join again.")
    )
