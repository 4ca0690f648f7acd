"""Asks many clusters at once for their objects of one kind."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import msgspec

from muster.admin.access.gateway import CONCURRENT_REQUESTS, ClusterAccess
from muster.api.meta import Document, Json, Model, Resource
from muster.errors import MusterError
from muster.kube.client import JSON, PAGE_SIZE, Client, ListMeta
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import KubeError
from muster.manifests.kinds import is_custom
from muster.manifests.secrets import masked
from muster.runtime.tasks import map_concurrently

_TABLE = f"{JSON};as=Table;g=meta.k8s.io;v=v1"
_CONTAINERS = "containers", "initContainers", "ephemeralContainers"


@dataclass(frozen=True)
class Search:
    kind: str
    name: str = ""  # It may have the wildcards of a shell.
    namespace: str = ""
    labels: str = ""
    image: str = ""  # A part of a reference.
    whole: bool = False  # Whether the matches have their whole objects.
    seconds: float = 10  # For each request to one cluster.


class Match(NamedTuple):
    cluster: str
    namespace: str
    name: str
    columns: dict[str, str]  # Those that kubectl would print.
    images: list[str]
    object: Json


class _Column(Model):
    name: str
    priority: int = 0


class _Row(Model):
    cells: list[Any]
    object: Json


class _Table(Model):
    metadata: ListMeta
    column_definitions: list[_Column] | None = None
    rows: list[_Row] | None = None


async def search_fleet(
    hub: Client,
    access: ClusterAccess,
    clusters: Sequence[str],
    search: Search,
    on_matches: Callable[[list[Match]], None],
) -> dict[str, str]:
    """Returns why each cluster that has not answered has not. A kind that a cluster lacks has no objects there."""
    unanswered, lacking, built_in = dict[str, str](), 0, None
    with suppress(UnknownKind):  # The hub knows these, which saves asking every cluster.
        known = await Discovery(hub).named(search.kind)
        built_in = None if is_custom(known.group) else known

    async def ask(cluster: str) -> None:
        nonlocal lacking
        client = access.client(cluster)
        try:
            async with asyncio.timeout(search.seconds):
                resource = built_in or await Discovery(client).named(search.kind)
            scopes = [search.namespace] if search.namespace or not access.team else access.namespaces
            for namespace in scopes if resource.namespaced else [""]:
                async for table in _tables(client, resource, namespace, search):
                    if matches := list(_matches(cluster, resource, table, search)):
                        on_matches(matches)
        except UnknownKind:
            lacking += 1
        except TimeoutError:
            unanswered[cluster] = f"no answer within {search.seconds:g} s"
        except KubeError as error:
            unanswered[cluster] = str(error).replace(f"the cluster {cluster} ", "it ")
        except (msgspec.DecodeError, RecursionError, KeyError, TypeError, AttributeError):
            unanswered[cluster] = "its answer is unreadable"

    await map_concurrently(ask, clusters, CONCURRENT_REQUESTS)
    if clusters and lacking == len(clusters):
        raise MusterError(f"no cluster has the kind {search.kind!r}")
    return unanswered


async def _tables(
    client: Client, resource: Resource[Document], namespace: str, search: Search
) -> AsyncIterator[_Table]:
    is_exact = search.name and not set(search.name) & set("*?[,=\\")
    params: dict[str, str | int] = {
        "labelSelector": search.labels,
        "fieldSelector": f"metadata.name={search.name}" if is_exact else "",
        "includeObject": "Object" if search.image or search.whole else "Metadata",
        "limit": PAGE_SIZE,
    }
    while True:
        async with asyncio.timeout(search.seconds):
            text = await client.request("GET", resource.path(None, namespace), params=params, accept=_TABLE)
        yield (table := msgspec.json.decode(text, type=_Table))
        if not table.metadata.next_page:
            return
        params["continue"] = table.metadata.next_page


def _matches(cluster: str, resource: Resource[Document], table: _Table, search: Search) -> Iterator[Match]:
    for row in table.rows or ():
        metadata = row.object["metadata"]
        images = (
            [image for image in dict.fromkeys(images_in(row.object)) if search.image in image]
            if search.image
            else []
        )
        if fnmatchcase(metadata["name"], search.name or "*") and (images or not search.image):
            cells = zip(table.column_definitions or (), row.cells, strict=False)
            columns = {
                x.name: "" if cell is None else str(cell)
                for x, cell in cells
                if not x.priority and x.name != "Name"
            }
            metadata.pop("managedFields", None)
            whole = (
                masked(row.object | {"apiVersion": resource.api_version, "kind": resource.kind})
                if search.whole
                else {}
            )
            yield Match(cluster, str(metadata.get("namespace", "")), metadata["name"], columns, images, whole)


def images_in(value: Any, key: str = "") -> Iterator[str]:
    """Those of every container, wherever a kind keeps them, and the digests that a pod's status shows."""
    if isinstance(value, list):
        for item in value:
            yield from images_in(item, key)
    elif isinstance(value, dict):
        field = (
            "image"
            if key in (*_CONTAINERS, "spec")
            else "imageID"
            if key.endswith("ontainerStatuses")
            else None
        )
        if isinstance(image := value.get(field), str) and image:
            yield image
        for name, part in value.items():
            yield from images_in(part, name)
