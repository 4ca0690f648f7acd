"""Prints what an application has left on its clusters, and how to remove it."""

from collections.abc import Collection, Sequence

from muster.admin.releases.kept import list_kept
from muster.admin.releases.prune import PruneConsent
from muster.api.kept import KeptObjects
from muster.api.reasons import kept as reasons
from muster.api.release import MAX_LISTED_KEPT, RELEASE_NAMESPACE, KeptStatus
from muster.cli.output import Table, note, say
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.manifests.identity import title
from muster.releases.kept import kept_statuses
from muster.text import counted, listed

_WHY = {
    reasons.DATA: "it is data",
    reasons.HOLDS_DATA: "deleting it would delete data",
    reasons.OCCUPIED: "it holds objects of others",
    reasons.NO_ACCESS: "its team no longer has the cluster or namespace",
    reasons.UNCHECKED: "it may hold data, which this cluster's agent cannot check",
}


def prune_command(name: str, namespace: str) -> str:
    return f"muster prune {name}" + (
        f" --release-namespace {namespace}" if namespace != RELEASE_NAMESPACE else ""
    )


def print_kept(name: str, namespace: str, kept: Sequence[KeptStatus], total: int) -> None:
    """From a release's status, which has only the first few."""
    _print(
        name,
        namespace,
        [(entry.cluster, entry.object, _WHY.get(entry.reason, entry.reason)) for entry in kept],
        total,
    )


def print_lists(name: str, namespace: str, lists: Sequence[KeptObjects]) -> None:
    rows = {
        (
            kept.metadata.namespace,
            title(entry.identity),
            entry.message or _WHY.get(entry.reason, entry.reason),
        )
        for kept in lists
        for entry in kept.spec.objects
    }
    _print(name, namespace, sorted(rows)[:MAX_LISTED_KEPT], len(rows))


async def print_left(hub: Client, name: str, namespace: str, clusters: Collection[str] | None = None) -> bool:
    """Returns whether anything is left."""
    try:
        lists = await list_kept(hub, name, namespace, clusters)
    except Forbidden as error:
        note(f"Any data of {name} is kept, but cannot be listed: {error}")
        return False
    print_lists(name, namespace, lists)
    return bool(lists)


def note_unsaved(lists: Sequence[KeptObjects]) -> None:
    if kept := kept_statuses(lists):
        objects = listed((f"{entry.object} on {entry.cluster}" for entry in kept), MAX_LISTED_KEPT)
        say(
            f"Kept, since they may hold data: {objects}. The hub has no list of them; remove them with kubectl."
        )


def require_pruned(name: str, remaining: Sequence[KeptObjects], consent: PruneConsent) -> None:
    """Raises if an object stays that the user has asked to delete."""
    if clusters := {
        kept.metadata.namespace for kept in remaining if any(map(consent.covers, kept.spec.objects))
    }:
        raise MusterError(f"some objects of {name} are not deleted from {listed(sorted(clusters))}")


def _print(name: str, namespace: str, rows: Sequence[tuple[str, str, str]], total: int) -> None:
    if not total:
        return
    say(f"Kept {counted(total, 'object')}:")
    Table("  ").print([("CLUSTER", "OBJECT", "WHY"), *rows])
    if total > len(rows):
        say(f"  ({total - len(rows):,} not shown; `{prune_command(name, namespace)} --dry-run` lists all)")
    say(
        f"`{prune_command(name, namespace)} --delete-data` deletes kept data;"
        " --everything also deletes Namespaces and CRDs, whatever they hold."
    )
