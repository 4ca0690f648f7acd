"""export."""

from pathlib import Path

from muster.cli.options import Commands, command, option, path, text
from muster.cli.output import note, say
from muster.cli.release.flags import ReleaseNamespaceOptions
from muster.errors import MusterError
from muster.text import counted, listed


def register(commands: Commands) -> None:
    command(
        commands, "export", export, "muster export .\nmuster export . --source ops --encrypt-to age1example"
    )


class ExportOptions(ReleaseNamespaceOptions):
    folder: Path = option(metavar="FOLDER", type=path, help="the root of a checkout, or a new folder")
    source: str = option(
        "--source",
        type=text,
        default="fleet",
        metavar="NAME",
        help="the source that is to sync it (default: fleet)",
    )
    prefix: str = option("--path", type=text, default=".", metavar="PATH", help="a folder in it to write to")
    recipients: list[str] = option(
        "--encrypt-to",
        exclusive="secrets",
        type=text,
        action="append",
        default=[],
        metavar="RECIPIENT",
        help="encrypt Secrets and values with SOPS, to this age key; repeatable",
    )
    show_secrets: bool = option(
        "--show-secrets", exclusive="secrets", action="store_true", help="write them unencrypted"
    )


async def export(options: ExportOptions) -> None:
    """Write the running fleet as files for `source add --sync`. Syncing them changes nothing on any cluster.

    fleet/ gets the definitions of releases, placements, sets, add-ons, teams, sources and notifiers. apps/ gets the
    manifests, charts and values that were applied from files. A team exports its own releases.
    """
    from muster.admin.sources.export import DEFINITIONS, export_fleet
    from muster.api.meta import ObjectMeta
    from muster.api.source import Source, SourceSpec
    from muster.cli.connect import hub_client
    from muster.sources.tree import joined, write_files

    async with hub_client(options) as hub:
        source = Source(ObjectMeta(options.source, options.release_namespace), SourceSpec(""))
        result = await export_fleet(hub, source, joined(options.prefix))
    if not result.files:
        raise MusterError(f"there is nothing to export in {options.release_namespace}")
    if result.secret and not (options.recipients or options.show_secrets):
        raise MusterError(
            f"nothing was written, because Secrets or values would be in {listed(result.secret, 3)};"
            " pass --encrypt-to with an age recipient, or --show-secrets"
        )
    if taken := [name for name in result.files if (options.folder / name).exists()]:
        raise MusterError(f"nothing was written, because {options.folder} already has {listed(taken, 3)}")
    if options.recipients:
        await result.encrypt(options.recipients)
    write_files(result.files, options.folder)
    key = " --age-key FILE" if options.recipients and result.secret else ""
    say(
        f"Wrote {counted(result.definitions, 'definition')} to {options.folder}. Commit and push them, and then run"
        f" `muster source add {options.source} URL --sync {joined(options.prefix, DEFINITIONS)}{key}`."
    )
    if result.left_out:
        note(f"Left out, as they are another namespace's or source's: {listed(result.left_out)}.")
