"""token."""

from muster.cli.common_flags import (
    HubOptions,
)
from muster.cli.options import (
    Commands,
    command,
    option,
    seconds,
    text,
)
from muster.cli.output import note


def register(commands: Commands) -> None:
    examples = """
        muster token
        muster token --ttl 1h --server https://hub.example.com:6443 -o kubeconfig > bootstrap.kubeconfig
    """
    command(commands, "token", token, examples)


class TokenOptions(HubOptions):
    ttl: float = option(
        "--ttl", type=seconds, default="24h", metavar="TIME", help="its lifetime (default: 24h)"
    )
    server: str | None = option(
        "--server", type=text, metavar="URL", help="the hub's address as the cluster sees it"
    )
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
    async with hub_client(options) as hub:
        if (
            not server
            and folder.supervisor_pid()
            and kubeconfig.load([folder.hub_kubeconfig]).server == hub.server
        ):
            server = folder.read().advertised_url()
        config, expiry = await tokens.bootstrap_kubeconfig(hub, options.ttl, server or "")
    print(config.decode().rstrip() if options.output == "kubeconfig" else tokens.pack(config))
    note(f"Valid until {expiry}.")
