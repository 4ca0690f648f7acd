"""backup and restore."""

from collections import Counter

from muster.cli.options import Commands, LegacyOptions, add_hub, command, path
from muster.cli.output import Table, note, say
from muster.errors import MusterError, UsageError
from muster.text import counted

MAX_LISTED = 20


def register(commands: Commands) -> None:
    parser = command(
        commands, "backup", backup, "muster backup hub.backup\nmuster backup nightly.backup --force"
    )
    parser.add_argument("file", metavar="FILE", type=path, help="where to write it")
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")
    add_hub(parser)

    examples = """
        muster restore hub.backup --kubeconfig new-hub.kubeconfig
        muster restore hub.backup --merge --dry-run
    """
    parser = command(commands, "restore", restore, examples)
    parser.add_argument("file", metavar="FILE", type=path, help="from `muster backup`")
    parser.add_argument("--merge", action="store_true", help="on a hub that is in use, add what it lacks")
    parser.add_argument(
        "--allow-partial", action="store_true", help="let the hub resume even if some objects were refused"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check the file and the server, and change nothing"
    )
    add_hub(parser)


async def backup(options: LegacyOptions) -> None:
    """Save a hub's clusters, works, releases, add-ons and nodes to a file.

    The hub keeps running. The file holds Secrets in the clear, and only you can read it.
    """
    from muster.admin.backup import collect
    from muster.cli.connect import hub_client

    if options.file.exists() and not options.file.is_file():
        raise UsageError(f"{options.file} is not a regular file; name the file to write")
    if options.file.exists() and not options.force:
        raise UsageError(f"{options.file} exists; choose another name, or replace it with --force")
    async with hub_client(options) as hub:
        counts = await collect.backup(hub, options.file.resolve())
    _show(counts)
    say(f"Saved {counted(counts.total(), 'object')} of {hub.server} to {options.file}. It holds Secrets.")


async def restore(options: LegacyOptions) -> None:
    """Rebuild a hub from a backup. No workload is recreated.

    It makes the server a hub if it is none, and pauses `muster hub` until everything is back.
    If it is interrupted, the hub stays paused; run it again.
    """
    from muster.admin.backup import adapt, archive
    from muster.admin.backup import restore as restoring
    from muster.admin.backup.collect import authority_of
    from muster.cli.connect import find_hub
    from muster.kube.client import Client

    header, objects = archive.read(options.file)
    async with Client(find_hub(options)) as hub:
        note(f"The backup is of {header.server}, made at {header.created}")
        if options.dry_run:
            await restoring.check(hub, header, options.merge)
            _show(Counter(each.resource.kind for each in adapt.without_leaving(objects)))
            which = "Those that are missing" if options.merge else "These"
            say(f"{which} would be restored to {hub.server}. Nothing was changed.")
        else:
            outcome = await restoring.restore(
                hub, header, objects, merge=options.merge, partial=options.allow_partial, progress=note
            )
            _show(outcome.restored)
            _list(outcome.notes)
            _list([f"Refused: {each}" for each in outcome.refused])
            if outcome.refused and not options.allow_partial:
                raise MusterError(
                    f"{counted(len(outcome.refused), 'object')} could not be restored, so the hub stays paused.\n"
                    "Remove the cause and run this again, or go on without them with --allow-partial."
                )
            kept = f"; {outcome.kept} were there already" if outcome.kept else ""
            say(f"Restored {counted(outcome.restored.total(), 'object')} to {hub.server}{kept}.")
            say("A running `muster hub` carries on now; otherwise start one.")
        if (header.server, header.authority) == (hub.server, authority_of(hub.transport.connection)):
            say("The address and CA are the same as before, so agents reconnect by themselves.")
        else:
            say(
                "The address or CA differs from the backup's. If it does for agents too, give each a new "
                "bootstrap kubeconfig from `muster token -o kubeconfig`, then run `muster accept`."
            )


def _show(counts: Counter[str]) -> None:
    Table("  ").print(sorted(counts.items()))


def _list(lines: list[str]) -> None:
    for line in lines[:MAX_LISTED]:
        note(line)
    if len(lines) > MAX_LISTED:
        note(f"... and {len(lines) - MAX_LISTED} more")
