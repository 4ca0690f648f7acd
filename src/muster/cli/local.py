"""The `up` and `down` commands."""

import shlex
from typing import TYPE_CHECKING

from muster.cli.common_flags import FolderOptions
from muster.cli.options import Commands, command, count, option
from muster.cli.output import Table, note, say
from muster.errors import MusterError

if TYPE_CHECKING:
    from muster.local.folder import FleetFolder


def register(commands: Commands) -> None:
    examples = """
        muster up --detach
        muster up --dir ./fleet --clusters 3
        muster up --detach --listen 0.0.0.0 --advertise hub.example.com
    """
    command(commands, "up", up, examples)
    command(commands, "down", down, "muster down\nmuster down --dir ./fleet --purge")


class UpOptions(FolderOptions):
    clusters: int | None = option(
        "--clusters",
        type=count,
        metavar="N",
        help="local clusters (default: 2); existing ones are never removed",
    )
    detach: bool = option(
        "-d", "--detach", action="store_true", help="return once all are Available, and keep running"
    )
    listen: str | None = option(
        "--listen", metavar="IP", help="where the hub's API server listens (default: 127.0.0.1)"
    )
    advertise: str | None = option(
        "--advertise", metavar="HOST", help="the hub's name or address as other machines see it"
    )


class DownOptions(FolderOptions):
    purge: bool = option("--purge", action="store_true", help="also delete the fleet's data permanently")


def up(options: UpOptions) -> None:
    """Start or resume a hub and clusters on this machine.

    They are real etcd and Kubernetes API servers, fetched once; no root or Docker is needed.
    The clusters have no nodes, so pods stay Pending.
    """
    from muster.local import lifecycle
    from muster.local.folder import FleetFolder
    from muster.local.supervisor import supervise
    from muster.runtime import logs
    from muster.sources.programs import programs_folder
    from muster.sources.tools import pinned

    folder = FleetFolder(options.dir)
    lifecycle.require_storage(folder)
    fleet = lifecycle.configure(folder, options.clusters, options.listen, options.advertise)
    if options.clusters is not None and options.clusters < len(fleet.clusters):
        note(f"The fleet keeps its {len(fleet.clusters)} clusters; `muster unjoin` removes one from the hub.")
    starting = None
    if folder.supervisor_pid() is None:
        programs = programs_folder()
        try:
            pinned("helm")
        except MusterError as error:  # Everything but charts works without it.
            note(f"Charts cannot be rendered yet: {error}")
        note(f"Starting the fleet in {folder.path}")
        if options.detach:
            starting = lifecycle.start_detached(folder, programs)
        elif lock := folder.lock():
            logs.configure()
            with lock:
                return supervise(folder, programs, lambda: _print_summary(folder, "Ctrl-C"))
    lifecycle.wait_for_revision(folder, fleet.revision, starting)
    return _print_summary(
        folder, "muster down" + (f" --dir {shlex.quote(str(folder.path))}" if options.dir else "")
    )


def down(options: DownOptions) -> None:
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


def _print_summary(folder: "FleetFolder", stop_hint: str) -> None:
    from muster.kube import kubeconfig

    say("The fleet is up.")
    fleet = folder.read()
    files = {name: folder.path / f"{name}.kubeconfig" for name in ("hub", *fleet.clusters)}
    Table("  ").print(
        [name, kubeconfig.load([file]).server, file, "" if name in ("hub", *fleet.agents) else "(unjoined)"]
        for name, file in files.items()
    )
    say("Local clusters have real APIs but no nodes, so their pods stay Pending.")
    say(f"Stop it with: {stop_hint}")
