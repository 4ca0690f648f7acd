"""diff."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster.cli.options import Commands, command, option, path
from muster.cli.release.flags import RequestOptions, no_hooks_option
from muster.errors import MusterError, UsageError

if TYPE_CHECKING:
    from muster.api.source import Source
    from muster.cli.release.request import LocalInputs
    from muster.kube.client import Client


def register(commands: Commands) -> None:
    examples = """
        muster diff shop -f shop.yaml
        muster diff shop --chart ./chart -l env=prod
        muster diff --source fleet --checkout . -o markdown
    """
    command(commands, "diff", diff, examples)


class DiffOptions(RequestOptions):
    name: str = option(
        metavar="NAME", nargs="?", default="", help="the release's name; without it, a whole checkout"
    )
    checkout: Path | None = option(
        "--checkout", type=path, metavar="FOLDER", help="a checkout of a source (default: the current folder)"
    )
    output: str = option(
        "-o", "--output", choices=["text", "markdown"], default="text", help="(default: text)"
    )
    show_secrets: bool = option(
        "--show-secrets", action="store_true", help="do not mask the values of Secrets"
    )
    replace: bool = option("--replace", action="store_true", help="show what `apply --replace` would do")
    no_hooks: bool = no_hooks_option()
    exit_code: bool = option("--exit-code", action="store_true", help="exit with 1 if anything would change")


def diff(options: DiffOptions) -> Coroutine[Any, Any, None]:
    """Show what apply would change, or pushing a checkout, and on which clusters.

    Each cluster's agent compares its live objects with a server-side dry run, which changes nothing.
    Clusters with equal changes are grouped, and data and deletions come first. A cluster that cannot answer
    is named, and compared with what the hub has sent it.

    Without a name, it covers every release and definition that comes from the checkout's source.
    """
    from muster.cli.release.request import read_inputs

    if options.name and options.checkout:
        raise UsageError("--checkout covers all releases, so it cannot go with a name")
    if options.name:
        return _diff(options, read_inputs(options))
    if (
        options.has_local_content
        or options.gives_values
        or options.source_path
        or options.selector
        or options.clusters
    ):
        raise UsageError("name the release")
    return _diff_checkout(options)


async def _diff(options: DiffOptions, inputs: "LocalInputs") -> None:
    from muster.admin.cluster_selection import select_ready
    from muster.admin.releases.diff import diff_release
    from muster.admin.releases.record import resolve_targets
    from muster.admin.sources.built_release import built_spec
    from muster.admin.sources.preview import build_locally, with_content
    from muster.api.meta import ObjectMeta
    from muster.api.release import Release
    from muster.cli.connect import hub_client
    from muster.cli.release.built_request import build_built_request
    from muster.cli.release.diff_output import DiffPrinter
    from muster.cli.release.request import build_request

    given: dict[str, Any] = {
        "rollout": {"stages": []},
        "replace": options.replace,
        "no_hooks": options.no_hooks,
    }
    async with hub_client(options) as hub:
        if options.has_local_content:
            request = await build_request(hub, options, inputs, **given)
        else:
            built = await build_built_request(hub, options, inputs, **given)
            spec = built_spec(built, built.based_on, await resolve_targets(hub, built))
            release = Release(ObjectMeta(built.name, built.namespace), spec)
            request = with_content(built, await build_locally(hub, release, built.settings))
        await select_ready(hub, options.clusters, options.selector or "")  # Raises where apply would.
        result = await diff_release(hub, request, show_secrets=options.show_secrets)
    printer = DiffPrinter(markdown=options.output == "markdown")
    printer.release(options.name, result)
    printer.conclude(exit_code=options.exit_code)


async def _diff_checkout(options: DiffOptions) -> None:
    import asyncio

    from muster.admin.sources.preview import diff_checkout
    from muster.cli.connect import hub_client
    from muster.cli.release.diff_output import DiffPrinter
    from muster.sources.checkout import read_checkout

    folder = options.checkout or Path.cwd()
    async with hub_client(options) as hub:
        source = await _source_of(hub, folder, options)
        checkout = await asyncio.to_thread(read_checkout, folder)
        result = await diff_checkout(hub, source, checkout, show_secrets=options.show_secrets)
    printer = DiffPrinter(markdown=options.output == "markdown")
    printer.checkout(result)
    printer.conclude(exit_code=options.exit_code)


async def _source_of(hub: "Client", folder: Path, options: DiffOptions) -> "Source":
    import asyncio

    from muster.admin.sources.lifecycle import get
    from muster.api.source import SOURCES
    from muster.sources.checkout import is_checkout_of
    from muster.text import listed

    if options.source:
        return await get(hub, SOURCES, options.source, options.release_namespace)
    sources = await hub.list(SOURCES, options.release_namespace)
    found = [source for source in sources if await asyncio.to_thread(is_checkout_of, folder, source.spec.url)]
    if len(found) != 1:
        what = f"of the sources {listed(x.name for x in found)}" if found else "of no source"
        raise MusterError(f"{folder} is a checkout {what}; name one with --source, or name a release")
    return found[0]
