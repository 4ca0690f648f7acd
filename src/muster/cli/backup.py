"""The `backup` and `restore` commands."""

from collections import Counter
from pathlib import Path

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, option, path, text
from muster.cli.output import Table, note, say
from muster.errors import MusterError, UsageError
from muster.text import counted

MAX_LISTED = 20


def register(commands: Commands) -> None:
    command(
        commands,
        "backup",
        backup,
        "muster backup hub.backup\nmuster backup nightly.backup --force\nmuster backup before-upgrade --store offsite",
    )
    examples = """
        muster restore hub.backup --kubeconfig new-hub.kubeconfig
        muster restore hub.backup --merge --dry-run
    """
    command(commands, "restore", restore, examples)


class BackupOptions(HubOptions):
    file: Path = option(
        metavar="FILE", type=path, help="the file to write, or with --store the backup's name"
    )
    store: str | None = option(
        "--store", exclusive="target", type=text, metavar="NAME", help="put it in this store, encrypted"
    )
    force: bool = option(
        "--force", exclusive="target", action="store_true", help="replace the file if it exists"
    )


class RestoreOptions(HubOptions):
    file: Path = option(metavar="FILE", type=path, help="a file from `muster backup`")
    merge: bool = option(
        "--merge", action="store_true", help="on a hub that is in use, add only the missing objects"
    )
    allow_partial: bool = option(
        "--allow-partial", action="store_true", help="let the hub resume even if some objects were refused"
    )
    dry_run: bool = option(
        "--dry-run", action="store_true", help="check the file and the server, and change nothing"
    )


async def backup(options: BackupOptions) -> None:
    """Save a hub's clusters, works, releases, add-ons and nodes to a file.

    The hub keeps running. The file holds unencrypted Secrets, and only you can read it.
    """
    from muster.backups import collect
    from muster.cli.connect import hub_client

    if options.store:
        return await _back_up_to_store(options, options.store)
    if options.file.exists() and not options.file.is_file():
        raise UsageError(f"{options.file} is not a regular file; name the file to write")
    if options.file.exists() and not options.force:
        raise UsageError(f"{options.file} exists; choose another name, or replace it with --force")
    async with hub_client(options) as hub:
        counts = await collect.backup(hub, options.file.resolve())
    _print_counts(counts)
    return say(
        f"Saved {counted(counts.total(), 'object')} of {hub.server} to {options.file}. It holds Secrets."
    )


async def _back_up_to_store(options: BackupOptions, name: str) -> None:
    from muster.admin.backup.stores import get_store
    from muster.api.cluster import check_label_name
    from muster.backups.hub_backup import store_hub
    from muster.backups.lookup import open_store
    from muster.cli.connect import hub_client, local_fleet

    check_label_name(str(options.file), "backup")
    async with hub_client(options) as hub:
        store, folder = await get_store(hub, name), local_fleet(options)
        include = folder.identity if folder else ()
        stored = await store_hub(
            hub, store, await open_store(hub, name), str(options.file), include, scheduled=False
        )
    say(f"Saved {hub.server} to {store.spec.url} as {stored}, and read it back.")


async def restore(options: RestoreOptions) -> None:
    """Rebuild a hub from a backup. No workload is recreated.

    It initializes the server as a hub if needed, and pauses `muster hub` until everything is restored.
    If it is interrupted, the hub stays paused; run it again.
    """
    from muster.admin.backup import ordering
    from muster.admin.backup import restore as restoring
    from muster.admin.doctor.leftovers import RESOLVE_HOLDS
    from muster.api.work import WORKS
    from muster.backups import archive
    from muster.backups.collect import ca_digest
    from muster.cli.connect import find_hub
    from muster.kube.client import Client

    header, objects = archive.read(options.file)
    async with Client(find_hub(options)) as hub:
        note(f"The backup is of {header.server}, made at {header.created}")
        if options.dry_run:
            await restoring.check_target(hub, header, options.merge)
            _print_counts(Counter(saved.resource.kind for saved in ordering.without_terminating(objects)))
            which = "Those that are missing" if options.merge else "These"
            say(f"{which} would be restored to {hub.server}. Nothing was changed.")
        else:
            result = await restoring.restore(
                hub, header, objects, merge=options.merge, partial=options.allow_partial, progress=note
            )
            _print_counts(result.restored)
            _print_notes(result.notes)
            _print_notes([f"Refused: {refusal}" for refusal in result.refused])
            if result.refused and not options.allow_partial:
                raise MusterError(
                    f"{counted(len(result.refused), 'object')} could not be restored, so the hub stays paused.\n"
                    "Remove the cause and run this again, or continue without them with --allow-partial."
                )
            kept = f"; {result.kept} already existed" if result.kept else ""
            say(f"Restored {counted(result.restored.total(), 'object')} to {hub.server}{kept}.")
            say("A running `muster hub` resumes now; otherwise start one.")
            if result.restored[WORKS.kind]:
                say(
                    "No cluster goes back: an agent holds each work that has changed since the backup. "
                    f"Once the agents have reconnected, `muster doctor` names those. {RESOLVE_HOLDS}"
                )
        if (header.server, header.authority) == (hub.server, ca_digest(hub.transport.connection)):
            say("The address and CA are the same as before, so agents reconnect by themselves.")
        else:
            say(
                "The address or CA differs from the backup's. If it does for agents too, give each a new "
                "bootstrap kubeconfig from `muster token -o kubeconfig`, then run `muster accept`."
            )


def _print_counts(counts: Counter[str]) -> None:
    Table("  ").print(sorted(counts.items()))


def _print_notes(lines: list[str]) -> None:
    for line in lines[:MAX_LISTED]:
        note(line)
    if len(lines) > MAX_LISTED:
        note(f"... and {len(lines) - MAX_LISTED} more")
