"""token."""

from pathlib import Path
from typing import Literal

from muster.cli.common_flags import (
    HubOptions,
)
from muster.cli.options import (
    Commands,
    command,
    option,
    path,
    seconds,
    text,
)
from muster.cli.output import note


def register(commands: Commands) -> None:
    examples = """
        muster token
        muster token --ttl 1h --server https://hub.example.com:6443 -o kubeconfig > bootstrap.kubeconfig
        muster token --driver token --server https://hub.example.com --ca balancer-ca.pem
    """
    command(commands, "token", token, examples)


class TokenOptions(HubOptions):
    ttl: float = option(
        "--ttl", type=seconds, default="24h", metavar="TIME", help="its lifetime (default: 24h)"
    )
    server: str | None = option(
        "--server", type=text, metavar="URL", help="the hub's address as the cluster sees it"
    )
    ca: Path | None = option(
        "--ca",
        exclusive="ca",
        type=path,
        metavar="FILE",
        help="the CA for that address (default: your kubeconfig's)",
    )
    system_ca: bool = option(
        "--system-ca",
        exclusive="ca",
        action="store_true",
        help="that address has a publicly trusted certificate",
    )
    driver: Literal["csr", "token"] | None = option(
        "--driver",
        choices=["csr", "token"],
        help="whether agents get certificates or tokens (default: what an agent has, and csr for a new one)",
    )
    no_check: bool = option("--no-check", action="store_true", help="do not try the token from this machine")
    output: str = option(
        "-o",
        "--output",
        choices=["token", "kubeconfig"],
        default="token",
        help="a token for `muster join`, or a bootstrap kubeconfig for `muster agent`",
    )


async def token(options: TokenOptions) -> None:
    """Print a token with which clusters can ask to join.

    It holds the hub's address and CA. It only lets a cluster ask: joining still needs `muster accept`.
    """
    from muster.admin.membership import tokens
    from muster.cli.connect import hub_client
    from muster.kube import kubeconfig
    from muster.local.folder import FleetFolder

    folder, server = FleetFolder(options.dir), options.server
    ca = tokens.read_ca(options.ca) if options.ca else b"" if options.system_ca else None
    async with hub_client(options) as hub:
        if (
            not server
            and folder.supervisor_pid()
            and kubeconfig.load([folder.hub_kubeconfig]).server == hub.server
        ):
            server = folder.read().advertised_url()
        config, expiry = await tokens.bootstrap_kubeconfig(
            hub, options.ttl, server or "", ca=ca, driver=options.driver
        )
        if not options.no_check:
            await tokens.check_usable(config, hub.transport.connection.proxy_url)
    print(config.decode().rstrip() if options.output == "kubeconfig" else tokens.pack(config))
    note(f"Valid until {expiry}.")
