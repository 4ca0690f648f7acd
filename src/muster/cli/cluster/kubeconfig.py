"""`muster cluster kubeconfig`."""

from pathlib import Path

from muster.cli.cluster.flags import ClusterOptions
from muster.cli.options import Commands, command, option, path, text
from muster.errors import MusterError


def register(verbs: Commands) -> None:
    command(verbs, "kubeconfig", kubeconfig, "muster cluster kubeconfig edge -o edge.kubeconfig")


class KubeconfigOptions(ClusterOptions):
    output: Path | None = option(
        "-o", "--output", type=path, metavar="FILE", help="a new file, which only you can read"
    )
    server: str | None = option(
        "--server", type=text, metavar="URL", help="the API server's address (default: a node that is Ready)"
    )


async def kubeconfig(options: KubeconfigOptions) -> None:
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
