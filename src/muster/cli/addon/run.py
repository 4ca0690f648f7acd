"""addon run."""

import os
from pathlib import Path

from muster.cli.common_flags import ObservabilityOptions, ServerOptions, kubeconfig_option
from muster.cli.options import Commands, command, option, path, text
from muster.errors import UsageError


def register(commands: Commands) -> None:
    examples = "muster addon run resource-usage --cluster-name east --hub-kubeconfig credential/kubeconfig"
    command(commands, "run", run, examples)


class RunOptions(ServerOptions, ObservabilityOptions):
    name: str = option(choices=["resource-usage"], help="the add-on")
    cluster_name: str | None = option(
        "--cluster-name", type=text, metavar="NAME", help="(default: $CLUSTER_NAME)"
    )
    hub_kubeconfig: Path | None = option(
        "--hub-kubeconfig", type=path, metavar="FILE", help="its hub credential (default: $HUB_KUBECONFIG)"
    )
    kubeconfig: Path | None = kubeconfig_option(
        "the managed cluster (default: $KUBECONFIG, else the pod's account)"
    )


def run(options: RunOptions) -> None:
    """Run an add-on that ships with Muster.

    resource-usage publishes the cluster's free CPU and memory to the hub, for placements to rank it by.
    """
    from muster.addons.service import ResourceUsageAddOn
    from muster.api.cluster import check_cluster_name
    from muster.cli.connect import find_server
    from muster.kube import kubeconfig
    from muster.runtime import logs
    from muster.runtime.process import run_service

    name = options.cluster_name or os.environ.get("CLUSTER_NAME")
    credential = options.hub_kubeconfig or os.environ.get("HUB_KUBECONFIG")
    if not name or not credential:
        raise UsageError("give --cluster-name and --hub-kubeconfig, or set CLUSTER_NAME and HUB_KUBECONFIG")
    check_cluster_name(name)
    hub = kubeconfig.load([path(str(credential))])
    logs.configure(options.log_level, options.log_format)
    run_service(
        lambda: ResourceUsageAddOn(find_server(options, in_cluster=True), hub, name), options.health_address
    )
