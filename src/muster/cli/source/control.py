"""source fetch, approve, pause and resume."""

from typing import TYPE_CHECKING

from muster.cli.options import Commands, command
from muster.cli.output import say
from muster.cli.source.flags import WaitingSourceOptions
from muster.errors import MusterError
from muster.text import counted

if TYPE_CHECKING:
    from muster.api.source import Source


def register(commands: Commands) -> None:
    for handler in fetch, approve, pause, resume:
        command(commands, handler.__name__, handler, f"muster source {handler.__name__} fleet")


async def fetch(options: WaitingSourceOptions) -> None:
    """Have the hub fetch and sync a source now, and wait until it has."""
    await _change(options)


async def approve(options: WaitingSourceOptions) -> None:
    """Confirm the deletion of the definitions that are gone from a source's folder. Data stays."""
    await _change(options, approves=True)


async def pause(options: WaitingSourceOptions) -> None:
    """Keep a source at what it has fetched, and stop its sync. Its releases go on with what they have."""
    await _change(options, paused=True)


async def resume(options: WaitingSourceOptions) -> None:
    """Resume a paused source."""
    await _change(options, paused=False)


async def _change(
    options: WaitingSourceOptions, *, paused: bool | None = None, approves: bool = False
) -> None:
    from msgspec.structs import replace

    from muster.admin.sources import lifecycle
    from muster.api.source import DELETION_APPROVED, SOURCES
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        source = await lifecycle.get(hub, SOURCES, options.name, options.release_namespace)
        token = source.status.sync.approval if source.status.sync else ""
        if approves and not token:
            raise MusterError(f"no deletion waits for approval; see `muster source describe {source.name}`")
        spec = None if paused is None else replace(source.spec, paused=paused)
        source = await lifecycle.fetch(
            hub, source, options.timeout, spec, {DELETION_APPROVED: token} if approves else {}
        )
    if paused:
        return say(f"The source {source.name} is paused.")
    report(source)


def report(source: "Source", done: str = "") -> None:
    from muster.admin.sources.lifecycle import problem_of
    from muster.api.reasons.source import DELETION_WAITING

    if problem := problem_of(source):
        raise MusterError(f"the source {source.name} {done}is not ready: {problem}")
    at = "is a chart repository" if source.status.type == "Helm" else f"is at {source.status.origin}"
    synced = f", and defines {counted(source.status.sync.objects, 'object')}" if source.status.sync else ""
    say(f"The source {source.name} {at}{synced}{'; it is paused' * source.spec.paused}.")
    for condition in source.status.conditions:
        if condition.reason == DELETION_WAITING:
            say(f"For now, {condition.message}.")
