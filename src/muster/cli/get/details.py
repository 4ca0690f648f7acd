"""Prints objects in detail. The contents of manifests, which may be secret, are left out."""

from collections.abc import Sequence
from contextlib import suppress
from textwrap import indent
from typing import Any

from muster.admin.membership.acceptance import open_requests
from muster.api.builtin import EVENTS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find
from muster.api.meta import Json
from muster.api.work import WORK_SUMMARIES, WORKS
from muster.cli.get.listing import Query
from muster.cli.output import Table, say
from muster.formats import yaml
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.pki.requests import NOT_APPROVED

_NOISE = "kubectl.kubernetes.io/last-applied-configuration"
MAX_EVENTS = 20


async def show(query: Query) -> None:
    objects = await query.objects()
    if not objects:
        query.nothing_found()
    for index, obj in enumerate(objects):
        if index:
            print()
        _overview(obj)
        if obj["kind"] == WORKS.kind:
            _manifests(obj)
        with suppress(Forbidden):  # Whoever may read the object may not be allowed what is around it.
            if obj["kind"] == CLUSTERS.kind:
                await _around_cluster(query.hub, obj["metadata"]["name"])
            await _events(query.hub, obj)


def _overview(obj: Json) -> None:
    metadata, status = obj["metadata"], dict(obj.get("status") or {})
    facts = {
        "Name:": metadata["name"],
        "Namespace:": metadata.get("namespace"),
        "Kind:": obj["kind"],
        "Created:": metadata.get("creationTimestamp"),
        "Deleting since:": metadata.get("deletionTimestamp"),
    }
    Table().print(row for row in facts.items() if row[1])
    _block("Labels", metadata.get("labels"))
    _block(
        "Annotations", {key: value for key, value in metadata.get("annotations", {}).items() if key != _NOISE}
    )
    _block("Spec", _without_contents(obj.get("spec")))
    conditions = status.pop("conditions", None) or []
    status.pop("resourceStatus", None)
    _block("Status", status)
    columns = ("type", "status", "reason", "lastTransitionTime", "message")
    rows = [[each.get(key, "") for key in columns] for each in conditions]
    _table("Conditions", ["TYPE", "STATUS", "REASON", "SINCE", "MESSAGE"], rows)


def _without_contents(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: f"({len(each)}; `muster get -o yaml` shows them)"
        if key in ("manifests", "manifestConfigs", "patches") and isinstance(each, list)
        else _without_contents(each)
        for key, each in value.items()
    }


def _manifests(work: Json) -> None:
    rows = []
    for manifest in work.get("status", {}).get("resourceStatus", {}).get("manifests", []):
        meta, conditions = manifest["resourceMeta"], {each["type"]: each for each in manifest["conditions"]}
        states = [conditions.get(type, {}).get("status", "") for type in ("Applied", "Available")]
        remarks = [
            each["message"]
            for type, each in conditions.items()
            if (each["status"] == "True") == (type in ("Contested", "Progressing", "Degraded"))
            if each["message"]
        ]
        for each in manifest.get("statusFeedback", {}).get("values", []):
            remarks += [
                f"{each['name']}={value}" for key, value in each["fieldValue"].items() if key != "type"
            ]
        rows.append(
            [*(meta.get(key, "") for key in ("kind", "namespace", "name")), *states, "; ".join(remarks)]
        )
    _table("Manifests", ["KIND", "NAMESPACE", "NAME", "APPLIED", "AVAILABLE", "REMARKS"], rows)


async def _around_cluster(hub: Client, name: str) -> None:
    rows = []
    for work in await hub.list(WORK_SUMMARIES, name):
        applied = find(work.status.conditions, "Applied")
        rows.append([work.name, *((applied.status, applied.message) if applied else ("", "No answer yet"))])
    _table("Works", ["NAME", "APPLIED", "MESSAGE"], rows)
    requests = [
        [each.name, each.spec.username, each.metadata.annotations.get(NOT_APPROVED, "")]
        for each in await open_requests(hub, name)
    ]
    _table("Pending certificate requests", ["NAME", "FROM", "NOT APPROVED BECAUSE"], requests)


async def _events(hub: Client, obj: Json) -> None:
    metadata = obj["metadata"]
    namespace = metadata.get("namespace") or (metadata["name"] if obj["kind"] == CLUSTERS.kind else "")
    events = [
        each.json() for each in await hub.list(EVENTS, namespace, fields=f"regarding.uid={metadata['uid']}")
    ]
    rows = sorted(
        [
            each.get("eventTime") or each["metadata"]["creationTimestamp"],
            each["type"],
            each["reason"],
            each.get("note", ""),
        ]
        for each in events
    )
    _table(
        "Events",
        ["TIME", "TYPE", "REASON", "MESSAGE"],
        [[f"{row[0][:19]}Z", *row[1:]] for row in rows[-MAX_EVENTS:]],
    )


def _block(title: str, value: object) -> None:
    if value:
        say(f"{title}:\n{indent(yaml.dump(value).rstrip(), '  ')}")


def _table(title: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say(f"{title}:")
        Table("  ").print([header, *rows])
