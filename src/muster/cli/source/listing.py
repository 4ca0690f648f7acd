"""source list and describe."""

from typing import TYPE_CHECKING

from muster.cli.options import Commands, command
from muster.cli.output import Table, note, say
from muster.cli.release.flags import ReleaseNamespaceOptions
from muster.cli.source.flags import SourceOptions

if TYPE_CHECKING:
    from muster.api.source import Source


def register(commands: Commands) -> None:
    command(commands, "list", list_sources, "muster source list")
    command(commands, "describe", describe, "muster source describe apps")


async def list_sources(options: ReleaseNamespaceOptions) -> None:
    """List the sources."""
    from muster.api.source import SOURCES
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        sources = await hub.list(SOURCES, options.release_namespace)
    if not sources:
        return note("There are no sources; add one with `muster source add`.")
    rows = [
        (
            x.name,
            x.status.type or "-",
            x.spec.url,
            x.status.origin.short_id if x.status.origin else "-",
            _state(x),
        )
        for x in sources
    ]
    Table().print([("NAME", "TYPE", "URL", "AT", "STATE"), *rows])


async def describe(options: SourceOptions) -> None:
    """Show what a source has fetched, and its releases."""
    from muster.admin.sources.lifecycle import get
    from muster.api.release import RELEASES
    from muster.api.source import SOURCES
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        source = await get(hub, SOURCES, options.name, options.release_namespace)
        releases = await hub.list(RELEASES, options.release_namespace)
    spec = source.spec
    Table().print(
        [
            ("Name:", source.name),
            ("State:", _state(source)),
            ("URL:", spec.url),
            ("Ref:", spec.ref or "the default"),
            ("At:", source.status.origin or "nothing yet"),
            ("Polled:", f"every {spec.interval}" + ", and on webhooks" * bool(spec.webhook_secret)),
            ("Signatures:", "required" if spec.trusted_keys else "not required"),
            ("Syncs:", spec.sync.path if spec.sync else "nothing"),
        ]
    )
    rows = [
        (x.name, ref.path or ".", x.status.phase or "", x.status.message)
        for x in releases
        if (ref := x.spec.source) and ref.name == source.name
    ]
    if rows:
        say("Releases:")
        Table("  ").print([("NAME", "PATH", "PHASE", "MESSAGE"), *rows])


def _state(source: "Source") -> str:
    from muster.admin.sources.lifecycle import problem_of

    if source.status.observed_generation != source.metadata.generation:
        return "not fetched yet"
    return "Paused" if source.spec.paused else problem_of(source) or "Ready"
