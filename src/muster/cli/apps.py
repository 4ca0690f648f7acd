"""apply and delete."""

from collections.abc import Collection

from muster.cli.options import (
    Commands,
    Options,
    Parser,
    add_hub,
    add_manifests,
    add_timeout,
    command,
    names,
    text,
)
from muster.cli.output import counted, note, say
from muster.errors import MusterError


def register(commands: Commands) -> None:
    examples = """
        muster apply shop -f shop.yaml
        muster apply shop -f manifests/ -n shop --create-namespace -l env=prod
        helm template shop ./chart | muster apply shop -f - --clusters east,west
    """
    parser = command(commands, "apply", apply, examples)
    parser.add_argument("name", metavar="NAME", help="the application's name; applying it again replaces it")
    add_manifests(parser)
    parser.add_argument(
        "-n", "--namespace", type=text, metavar="NS", help="for objects that name none (default: default)"
    )
    parser.add_argument(
        "--create-namespace", action="store_true", help="create it if need be; it is never deleted"
    )
    _add_targets(parser)

    parser = command(commands, "delete", delete, "muster delete shop\nmuster delete shop --clusters west")
    parser.add_argument("name", metavar="NAME", help="the name given to apply")
    _add_targets(parser)


def _add_targets(parser: Parser) -> None:
    targets = parser.add_mutually_exclusive_group()
    targets.add_argument(
        "--clusters", type=names, action="extend", metavar="A,B", help="only these (default: all)"
    )
    targets.add_argument(
        "-l", "--selector", type=text, metavar="LABELS", help="only clusters with these labels"
    )
    parser.add_argument(
        "--no-wait", dest="wait", action="store_false", help="return once the hub has the request"
    )
    add_timeout(parser, "2m")
    add_hub(parser)


async def apply(options: Options) -> None:
    """Deliver manifests to clusters, and wait until they are applied.

    Objects are written by server-side apply and kept that way. Those that an earlier apply of the
    same name had, and this one lacks, are deleted. Clusters that are not selected are left as they are.
    """
    from muster.cli.connect import hub_client
    from muster.fleet import apps, targets
    from muster.fleet.bundle import make_bundle
    from muster.kube.discovery import Discovery
    from muster.manifests.read import read_manifests

    manifests = read_manifests(options.paths)
    async with hub_client(options) as hub:
        bundle = await make_bundle(
            options.name,
            manifests,
            Discovery(hub),
            options.namespace or "",
            create_namespace=options.create_namespace,
        )
        clusters, unable = await targets.able(hub, options.clusters, options.selector or "")
        for cluster in unable:
            note(f"Skipping {cluster.name}, which {targets.why_not(cluster)}")
        others = (await apps.holders(hub, bundle.name)).keys() - {cluster.name for cluster in clusters}
        objects = counted(len(bundle.manifests), "object")
        say(f"Applying {bundle.name} ({objects}) to {counted(len(clusters), 'cluster')}")
        tally = Tally(len(clusters), "applied" if options.wait else "sent")
        await apps.deliver(hub, bundle, clusters, tally.add, timeout=options.timeout, wait=options.wait)
    if others:
        note(
            f"{bundle.name} stays as it was on {_listed(others)}; `muster delete --clusters` removes it there."
        )
    tally.conclude(f"{bundle.name} is not applied on")


async def delete(options: Options) -> None:
    """Delete an application's objects from clusters, and wait until they have gone.

    Objects that were there before it, or that another work also holds, stay.
    """
    from muster.api.cluster import check_label_name
    from muster.cli.connect import hub_client
    from muster.fleet import apps, targets

    check_label_name(options.name, "application")
    async with hub_client(options) as hub:
        works = await apps.holders(hub, options.name)
        if options.clusters or options.selector:
            selected = await targets.select(hub, options.clusters, options.selector or "")
            works = {cluster.name: works[cluster.name] for cluster in selected if cluster.name in works}
        if not works:
            raise MusterError(
                f"no selected cluster has an application {options.name!r}; see `muster get works`"
            )
        say(f"Deleting {options.name} from {counted(len(works), 'cluster')}")
        tally = Tally(len(works), "deleted" if options.wait else "being deleted")
        await apps.withdraw(hub, options.name, works, tally.add, timeout=options.timeout, wait=options.wait)
    tally.conclude(f"{options.name} has not gone from")


class Tally:
    """Prints each cluster's result as it comes."""

    def __init__(self, total: int, success: str) -> None:
        self._total, self._success = total, success
        self._done = 0
        self._failures: dict[str, MusterError] = {}

    def add(self, cluster: str, failure: MusterError | None) -> None:
        self._done += 1
        if failure:
            self._failures[cluster] = failure
        say(f"  [{self._done}/{self._total}] {cluster}: {f'failed: {failure}' if failure else self._success}")

    def conclude(self, problem: str, *, hints: bool = True) -> None:
        if self._failures:
            cause = str(self._failures[min(self._failures)])
            hint = (
                "\nCreate the namespace, or pass -n with --create-namespace."
                if hints and 'namespaces "' in cause
                else ""
            )
            raise MusterError(f"{problem} {_listed(self._failures.keys())}: {cause}{hint}")


def _listed(clusters: Collection[str]) -> str:
    shown = sorted(clusters)[:5]
    return ", ".join(shown) + (f" and {len(clusters) - 5} more" if len(clusters) > 5 else "")
