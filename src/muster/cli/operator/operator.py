"""operator."""

import os
from pathlib import Path

from muster.cli.common_flags import (
    ReplicaOptions,
    ServerOptions,
    kubeconfig_option,
)
from muster.cli.image_flags import (
    image_option,
)
from muster.cli.options import (
    Commands,
    command,
    count,
    option,
    text,
)
from muster.cli.service.command_check import check_command


def register(commands: Commands) -> None:
    examples = """
        muster operator cluster-manager --kubeconfig hub.kubeconfig
        muster operator klusterlet --image registry.example.com/muster:1.0
    """
    command(commands, "operator", operator, examples)


class OperatorOptions(ServerOptions, ReplicaOptions):
    side: str = option(choices=["cluster-manager", "klusterlet"], help="the operator to run")
    kubeconfig: Path | None = kubeconfig_option("its cluster (default: $KUBECONFIG, else the pod's account)")
    image: str | None = image_option(
        "the image for objects that name none, or OCM's (default: $MUSTER_IMAGE)"
    )
    namespace: str | None = option(
        "--namespace",
        metavar="NS",
        type=text,
        help="the namespace of its Lease and the pull secret (default: $POD_NAMESPACE, else open-cluster-management)",
    )
    deployment_replicas: int | None = option(
        "--deployment-replicas",
        type=count,
        metavar="N",
        help="the replicas of each hub or agent (default: 3 with several control-plane nodes, else 1)",
    )
    control_plane_label: str | None = option(
        "--control-plane-label", type=text, metavar="KEY", help="the label of control-plane nodes"
    )
    enable_sync_labels: bool = option(
        "--enable-sync-labels",
        action="store_true",
        help="copy an object's labels to the objects created for it",
    )
    disable_addon_namespace: bool = option(
        "--disable-addon-namespace", action="store_true", help="do not create the add-ons' namespace"
    )


def operator(options: OperatorOptions) -> None:
    """Run an operator, which installs a hub from a ClusterManager or an agent from a Klusterlet."""
    from muster.api.cluster import HUB_NAMESPACE
    from muster.cli.connect import find_server
    from muster.install.operators import AGENT, HUB, IMAGE_VARIABLE, NAMESPACE_VARIABLE
    from muster.install.pods import LOCAL_IMAGE
    from muster.operator.service import Operator
    from muster.operator.settings import CONTROL_PLANE_LABELS, OperatorSettings
    from muster.runtime import logs
    from muster.runtime.process import run_service

    label = options.control_plane_label
    settings = OperatorSettings(
        image=options.image or os.environ.get(IMAGE_VARIABLE) or LOCAL_IMAGE,
        namespace=options.namespace or os.environ.get(NAMESPACE_VARIABLE) or HUB_NAMESPACE,
        leader_election=options.leader_election,
        replicas=options.deployment_replicas,
        control_plane_labels=(label.removesuffix("="),) if label else CONTROL_PLANE_LABELS,
        sync_labels=options.enable_sync_labels,
        addon_namespace=not options.disable_addon_namespace,
        check_command=check_command,
    )
    side = HUB if options.side == HUB.name else AGENT
    logs.configure(options.log_level, options.log_format)
    run_service(
        lambda: Operator(find_server(options, in_cluster=True), side, settings), options.health_address
    )
