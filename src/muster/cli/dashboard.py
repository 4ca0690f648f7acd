"""dashboard: serves the web dashboard."""

import argparse
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, option, path, text
from muster.cli.output import note, say
from muster.cli.shared_dashboard import SharingOptions, serve_shared
from muster.errors import MusterError, UsageError


def register(commands: Commands) -> None:
    examples = """
        muster dashboard
        muster dashboard --context production --port 8080
        muster dashboard --detach
        muster dashboard --url https://fleet.example.com --listen-address 10.0.0.5:8443 --login-folder login
    """
    command(commands, "dashboard", dashboard, examples)


def _port(value: str) -> int:
    if not (value.isdecimal() and len(value) <= 5 and int(value) <= 65535):
        raise argparse.ArgumentTypeError(f"{value!r} is not a port from 0 to 65535")
    return int(value)


class DashboardOptions(SharingOptions, HubOptions):
    port: int | None = option("--port", type=_port, help="the port on 127.0.0.1 (default: any free one)")
    namespace: str | None = option(
        "-n",
        "--namespace",
        type=text,
        metavar="NS",
        help="show only this namespace's releases and placements",
    )
    address_file: Path | None = option(
        "--address-file", type=path, metavar="FILE", help="write the address there, instead of printing it"
    )
    detach: bool = option(
        "-d",
        "--detach",
        exclusive="background",
        action="store_true",
        help="run it in the background with the local fleet, and print its address",
    )
    stop: bool = option(
        "--stop", exclusive="background", action="store_true", help="stop the one that --detach started"
    )


def dashboard(options: DashboardOptions) -> Coroutine[Any, Any, None] | None:
    """Show the fleet in a browser, with live updates.

    It listens on 127.0.0.1 and acts with your kubeconfig, so keep the address that it prints to yourself.
    With --url, it serves everyone who logs in, and acts as each of them.
    """
    if options.url or options.login_folder or options.listen_address:
        if options.detach or options.stop or options.port or options.namespace or options.address_file:
            raise UsageError(
                "a shared dashboard takes none of --detach, --stop, --port, --namespace and --address-file"
            )
        serve_shared(options, options)
        return None
    if options.detach or options.stop:
        _detach_or_stop(options)
        return None
    return _serve(options)


async def _serve(options: DashboardOptions) -> None:
    import asyncio
    import signal

    from muster.api.cluster import check_label_name
    from muster.cli.connect import hub_client
    from muster.dashboard.server import Dashboard
    from muster.local.files import write_private
    from muster.runtime import logs
    from muster.runtime.tasks import race

    def announce(address: str) -> None:
        if options.address_file:
            write_private(options.address_file, f"{address}\n".encode())
        else:
            say(address)
        note("The dashboard is running. Stop it with Ctrl-C.")

    if options.namespace:
        check_label_name(options.namespace, "namespace")
    logs.configure("error")  # The page itself says what cannot be read.
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with hub_client(options, options.namespace) as hub:
        await race(Dashboard(hub, options.namespace or "").run(options.port or 0, announce), stop.wait())


def _detach_or_stop(options: DashboardOptions) -> None:
    from muster.kube.kubeconfig import environment_paths
    from muster.local import dashboard as detached
    from muster.local.folder import FleetFolder

    flag = "--detach" if options.detach else "--stop"
    foreground_only = {
        "--kubeconfig": options.kubeconfig,
        "--context": options.context,
        "--port": options.port,
        "--namespace": options.namespace,
        "--address-file": options.address_file,
    }
    for other, value in foreground_only.items():
        if value is not None:
            raise UsageError(f"{flag} is for the local fleet, and cannot go with {other}")
    folder = FleetFolder(options.dir)
    if options.stop:
        detached.stop(folder)
        say("The local fleet's dashboard is stopped.")
        return
    # Every other command would use the hub in $KUBECONFIG, so this one must not silently show another.
    if not options.dir and environment_paths() not in ([], [folder.hub_kubeconfig]):
        raise UsageError("--detach is for the local fleet, and $KUBECONFIG names another hub; pass --dir")
    if folder.supervisor_pid() is None:
        raise MusterError(f"no fleet is running in {folder.path}; run `muster up`, or leave out --detach")
    say(detached.start(folder))
