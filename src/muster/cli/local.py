"""up and down."""

import shlex
from typing import TYPE_CHECKING

from muster.cli.options import Commands, LegacyOptions, add_folder, command, count
from muster.cli.output import note, say

if TYPE_CHECKING:
    from muster.local.folder import FleetFolder


def register(commands: Commands) -> None:
    examples = """
        muster up --detach
        muster up --dir ./fleet --clusters 3
        muster up --detach --listen 0.0.0.0 --advertise hub.example.com
    """
    parser = command(commands, "up", up, examples)
    add_folder(parser)
    parser.add_argument(
        "--clusters", type=count, metavar="N", help="local clusters (default: 2); it only ever adds"
    )
    parser.add_argument(
        "-d", "--detach", action="store_true", help="return once all are Available, and keep running"
    )
    parser.add_argument(
        "--listen", metavar="IP", help="where the hub's API server listens (default: 127.0.0.1)"
    )
    parser.add_argument(
        "--advertise", metavar="HOST", help="the hub's name or address as other machines see it"
    )

    parser = command(commands, "down", down, "muster down\nmuster down --dir ./fleet --purge")
    add_folder(parser)
    parser.add_argument("--purge", action="store_true", help="also delete the fleet's data, for good")


def up(options: LegacyOptions) -> None:
    """Start or resume a hub and clusters on this machine.

    They are real etcd and Kubernetes API servers, fetched once; no root or Docker is needed.
    The clusters have no nodes, so pods stay Pending.
    """
    from muster.local import lifecycle
    from muster.local.folder import FleetFolder
    from muster.local.supervisor import supervise
    from muster.runtime import logs
    from muster.sources import programs as binaries

    folder = FleetFolder(options.dir)
    fleet = lifecycle.describe(folder, options.clusters, options.listen, options.advertise)
    if options.clusters is not None and options.clusters < len(fleet.clusters):
        note(f"The fleet keeps its {len(fleet.clusters)} clusters; `muster unjoin` removes one from the hub.")
    starting = None
    if folder.supervisor() is None:
        programs = binaries.programs_folder()
        note(f"Starting the fleet in {folder.path}")
        if options.detach:
            starting = lifecycle.start_detached(folder, programs)
        elif lock := folder.lock():
            logs.configure()
            with lock:
                return supervise(folder, programs, lambda: _summarize(folder, "Ctrl-C"))
    lifecycle.await_revision(folder, fleet.revision, starting)
    return _summarize(
        folder, "muster down" + (f" --dir {shlex.quote(str(folder.path))}" if options.dir else "")
    )


def down(options: LegacyOptions) -> None:
    """Stop the local fleet. Its data stays unless purged."""
    from muster.local import lifecycle
    from muster.local.folder import FleetFolder

    folder = FleetFolder(options.dir)
    was_running = lifecycle.stop(folder)
    if not folder.exists():
        say(f"There is no fleet in {folder.path}.")
    elif options.purge:
        folder.purge()
        say(f"The fleet in {folder.path} is deleted.")
    else:
        say(
            f"The fleet {'has stopped' if was_running else 'was not running'}. Its data stays in {folder.path}."
        )


def _summarize(folder: "FleetFolder", stop: str) -> None:
    from muster.cli.output import Table
    from muster.kube import kubeconfig

    say("The fleet is up.")
    fleet = folder.read()
    files = {name: folder.path / f"{name}.kubeconfig" for name in ("hub", *fleet.clusters)}
    Table("  ").print(
        [name, kubeconfig.load([file]).server, file, "" if name in ("hub", *fleet.agents) else "(unjoined)"]
        for name, file in files.items()
    )
    say("Local clusters have real APIs but no nodes, so their pods stay Pending.")
    say(f"Stop it with: {stop}")
