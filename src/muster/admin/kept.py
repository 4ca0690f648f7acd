"""Finds what a removed cluster or add-on has left behind, for the commands to print."""

from collections.abc import Sequence

from muster.api.kept import KEPT, KeptObjects
from muster.api.work import ManifestWork
from muster.kube.client import Client
from muster.kube.errors import NotFound
from muster.works.data_removal import unchecked_rules


async def kept_lists(hub: Client, cluster: str = "", labels: str = "") -> Sequence[KeptObjects]:
    try:
        return await hub.list(KEPT, cluster, labels=labels)
    except NotFound:  # OCM's hub has no such kind.
        return []


def describe_listed(lists: Sequence[KeptObjects]) -> list[str]:
    """A line for each object."""
    return [
        f"{kept.metadata.namespace}: {entry.kind} {_key(entry.namespace, entry.name)}"
        + (f" ({entry.message})" if entry.message else "")
        for kept in lists
        for entry in kept.spec.objects
    ]


def describe_unchecked(works: Sequence[ManifestWork], *, delete_data: bool) -> list[str]:
    """A line for each applied object of the works that OCM's agent leaves, since nothing lists those."""
    return [
        f"{work.metadata.namespace}: {meta.kind} {_key(meta.namespace, meta.name)}"
        " (its agent cannot check what deleting it would take along)"
        for work in works
        for rules in [set(unchecked_rules(work, delete_data=delete_data))]
        for meta in (entry.resource_meta for entry in work.status.resource_status.manifests)
        if (meta.group, meta.resource, meta.namespace, meta.name) in rules
    ]


def _key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
