"""gateway."""

from pathlib import Path

from muster.cli.common_flags import HubOptions, ObservabilityOptions, repeated_option
from muster.cli.options import Commands, address, command, count, option, path, text
from muster.cli.service.preload import preload_aiohttp
from muster.errors import UsageError


def register(commands: Commands) -> None:
    command(
        commands,
        "gateway",
        gateway,
        "muster gateway --listen-address 10.0.0.5:8443 --url https://fleet.example.com",
    )


class GatewayOptions(HubOptions, ObservabilityOptions):
    listen_address: tuple[str, int] = option(
        "--listen-address",
        type=address,
        default="127.0.0.1:8443",
        metavar="HOST:PORT",
        help="where it listens (default: %(default)s)",
    )
    url: list[str] = repeated_option(
        "--url", "where users and agents reach it (default: where it listens)", type=text, metavar="URL"
    )
    peer_address: tuple[str, int] | None = option(
        "--peer-address",
        type=address,
        metavar="HOST:PORT",
        help="where other replicas reach this one (default: where it listens)",
    )
    audit_log: Path | None = option(
        "--audit-log", type=path, metavar="FILE", help="append the audit log there (default: standard output)"
    )
    user_streams: int = option(
        "--user-streams",
        type=count,
        default=256,
        metavar="N",
        help="the requests that one user may have open (default: 256)",
    )
    user_bandwidth: int = option(
        "--user-bandwidth",
        type=count,
        default=256,
        metavar="MIB",
        help="the MiB a second that one user may move (default: 256)",
    )


def gateway(options: GatewayOptions) -> None:
    """Run the gateway, through which kubectl and helm reach every cluster.

    It publishes its address on the hub, and the agents connect to it. Run as many replicas as you like.
    """
    preload_aiohttp()
    from muster.cli.connect import find_hub
    from muster.gateway.service import Gateway
    from muster.gateway.settings import GatewaySettings
    from muster.kube.kubeconfig import https_url
    from muster.runtime import logs
    from muster.runtime.process import run_service

    if not options.url and options.listen_address[0] in ("0.0.0.0", "::"):
        raise UsageError("on all addresses, it needs --url")
    settings = GatewaySettings(
        address=options.listen_address,
        urls=tuple(url.rstrip("/") for url in options.url) or (https_url(*options.listen_address),),
        peer_address=options.peer_address,
        audit_log=options.audit_log,
        user_streams=options.user_streams,
        user_bytes_per_second=options.user_bandwidth << 20,
    )
    logs.configure(options.log_level, options.log_format)
    run_service(lambda: Gateway(find_hub(options, in_cluster=True), settings), options.health_address)
