"""kubeconfig and kubectl."""

import os
import shutil
import sys

from muster.cli.access.flags import AccessOptions
from muster.cli.options import Commands, command, option
from muster.errors import UsageError


def register(commands: Commands) -> None:
    command(commands, "kubeconfig", kubeconfig, "muster kubeconfig edge1 > edge1.kubeconfig")
    examples = """
        muster kubectl edge1 -- get pods -A
        muster kubectl edge1 -- exec -it web-0 -- sh
    """
    command(commands, "kubectl", kubectl, examples).takes_command = True


class KubeconfigOptions(AccessOptions):
    cluster: str = option(metavar="CLUSTER", help="the cluster's name on the hub")


async def kubeconfig(options: KubeconfigOptions) -> None:
    """Print a kubeconfig with which kubectl and helm reach a cluster through the gateway.

    It holds your own credential for the hub, so keep it to yourself.
    """
    sys.stdout.write((await _kubeconfig(options)).decode())


class KubectlOptions(KubeconfigOptions):
    command: list[str] = option(metavar="ARGS", nargs="+", help="kubectl's arguments, after --")


def kubectl(options: KubectlOptions) -> None:
    """Run kubectl on a cluster, through the gateway. It exits as kubectl does."""
    import asyncio
    import signal
    import subprocess
    import tempfile

    from muster.sources.programs import programs_folder

    own = options.command[: options.command.index("--")] if "--" in options.command else options.command
    if other := next(
        (word for word in own if word.partition("=")[0] in ("--kubeconfig", "--server", "-s")), None
    ):
        raise UsageError(f"{other.partition('=')[0]} would send kubectl elsewhere than {options.cluster}")
    config = asyncio.run(_kubeconfig(options))
    program = shutil.which("kubectl") or str(programs_folder() / "kubectl")
    with tempfile.NamedTemporaryFile(prefix="muster-", suffix=".kubeconfig", buffering=0) as file:
        file.write(config)
        with subprocess.Popen(
            [program, *options.command], env=os.environ | {"KUBECONFIG": file.name}
        ) as process:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda number, _: process.send_signal(number))
    sys.exit(process.returncode if process.returncode >= 0 else 128 - process.returncode)


async def _kubeconfig(options: KubeconfigOptions) -> bytes:
    from muster.admin.access.gateway import cluster_access
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub, cluster_access(hub) as access:
        # kubectl would retry, and then print the cause among lines of its own.
        await access.client(options.cluster).request("GET", "/version")
        return access.kubeconfig(options.cluster)
