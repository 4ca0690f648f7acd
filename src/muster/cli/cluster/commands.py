"""The cluster group: building clusters on nodes, and looking after them."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from muster.cli.cluster import flags as given
from muster.cli.cluster.flags import add_name, add_running
from muster.cli.options import Commands, LegacyOptions, add_hub, command, count, path, text
from muster.cli.output import Table, confirm, note, say
from muster.errors import MusterError, UsageError
from muster.text import counted

if TYPE_CHECKING:
    from muster.api.kubeadm import KubeadmCluster, RequestType


def register(commands: Commands) -> None:
    summary = "Build Kubernetes clusters on nodes, and look after them."
    group = commands.add_parser(
        "cluster", help=summary, description=summary, epilog="examples:\n  muster cluster list"
    )
    verbs = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    examples = """
        muster cluster create edge --control-plane n1 --workers n2,n3
        muster cluster create edge --control-plane n1,n2,n3 --bundle /srv/kubernetes-1.34.3.tar --dry-run
        muster cluster create edge -f edge.yaml
    """
    given.add_build(add_running(command(verbs, "create", create, examples)))
    add_hub(command(verbs, "list", list_, "muster cluster list"))

    examples = (
        "muster cluster scale edge --add n4,n5\nmuster cluster scale edge --add-control-plane n6 --remove n1"
    )
    parser = add_running(command(verbs, "scale", scale, examples))
    given.add_nodes(parser, "--add", "new workers")
    given.add_nodes(parser, "--add-control-plane", "new control-plane nodes")
    given.add_nodes(parser, "--remove", "nodes to drain, take out and clean")
    given.add_draining(parser)

    parser = add_running(command(verbs, "upgrade", upgrade, "muster cluster upgrade edge --version 1.34.3"))
    parser.add_argument("--version", type=given.version, required=True, help="at most one minor version on")
    given.add_packages(parser)
    given.add_draining(parser)

    examples = """
        muster cluster backup edge --name before-move
        muster cluster backup edge --every 6h --keep 28
        muster cluster backup edge --list
    """
    parser = add_running(command(verbs, "backup", backup, examples))
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--name", dest="backup", type=text, help="the backup's (default: from the time)")
    what.add_argument("--list", action="store_true", help="list the backups")
    what.add_argument("--delete", type=text, metavar="BACKUP", help="delete that one")
    what.add_argument(
        "--every", type=text, metavar="TIME", help="take one this often from now on, or `never`"
    )
    parser.add_argument("--keep", type=count, metavar="N", help="with --every: how many to keep (default: 7)")

    parser = add_running(command(verbs, "restore", restore, "muster cluster restore edge before-move"))
    parser.add_argument("backup", type=text, metavar="BACKUP", help="from `muster cluster backup --list`")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, even at a terminal")

    add_running(command(verbs, "renew", renew, "muster cluster renew edge"))
    add_running(command(verbs, "retry", retry, "muster cluster retry edge"))

    parser = add_name(
        command(verbs, "kubeconfig", kubeconfig, "muster cluster kubeconfig edge -o edge.kubeconfig")
    )
    parser.add_argument(
        "-o", "--output", type=path, metavar="FILE", help="a new file, which only you can read"
    )
    parser.add_argument(
        "--server", type=text, metavar="URL", help="its address (default: a node that is Ready)"
    )

    parser = add_running(command(verbs, "delete", delete, "muster cluster delete edge"))
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--force", action="store_true", help="leave nodes that are gone, or cannot be cleaned")
    how.add_argument("--orphan", action="store_true", help="only forget it: it runs on, and stays on the hub")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, even at a terminal")


async def create(options: LegacyOptions) -> None:
    """Build a cluster with kubeadm. It joins the hub by itself.

    If it fails, run it again with what is to be different.
    """
    from muster.admin.clusters import kubeadm
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client
    from muster.kube import kubeconfig
    from muster.local.folder import FleetFolder
    from muster.sources.programs import KUBERNETES

    name, folder = options.name, FleetFolder(options.dir)
    spec = given.built_spec(options, kubeadm.read_spec(options.filename, name) if options.filename else {})
    spec.setdefault("version", KUBERNETES)
    network = kubeadm.read_network(options.cni) if options.cni else b""
    async with hub_client(options) as hub:
        if not isinstance(spec.get("hub"), dict) or not spec["hub"].get("server"):
            local = folder.supervisor() and kubeconfig.load([folder.hub_kubeconfig]).server == hub.server
            given.put(spec, "hub.server", (local and folder.read().advertised_url()) or hub.server)
        started = await kubeadm.create(hub, name, spec, network, dry_run=options.dry_run)
        if progress.is_waited_for(started, options):
            await progress.await_change(hub, started[0], options.timeout)
            await progress.await_available(hub, name)
            say(f"{name} is built, and Available on the hub. `muster cluster kubeconfig {name}` lets you in.")


async def list_(options: LegacyOptions) -> None:
    """List the clusters that this hub has built."""
    from muster.api.conditions import find
    from muster.api.kubeadm import KUBEADM_CLUSTERS, READY
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        clusters = await hub.list(KUBEADM_CLUSTERS)
    rows = []
    for cluster in clusters:
        status, ready = cluster.status, find(cluster.status.conditions, READY)
        joined = sum(member.phase == "Joined" for member in status.built.members)
        ends = [member.certificates_expire for member in status.built.members]
        trouble = "; ".join(each.message for each in status.conditions if each.status == "False")
        nodes = f"{joined}/{len(cluster.spec.control_plane) + len(cluster.spec.workers)}"
        expiry = min(filter(None, ends), default="-")[:10]
        rows.append(
            [
                cluster.name,
                ready.reason if ready else "New",
                status.built.version or "-",
                nodes,
                expiry,
                trouble,
            ]
        )
    if not rows:
        return note("This hub has built no cluster; see `muster cluster create`.")
    return Table().print([["NAME", "STATUS", "VERSION", "NODES", "CERTIFICATES", "MESSAGE"], *rows])


async def scale(options: LegacyOptions) -> None:
    """Add nodes to a cluster, or drain and remove them."""
    from muster.admin.clusters.kubeadm import scaled

    if not (options.add or options.add_control_plane or options.remove):
        raise UsageError("name nodes with --add, --add-control-plane or --remove")
    draining = {"forceDrain": options.force_drain or None}
    await _change(
        options, lambda now: scaled(now, options.add, options.add_control_plane, options.remove) | draining
    )


async def upgrade(options: LegacyOptions) -> None:
    """Upgrade a cluster, one node at a time, each drained first. A backup is taken before."""
    bundle, sha256 = getattr(options, "packages.bundle"), getattr(options, "packages.sha256")

    def change(cluster: "KubeadmCluster") -> dict[str, Any]:
        old, moved = cluster.spec.packages, options.version != cluster.version
        if moved and old.bundle and not bundle and "{version}" not in old.bundle:
            raise UsageError(
                f"{cluster.name} was built from a bundle; name one of {options.version} with --bundle"
            )
        packages = (
            {"bundle": bundle or old.bundle or None, "sha256": sha256} if moved or bundle or sha256 else {}
        )
        return {"version": options.version, "packages": packages, "forceDrain": options.force_drain or None}

    await _change(options, change)


async def retry(options: LegacyOptions) -> None:
    """Plan a change that has failed anew, from where the cluster now stands, and carry it out."""
    await _change(options, lambda _: {})


async def backup(options: LegacyOptions) -> None:
    """Take a snapshot of a cluster's etcd on each control-plane node, or schedule, list or delete them."""
    import time

    from muster.admin.clusters import kubeadm
    from muster.cli.connect import hub_client

    if options.keep is not None and not options.every:
        raise UsageError("--keep goes with --every")
    if options.every:
        policy = {"every": None if options.every == "never" else options.every}
        policy |= {} if options.keep is None else {"keep": options.keep}
        await _change(options, lambda _: {"backup": policy})
    elif options.list:
        async with hub_client(options) as hub:
            backups = (await kubeadm.cluster_named(hub, options.name)).status.backups
        rows = [
            [
                each.name,
                each.time[:19] + "Z",
                each.version,
                f"{each.snapshots[0].size / 2**20:.1f}Mi",
                ",".join(snapshot.node for snapshot in each.snapshots),
            ]
            for each in backups
        ]
        Table().print([["NAME", "TIME", "VERSION", "SIZE", "NODES"], *rows]) if rows else note(
            "It has no backups."
        )
    elif options.delete:
        await _request(options, "delete-backup", options.delete, f"The backup {options.delete} is deleted.")
    else:
        name = options.backup or time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        await _request(options, "backup", name, f"The backup {name} is taken.")


async def restore(options: LegacyOptions) -> None:
    """Put a cluster's etcd back as it was at a backup.

    The snapshot is verified, and every control-plane node must answer, before anything is stopped.
    """
    if not options.yes and not options.dry_run and sys.stdin.isatty():
        confirm(
            f"This stops {options.name}'s API for a while, and undoes every change since {options.backup}."
        )
    await _request(options, "restore", options.backup, f"{options.name} is restored, and healthy.")


async def renew(options: LegacyOptions) -> None:
    """Renew the control plane's certificates now. The hub does so by itself 30 days before they end."""
    await _request(options, "renew-certificates", "", f"The certificates of {options.name} are renewed.")


async def kubeconfig(options: LegacyOptions) -> None:
    """Print an administrator's kubeconfig for a cluster."""
    from muster.admin.clusters.kubeadm import admin_kubeconfig
    from muster.cli.connect import hub_client
    from muster.local.files import write_private

    async with hub_client(options) as hub:
        config = await admin_kubeconfig(hub, options.name, options.server or "")
    if not options.output:
        print(config.decode().rstrip())
    elif options.output.exists() and options.output.read_bytes() != config:
        raise MusterError(f"{options.output} exists, and may hold other clusters' keys; name a new file")
    else:
        write_private(options.output, config)


async def delete(options: LegacyOptions) -> None:
    """Wipe a cluster from its nodes, with all that runs on it, and remove it from the hub.

    The nodes stay enrolled, and backups stay on them.
    """
    from muster.admin.clusters import kubeadm
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client

    manner = "force" if options.force else "orphan" if options.orphan else "wipe"
    async with hub_client(options) as hub:
        cluster = await kubeadm.cluster_named(hub, options.name)
        if not (options.yes or options.dry_run or options.orphan) and sys.stdin.isatty():
            nodes = counted(len(cluster.status.built.members), "node")
            confirm(f"This wipes {cluster.name} and all its data from {nodes}.")
        started = await kubeadm.delete(hub, cluster, manner, dry_run=options.dry_run)
        if progress.is_waited_for(started, options):
            await progress.await_deletion(hub, started[0], options.timeout)
            say(f"{cluster.name} is " + ("forgotten, and runs on." if options.orphan else "deleted."))
            if options.force:
                note(f"On a node that was down or failed, clean up with `muster node reset {cluster.name}`.")
            if cluster.status.backups:
                note(f"Its backups stay on the control-plane nodes, under {cluster.spec.backup.directory}.")


async def _change(options: LegacyOptions, change: Callable[["KubeadmCluster"], dict[str, Any]]) -> None:
    from muster.admin.clusters import kubeadm
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        started = await kubeadm.edit(hub, options.name, change, dry_run=options.dry_run)
        if progress.is_waited_for(started, options):
            cluster = await progress.await_change(hub, started[0], options.timeout)
            nodes = counted(sum(member.phase == "Joined" for member in cluster.status.built.members), "node")
            every = f", backed up every {cluster.spec.backup.every}" if cluster.spec.backup.every else ""
            say(f"{cluster.name} runs Kubernetes {cluster.status.built.version} on {nodes}{every}.")


async def _request(options: LegacyOptions, type: "RequestType", subject: str, success: str) -> None:
    from muster.admin.clusters import kubeadm
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client

    if "/" in subject:
        raise UsageError(f"{subject!r} cannot be the name of a backup")
    async with hub_client(options) as hub:
        started = await kubeadm.ask(hub, options.name, type, subject, dry_run=options.dry_run)
        if progress.is_waited_for(started, options):
            await progress.await_request(hub, started[0], type, options.timeout)
            say(success)
