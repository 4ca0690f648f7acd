"""diff."""

from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any

from muster.cli.options import Commands, command, option
from muster.cli.output import note, say
from muster.cli.release.flags import MAX_CLUSTERS_NAMED, RequestOptions, no_hooks_option
from muster.cli.release.hints import hint_for
from muster.errors import MusterError
from muster.text import counted, listed

if TYPE_CHECKING:
    from muster.cli.release.request import LocalInputs


def register(commands: Commands) -> None:
    command(
        commands, "diff", diff, "muster diff shop -f shop.yaml\nmuster diff shop --chart ./chart -l env=prod"
    )


class DiffOptions(RequestOptions):
    show_secrets: bool = option(
        "--show-secrets", action="store_true", help="do not mask the values of Secrets"
    )
    replace: bool = option("--replace", action="store_true", help="show what `apply --replace` would do")
    no_hooks: bool = no_hooks_option()
    exit_code: bool = option("--exit-code", action="store_true", help="exit with 1 if anything would change")


def diff(options: DiffOptions) -> Coroutine[Any, Any, None]:
    """Show what apply would change, and on which clusters.

    Each cluster's agent compares its live objects with a server-side dry run, which changes nothing.
    Clusters with equal changes are grouped, and data and deletions come first. A cluster that cannot answer
    is named, and compared with what the hub has sent it.
    """
    from muster.cli.release.request import read_inputs

    return _diff(options, read_inputs(options))


async def _diff(options: DiffOptions, inputs: "LocalInputs") -> None:
    from muster.admin.cluster_selection import select_ready
    from muster.admin.releases.diff import diff_release
    from muster.cli.connect import hub_client
    from muster.cli.release.request import build_request

    async with hub_client(options) as hub:
        request = await build_request(
            hub, options, inputs, rollout={"stages": []}, replace=options.replace, no_hooks=options.no_hooks
        )
        await select_ready(hub, options.clusters, options.selector or "")  # Raises where apply would.
        result = await diff_release(hub, request, show_secrets=options.show_secrets)
    for lines, clusters in result.changed.items():
        say(f"On {_named(clusters)}:\n" + "".join(f"  {line}\n" for line in lines))
    for objects, clusters in sorted(result.adopting.items()):
        note(f"It would adopt, on {_named(clusters)}: {listed(objects, 10)}.")
    for cause, clusters in sorted(result.unanswered.items()):
        note(f"Compared with what the hub has sent, not with live objects, on {_named(clusters)}: {cause}.")
    for cause, clusters in sorted(result.unrendered.items()):
        note(f"Not compared on {_named(clusters)}, since the chart needs facts from there: {cause}.")
    if result.unchanged:
        note(f"No change on {_named(result.unchanged)}.")
    if result.kept:
        note(f"It stays as it is on {_named(result.kept)}, unless you add --prune.")
    if result.failing:
        (first, first_clusters), *others = result.failing.items()
        for failure, clusters in others:
            note(f"It would fail on {_named(clusters)}: {failure.message}")
        raise MusterError(
            f"{options.name} would fail on {_named(first_clusters)}: {first.message}{hint_for(first.reason)}"
        )
    if result.changed and options.exit_code:
        total = sum(map(len, result.changed.values()))
        raise MusterError(f"{options.name} would change on {counted(total, 'cluster')}")


def _named(clusters: Iterable[str]) -> str:
    return listed(sorted(clusters), MAX_CLUSTERS_NAMED)
