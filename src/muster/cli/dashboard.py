"""dashboard: the fleet in a browser."""

import argparse
from collections.abc import Coroutine
from typing import Any

from muster.cli.options import Commands, LegacyOptions, add_hub, command, path, text
from muster.cli.output import note, say
from muster.errors import MusterError, UsageError


def register(commands: Commands) -> None:
    examples = """
        muster dashboard
        muster dashboard --context production --port 8080
        muster dashboard --detach
    """
    parser = command(commands, "dashboard", dashboard, examples)
    parser.add_argument("--port", type=_port, help="the port on 127.0.0.1 (default: any free one)")
    parser.add_argument(
        "-n",
        "--namespace",
        type=text,
        metavar="NS",
        help="show only this namespace's releases and placements",
    )
    parser.add_argument(
        "--address-file", type=path, metavar="FILE", help="write the address there, instead of printing it"
    )
    lasting = parser.add_mutually_exclusive_group()
    lasting.add_argument(
        "-d",
        "--detach",
        action="store_true",
        help="have the local fleet run it, print its address, and return",
    )
    lasting.add_argument("--stop", action="store_true", help="have the local fleet run it no more")
    add_hub(parser)


def dashboard(options: LegacyOptions) -> Coroutine[Any, Any, None] | None:
    """Show the fleet in a browser, with live updates.

    It listens on 127.0.0.1 and acts with your kubeconfig, so keep the address that it prints to yourself.
    """
    if options.detach or options.stop:
        _ask_fleet(options)
        return None
    return _serve(options)


async def _serve(options: LegacyOptions) -> None:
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
    async with hub_client(options) as hub:
        await race(Dashboard(hub, options.namespace or "").run(options.port or 0, announce), stop.wait())


def _ask_fleet(options: LegacyOptions) -> None:
    from muster.kube.kubeconfig import environment_paths
    from muster.local import dashboard
    from muster.local.folder import FleetFolder

    flag = "--detach" if options.detach else "--stop"
    for name in ("kubeconfig", "context", "port", "namespace", "address_file"):
        if getattr(options, name) is not None:
            raise UsageError(f"{flag} is for the local fleet, and cannot go with --{name.replace('_', '-')}")
    folder = FleetFolder(options.dir)
    if options.stop:
        dashboard.stop(folder)
        say("The fleet runs no dashboard now.")
        return
    # Every other command would mean that hub, and this one must not quietly show another.
    if not options.dir and environment_paths() not in ([], [folder.hub_kubeconfig]):
        raise UsageError("--detach is for the local fleet, and $KUBECONFIG names another hub; pass --dir")
    if folder.supervisor() is None:
        raise MusterError(f"no fleet is running in {folder.path}; run `muster up`, or leave out --detach")
    say(dashboard.start(folder))


def _port(value: str) -> int:
    if not (value.isdecimal() and len(value) <= 5 and int(value) <= 65535):
        raise argparse.ArgumentTypeError(f"{value!r} is not a port from 0 to 65535")
    return int(value)
