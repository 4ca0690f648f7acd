"""hub."""

from pathlib import Path

from muster.cli.common_flags import (
    HubOptions,
    ReplicaOptions,
    repeated_option,
)
from muster.cli.options import (
    Commands,
    address,
    command,
    count,
    names,
    nats_addresses,
    option,
    pair,
    path,
    seconds,
    text,
)
from muster.cli.service.preload import preload_aiohttp
from muster.errors import UsageError


def register(commands: Commands) -> None:
    examples = """
        muster hub --kubeconfig hub.kubeconfig
        muster hub --controllers registration --health-address 127.0.0.1:8081
    """
    command(commands, "hub", hub, examples)


class HubServiceOptions(HubOptions, ReplicaOptions):
    controllers: list[str] = option(
        "--controllers", type=names, default=[], metavar="A,B", help="run only these controller groups"
    )
    skip_controllers: list[str] = option(
        "--skip-controllers", type=names, default=[], metavar="A,B", help="do not run these groups"
    )
    auto_approve_user: list[str] = repeated_option(
        "--auto-approve-user",
        "accept new clusters whose join request is from this user",
        type=text,
        metavar="USER",
    )
    label: list[tuple[str, str]] = repeated_option(
        "--label", "a label for each cluster's namespace and RBAC", type=pair, metavar="KEY=VALUE"
    )
    missed_heartbeats: int = option(
        "--missed-heartbeats",
        type=count,
        default=5,
        metavar="N",
        help="lease periods without a heartbeat before a cluster is Unknown (default: 5)",
    )
    addon_grace_period: float = option(
        "--addon-grace-period",
        type=seconds,
        default="10s",
        metavar="TIME",
        help="how long a cluster must be deselected before its add-on is uninstalled (default: %(default)s)",
    )
    cluster_profiles: bool = option(
        "--cluster-profiles",
        action="store_true",
        help="keep a ClusterProfile wherever a cluster's set is bound",
    )
    nats: list[str] = option(
        "--nats",
        type=nats_addresses,
        action="extend",
        default=[],
        metavar="URL",
        help="the NATS servers, for nodes (default: those given to `muster node nats-setup`)",
    )
    webhook_url: str | None = option(
        "--webhook-url",
        exclusive="webhook",
        type=text,
        metavar="URL",
        help="the API server reaches the add-on conversion webhook at this https URL",
    )
    webhook_service: str | None = option(
        "--webhook-service",
        exclusive="webhook",
        type=text,
        metavar="NS/NAME",
        help="the API server reaches the webhook at port 9443 of this Service",
    )
    webhook_certificates: Path | None = option(
        "--webhook-certificates",
        exclusive="webhook",
        type=path,
        metavar="FOLDER",
        help="serve the webhook with the tls.crt and tls.key there, and leave the CRDs to an operator",
    )
    webhook_address: tuple[str, int] | None = option(
        "--webhook-address",
        type=address,
        metavar="HOST:PORT",
        help="where the webhook listens, with any of those three options",
    )
    receiver_address: tuple[str, int] | None = option(
        "--receiver-address", type=address, metavar="HOST:PORT", help="take webhooks for sources there"
    )
    backup_include: list[Path] = repeated_option(
        "--backup-include",
        "a file or folder to add to scheduled backups, such as the API server's keys",
        type=path,
        metavar="PATH",
    )


def hub(options: HubServiceOptions) -> None:
    """Run the hub's controllers."""
    preload_aiohttp()
    from muster.api.meta import LabelSelector
    from muster.cli.connect import find_hub
    from muster.hub.service import Hub
    from muster.hub.settings import HubSettings
    from muster.kube.selectors import SelectorError, matcher
    from muster.runtime import logs
    from muster.runtime.process import run_service

    if options.missed_heartbeats < 2:
        raise UsageError(
            "--missed-heartbeats must be at least 2, since a heartbeat may come a quarter period late"
        )
    try:
        matcher(LabelSelector(dict(options.label)))
    except SelectorError as error:
        raise UsageError(f"--label: {error}") from None
    settings = HubSettings(
        controllers=tuple(options.controllers),
        skipped=tuple(options.skip_controllers),
        leader_election=options.leader_election,
        auto_approve_users=tuple(options.auto_approve_user),
        labels=dict(options.label),
        missed_heartbeats=options.missed_heartbeats,
        addon_grace_seconds=options.addon_grace_period,
        cluster_profiles=options.cluster_profiles,
        nats=tuple(options.nats),
        webhook_url=options.webhook_url or "",
        webhook_service=options.webhook_service or "",
        webhook_address=options.webhook_address,
        receiver_address=options.receiver_address,
        backup_include=tuple(options.backup_include),
        webhook_certificates=options.webhook_certificates,
    )
    logs.configure(options.log_level, options.log_format)
    run_service(lambda: Hub(find_hub(options, in_cluster=True), settings), options.health_address)
