"""prune."""

import sys
from typing import TYPE_CHECKING

from muster.cli.common_flags import timeout_option
from muster.cli.options import Commands, command, option
from muster.cli.output import Table, confirm, note, say
from muster.cli.release.flags import ClusterOptions, ReleaseOptions
from muster.errors import MusterError
from muster.text import counted

if TYPE_CHECKING:
    from muster.admin.releases.prune import PruneConsent, PrunePlan


def register(commands: Commands) -> None:
    command(
        commands,
        "prune",
        prune,
        "muster prune shop --dry-run\nmuster prune shop --delete-data --clusters west",
    )


class PruneOptions(ClusterOptions, ReleaseOptions):
    delete_data: bool = option(
        "--delete-data",
        action="store_true",
        help="also delete claims, volumes and the objects that hold them",
    )
    everything: bool = option(
        "--everything",
        action="store_true",
        help="also delete data, and Namespaces and CRDs that contain someone else's objects",
    )
    yes: bool = option("--yes", action="store_true", help="do not ask on a terminal")
    dry_run: bool = option("--dry-run", action="store_true", help="only list the objects")
    timeout: float = timeout_option("2m")


async def prune(options: PruneOptions) -> None:
    """Delete what a release has left on its clusters, also after the release is gone.

    It deletes kept objects that hold neither data nor anyone else's objects any more, and dropped objects that
    are waiting for the revision to be healthy. It lists what stays, and why.
    """
    from muster.admin.cluster_selection import selected_names
    from muster.admin.releases import prune as pruning
    from muster.admin.releases.record import list_works
    from muster.api.cluster import check_label_name
    from muster.cli.connect import hub_client
    from muster.cli.release.kept import print_lists, require_pruned

    check_label_name(options.name, "application")
    consent = pruning.PruneConsent(options.delete_data or options.everything, options.everything)
    async with hub_client(options) as hub:
        name, namespace = options.name, options.release_namespace
        clusters = await selected_names(hub, options.clusters, options.selector)
        plan = await pruning.plan_prune(hub, name, namespace, clusters)
        if clusters is not None and plan.retained.keys() & clusters:
            note("Dropped objects that wait for health stay: they are pruned only without --clusters and -l.")
        if not (rows := _rows(plan, consent)):
            if not (plan.release or clusters or await list_works(hub, name, namespace)):
                raise MusterError(f"there is no release {name!r} in {namespace}, and nothing is kept of one")
            return say(f"{name} has nothing to prune.")
        Table().print([("CLUSTER", "OBJECT", "REASON", "ACTION"), *rows])
        if options.dry_run:
            return None
        if not options.yes and sys.stdin.isatty():
            confirm("Deleted data cannot be brought back." if consent.data else "No data is deleted.")
        remaining = await pruning.prune(hub, plan, consent, options.timeout)
    staying = {(kept.metadata.namespace, entry.identity) for kept in remaining for entry in kept.spec.objects}
    say(f"Pruned {counted(max(len(rows) - len(staying), 0), 'object')}.")
    print_lists(name, namespace, remaining)
    require_pruned(name, remaining, consent)


def _rows(plan: "PrunePlan", consent: "PruneConsent") -> list[tuple[str, str, str, str]]:
    from muster.admin.releases.kept import is_unchecked
    from muster.manifests.identity import title

    rows = {}
    for cluster, objects in plan.retained.items() if plan.clusters is None else ():
        for which in objects:
            rows[cluster, title(which)] = "Dropped", "delete" if consent.data else "delete, unless it is data"
    for kept in plan.kept:
        otherwise = "keep" if is_unchecked(kept) else "keep, unless that reason has gone"
        for entry in kept.spec.objects:
            action = "delete" if consent.covers(entry) else otherwise
            rows[kept.metadata.namespace, title(entry.identity)] = entry.reason, action
    return [(*key, *rows[key]) for key in sorted(rows)]
