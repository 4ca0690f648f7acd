"""Prints lists of objects. Tables come from the API server, so all but that of KeptObjects are kubectl's."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from muster.api import addon, cluster, placement, release, replicaset, work
from muster.api.kept import KEPT, KeptObjects
from muster.api.meta import Document, Json, Object, Resource
from muster.cli.get import kept
from muster.cli.output import Table, note
from muster.errors import MusterError
from muster.formats import yaml
from muster.kube.client import PAGE_SIZE, Client
from muster.kube.discovery import Discovery
from muster.kube.errors import KubeError
from muster.manifests.secrets import masked, masked_message
from muster.runtime.informer import Informer
from muster.runtime.tasks import race
from muster.works.piece_reader import whole
from muster.works.pieces import ContentMissing

_ACCEPT_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"
_SHORT_NAMES = {
    "cluster": cluster.CLUSTERS.full_name,
    "set": cluster.SETS.full_name,
    "clusterset": cluster.SETS.full_name,
    "binding": cluster.SET_BINDINGS.full_name,
    "release": release.RELEASES.full_name,
    "kept": KEPT.full_name,
    "work": work.WORKS.full_name,
    "replicaset": replicaset.REPLICA_SETS.full_name,
    "decision": placement.DECISIONS.full_name,
    "addon": addon.ADDONS.full_name,
}


@dataclass(frozen=True)
class Query:
    """Selects objects of one kind on the hub."""

    hub: Client
    resource: Resource[Document]
    name: str = ""
    namespace: str = ""
    labels: str = ""
    show_secrets: bool = False

    @property
    def fields(self) -> str:
        return f"metadata.name={self.name}" if self.name else ""

    @property
    def is_for_kept(self) -> bool:
        return self.resource.full_name == KEPT.full_name

    async def kept_lists(self) -> Sequence[KeptObjects]:
        return await self.hub.list(KEPT, self.namespace, labels=self.labels, fields=self.fields)

    async def objects(self) -> list[Json]:
        found = await self.hub.list(self.resource, self.namespace, labels=self.labels, fields=self.fields)
        return [await self.printable(document) for document in found]

    async def printable(self, document: Document) -> Json:
        if self.resource.full_name == work.WORKS.full_name:
            try:
                document = await whole(self.hub, document)
            except ContentMissing as error:
                note(f"{document.key} is shown without its manifests: {error}")
        body: Json = {"apiVersion": self.resource.api_version, "kind": self.resource.kind} | document.json()
        body["metadata"].pop("managedFields", None)
        return body if self.show_secrets else masked(body)

    def report_empty(self) -> None:
        """Finding nothing is an error only if an object was asked for by name."""
        where = f" in {self.namespace}" if self.namespace else ""
        if self.name:
            raise MusterError(f"there is no {self.resource.kind} {self.name!r}{where}")
        note(f"No {self.resource.plural} found{where}.")


async def build_query(
    hub: Client, kind: str, name: str | None, namespace: str | None, labels: str | None
) -> Query:
    """Resolves a kind as the user typed it, also in the form KIND/NAME."""
    if not name:
        kind, _, name = kind.partition("/")
    resource = await Discovery(hub).named(_SHORT_NAMES.get(kind.lower().removesuffix("s"), kind))
    return Query(hub, resource, name, (namespace or "") if resource.namespaced else "", labels or "")


async def print_objects(query: Query, output: str, *, watch: bool) -> None:
    if watch:
        await _watch(query, output)
    elif output in ("table", "wide") and query.is_for_kept:
        lists = await query.kept_lists()
        _print_table(query, *kept.table(lists, wide=output == "wide"))
        kept.print_advice(lists)
    elif output in ("table", "wide"):
        _print_table(query, *await _read_table(query, output))
    else:
        objects = await query.objects()
        if query.name and not objects:
            query.report_empty()
        as_list = {"apiVersion": "v1", "kind": "List", "items": objects, "metadata": {"resourceVersion": ""}}
        for body in objects if output == "name" or (query.name and len(objects) == 1) else [as_list]:
            _print_object(query, body, output)


def _print_table(query: Query, header: list[str], rows: list[list[str]]) -> None:
    if rows:
        Table().print([header, *rows])
    else:
        query.report_empty()


def _print_object(query: Query, body: Json, output: str) -> None:
    if output == "name":
        kind = f"{query.resource.kind.lower()}.{query.resource.group}".rstrip(".")
        Table().print([[f"{kind}/{body['metadata']['name']}"]])
    elif output == "json":
        print(json.dumps(body, indent=4, sort_keys=True, ensure_ascii=False), flush=True)
    else:
        print(yaml.dump(body), end="", flush=True)


async def _read_table(query: Query, output: str) -> tuple[list[str], list[list[str]]]:
    if query.is_for_kept:
        return kept.table(await query.kept_lists(), wide=output == "wide")
    path = query.resource.path(None, query.namespace)
    params: dict[str, str | int] = {
        "labelSelector": query.labels,
        "fieldSelector": query.fields,
        "limit": PAGE_SIZE,
    }
    spans_namespaces = query.resource.namespaced and not query.namespace
    rows = []
    while True:
        page = await query.hub.get_json(path, accept=_ACCEPT_TABLE, **params)
        columns = page["columnDefinitions"]
        shown = [index for index, column in enumerate(columns) if output == "wide" or not column["priority"]]
        header = ["NAMESPACE"] * spans_namespaces + [columns[index]["name"].upper() for index in shown]
        for row in page.get("rows") or []:
            namespace = [row["object"]["metadata"]["namespace"]] if spans_namespaces else []
            rows.append(namespace + [_cell(row["cells"][index]) for index in shown])
        if not (token := page["metadata"].get("continue")):
            return header, rows
        params["continue"] = token


def _cell(value: object) -> str:
    return (
        "" if value is None else str(value).lower() if isinstance(value, bool) else masked_message(str(value))
    )


async def _watch(query: Query, output: str) -> None:
    as_rows, table = output in ("table", "wide"), Table()
    await _read_table(query, output)  # Fails now on an error that the informer would retry forever.
    informer = Informer(query.hub, query.resource, query.namespace, label=query.labels, name=query.name)
    changes: asyncio.Queue[tuple[Document | None, Document | None]] = asyncio.Queue()

    async def print_changes() -> None:
        await informer.synced.wait()
        informer.listen(lambda old, new: changes.put_nowait((old, new)))
        if as_rows:  # The existing objects are printed as one table, not as changes.
            while not changes.empty():
                changes.get_nowait()
            header, rows = await _read_table(query, output)
            table.print([header, *rows])
        while True:
            old, new = await changes.get()
            if new is None:
                note(f"{old and old.key} has been deleted.")
            elif as_rows:
                table.print(await _read_row(query, new, output))
            else:
                if output == "yaml":
                    print("---")
                _print_object(query, await query.printable(new), output)

    await race(print_changes(), informer.run())


async def _read_row(query: Query, obj: Object, output: str) -> list[list[str]]:
    namespace = obj.metadata.namespace
    try:
        _, rows = await _read_table(replace(query, name=obj.name, namespace=namespace), output)
    except KubeError as error:
        note(f"{obj.key} has changed, but cannot be read: {error}")
        return []
    lacks_namespace = namespace != query.namespace and not query.is_for_kept
    return [[namespace] * lacks_namespace + row for row in rows]
