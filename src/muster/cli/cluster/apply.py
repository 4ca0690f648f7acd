"""`muster cluster apply`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster.cli.cluster.flags import OperationOptions
from muster.cli.common_flags import HubOptions, yes_option
from muster.cli.node.flags import PackageOptions, SshOptions
from muster.cli.options import Commands, command, option, path, text
from muster.cli.output import confirm, note, say
from muster.errors import MusterError, UsageError
from muster.text import counted, listed

if TYPE_CHECKING:
    from muster.admin.clusters.file_plan import FilePlan
    from muster.admin.clusters.kubeadm import PlannedChange
    from muster.api.kubeadm import KubeadmCluster
    from muster.kube.client import Client


def register(verbs: Commands) -> None:
    examples = """
        muster cluster apply -f edge.yaml
        muster cluster apply -f edge.yaml --restore auto-20270105-060000
    """
    command(verbs, "apply", apply, examples)


class ApplyOptions(OperationOptions, PackageOptions, SshOptions, HubOptions):
    filename: Path = option(
        "-f", "--filename", type=path, required=True, metavar="FILE", help="the cluster and its hosts"
    )
    restore: str | None = option(
        "--restore",
        type=text,
        metavar="BACKUP",
        help="its control plane is lost: restore this onto the file's control-plane hosts",
    )
    replace: bool = option(
        "--replace", action="store_true", help="a host may take the name of a node whose machine is gone"
    )
    yes: bool = yes_option()


async def apply(options: ApplyOptions) -> None:
    """Build, scale or upgrade a cluster as a file describes it, starting from bare machines.

    It checks the hosts and prints its plan first. A node that the file no longer lists is removed only if you confirm.
    """
    from muster.admin.clusters import file_plan, kubeadm
    from muster.admin.clusters.cluster_file import read_cluster_file
    from muster.admin.nodes.agent_package import AgentPackages
    from muster.admin.nodes.enrolment import Enrolment
    from muster.cli.cluster import progress
    from muster.cli.connect import hub_client, server_for_nodes

    if options.restore and not options.wait:
        raise UsageError("--restore has several stages, and cannot go with --no-wait")
    file, ssh = read_cluster_file(options.filename), options.ssh_settings()
    network = kubeadm.read_cni_manifests(file.cni) if file.cni else b""
    async with hub_client(options) as hub:
        enrolment, server = (
            Enrolment(hub, AgentPackages(options.packages), say),
            server_for_nodes(options, hub),
        )
        plan = await file_plan.plan_file(
            hub,
            file,
            enrolment,
            ssh,
            server=server,
            restore=options.restore or "",
            may_replace=options.replace,
        )
        await _review(hub, file.name, plan, options)
        if options.dry_run:
            return note("This was a dry run: nothing is changed.")
        await enrolment.enrol(plan.candidates)
        if failed := [str(candidate) for candidate in plan.candidates if candidate.problem]:
            raise MusterError(
                f"the cluster is unchanged, since {listed(failed)} did not join; run this again"
            )
        await file_plan.copy_bundle(plan, say)
        change = await _submit(hub, file.name, plan, network, options)
        if progress.report_unless_waiting(change, options):
            cluster = await progress.await_change(hub, change.cluster, options.timeout)
            await progress.await_available(hub, file.name)
            await _await_releases(hub, file.name, options.timeout)
            nodes = counted(len(cluster.spec.control_plane) + len(cluster.spec.workers), "node")
            say(
                f"{file.name} runs Kubernetes {cluster.status.built.version} on {nodes}, and is Available on the hub."
            )
            if plan.removed:
                note(f"Still enrolled: {listed(plan.removed)}. See `muster node remove --uninstall`.")
    return None


async def _review(hub: "Client", name: str, plan: "FilePlan", options: ApplyOptions) -> None:
    """Prints the plan. What destroys something needs a confirmation, and on a terminal so does any other change."""
    from muster.admin.releases.label_forecast import forecast_labels
    from muster.api.cluster import CLUSTERS
    from muster.cli.cluster.restore import recovery_warning
    from muster.cli.release.label import print_forecast

    managed = await hub.find(CLUSTERS, name) if plan.is_built else None
    lines = list(plan.lines(managed.metadata.labels if managed else {}))
    say("\n  ".join([f"Plan for {name}:", *lines]) if lines else f"{name} is as the file describes it.")
    forecasts = await forecast_labels(hub, [managed], plan.label_changes) if managed else []
    for forecast in forecasts:
        print_forecast(forecast)
    warnings = [recovery_warning(name, options.restore)] if options.restore else []
    warnings += [f"This removes {listed(plan.removed)} from {name}."] if plan.removed else []
    if any(forecast.leaves for forecast in forecasts):
        warnings.append("A release that leaves the cluster deletes its objects there, except data.")
    if (warnings or (lines and plan.is_built and sys.stdin.isatty())) and not (
        options.yes or options.dry_run
    ):
        confirm(" ".join(warnings) or f"This changes {name}.")


async def _submit(
    hub: "Client", name: str, plan: "FilePlan", network: bytes, options: ApplyOptions
) -> "PlannedChange":
    import msgspec

    from muster.admin.cluster_selection import label_clusters
    from muster.admin.clusters import kubeadm
    from muster.api.cluster import CLUSTERS
    from muster.api.kubeadm import KUBEADM_CLUSTERS
    from muster.cli.cluster import progress
    from muster.kube.patch import difference

    if plan.current is None or not plan.is_built:
        return await kubeadm.create(hub, name, msgspec.to_builtins(plan.spec), network, dry_run=False)
    reviewed = plan.current.spec

    def patch(cluster: "KubeadmCluster") -> dict[str, Any]:
        if cluster.spec != reviewed:
            raise MusterError(f"{name} has been changed since the plan was made; run this again")
        return difference(cluster.spec, plan.spec)

    if options.restore:
        if packages := difference(reviewed.packages, plan.spec.packages):  # The new nodes have these.
            await hub.patch(KUBEADM_CLUSTERS, name, "", {"spec": {"packages": packages}})
        await progress.recover(hub, name, options.restore, plan.spec.control_plane, options)
        reviewed = msgspec.structs.replace(
            reviewed, control_plane=plan.spec.control_plane, packages=plan.spec.packages
        )
    change = await kubeadm.edit(hub, name, patch, dry_run=False)
    if plan.label_changes and (managed := await hub.find(CLUSTERS, name)):
        await label_clusters(hub, [managed], plan.label_changes)
    return change


async def _await_releases(hub: "Client", name: str, timeout: float) -> None:
    from muster.admin.releases.label_forecast import releases_for
    from muster.admin.releases.watch import await_on_cluster

    for release in await releases_for(hub, name):
        held = await await_on_cluster(hub, release, name, timeout)
        say(f"The release {release.name} " + (f"waits: {held}" if held else "is healthy."))
