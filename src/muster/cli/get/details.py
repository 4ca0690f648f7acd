"""Prints objects in detail. The contents of manifests, which may be secret, are left out."""

from collections.abc import Sequence
from contextlib import suppress
from textwrap import indent
from typing import Any

import msgspec

from muster.admin.membership.acceptance import pending_requests
from muster.api.builtin import EVENTS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find
from muster.api.kept import KeptObjects
from muster.api.meta import Json
from muster.api.release import RELEASES, Release
from muster.api.work import WORK_SUMMARIES, WORKS
from muster.cli.get import kept
from muster.cli.get.listing import Query
from muster.cli.output import Table, say
from muster.formats import yaml
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.manifests.secrets import masked_message
from muster.pki.requests import NOT_APPROVED
from muster.releases import status_text
from muster.text import counted, listed

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
MAX_EVENTS = 20


async def print_details(query: Query) -> None:
    objects = await query.objects()
    if not objects:
        query.report_empty()
    for index, obj in enumerate(objects):
        if index:
            print()
        _print_overview(obj)
        if obj["kind"] == WORKS.kind:
            _print_manifests(obj)
        elif query.resource.full_name == RELEASES.full_name:
            _print_release(RELEASES.decode(msgspec.json.encode(obj)))
        elif query.is_for_kept:
            kept.print_advice([msgspec.convert(obj, KeptObjects)])
        with suppress(Forbidden):  # Whoever may read the object may not be allowed to read related ones.
            if obj["kind"] == CLUSTERS.kind:
                await _print_works_and_requests(query.hub, obj["metadata"]["name"])
            await _print_events(query.hub, obj)


def _print_overview(obj: Json) -> None:
    metadata, status = obj["metadata"], dict(obj.get("status") or {})
    fields = {
        "Name:": metadata["name"],
        "Namespace:": metadata.get("namespace"),
        "Kind:": obj["kind"],
        "Created:": metadata.get("creationTimestamp"),
        "Deleting since:": metadata.get("deletionTimestamp"),
    }
    Table().print(row for row in fields.items() if row[1])
    _print_yaml("Labels", metadata.get("labels"))
    _print_yaml(
        "Annotations",
        {key: value for key, value in metadata.get("annotations", {}).items() if key != _LAST_APPLIED},
    )
    _print_yaml("Spec", _without_contents(obj.get("spec")))
    conditions = status.pop("conditions", None) or []
    is_release = (obj["apiVersion"], obj["kind"]) == (RELEASES.api_version, RELEASES.kind)
    for shown_as_table in ("clusters", "history", "kept") if is_release else ("resourceStatus",):
        status.pop(shown_as_table, None)
    _print_yaml("Status", status)
    columns = ("type", "status", "reason", "lastTransitionTime", "message")
    rows = [[condition.get(key, "") for key in columns] for condition in conditions]
    _print_table("Conditions", ["TYPE", "STATUS", "REASON", "SINCE", "MESSAGE"], rows)


def _without_contents(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: f"({len(item)}; `muster get -o yaml` shows them)"
        if key in ("manifests", "manifestConfigs", "patches") and isinstance(item, list)
        else _without_contents(item)
        for key, item in value.items()
    }


def _print_release(release: Release) -> None:
    status = release.status
    clusters = [
        [
            cluster.name,
            cluster.state,
            cluster.stage or "-",
            cluster.revision or "-",
            cluster.step or "-",
            cluster.last_good or "-",
            cluster.retained or "-",
            cluster.cause,
        ]
        for cluster in status.clusters
    ]
    header = ["NAME", "STATE", "STAGE", "REVISION", "STEP", "LAST GOOD", "RETAINED", "CAUSE"]
    _print_table("Clusters", header, clusters)
    if status.unlisted:
        say(f"  ({counted(status.unlisted, 'cluster')} not shown)")
    history = [
        [
            entry.number,
            entry.created,
            entry.state,
            entry.objects,
            entry.source,
            entry.restores or "-",
            entry.failure,
        ]
        for entry in status.history
    ]
    _print_table(
        "History", ["REVISION", "CREATED", "STATE", "OBJECTS", "SOURCE", "RESTORES", "FAILURE"], history
    )
    rows = [[entry.cluster, entry.object, entry.reason] for entry in status.kept]
    _print_table("Kept", ["CLUSTER", "OBJECT", "REASON"], rows)
    if unlisted := status.kept_total - len(status.kept):
        say(f"  ({counted(unlisted, 'object')} not shown; see `muster get kept`)")
    revisions, command = status_text.current_revisions(status), status_text.prune_command_for(release)
    notes = [
        "" if release.observed else "The hub has not processed the last change yet.",
        f"Its clusters are on different revisions: {listed(map(str, revisions))}."
        if len(revisions) > 1
        else "",
        status_text.unconfirmed_pause(status),
        status_text.begun_removals(status.removal),
        command and f"To delete the kept objects for good: {command}",
        status_text.unchecked_advice({entry.reason for entry in status.kept}),
    ]
    if any(notes):
        say("Notes:\n" + "\n".join(f"  {text}" for text in notes if text))


def _print_manifests(work: Json) -> None:
    rows = []
    for manifest in work.get("status", {}).get("resourceStatus", {}).get("manifests", []):
        meta = manifest["resourceMeta"]
        conditions = {condition["type"]: condition for condition in manifest["conditions"]}
        states = [conditions.get(type, {}).get("status", "") for type in ("Applied", "Available")]
        remarks = [
            condition["message"]
            for type, condition in conditions.items()
            if (condition["status"] == "True") == (type in ("Contested", "Progressing", "Degraded"))
            if condition["message"]
        ]
        for feedback in manifest.get("statusFeedback", {}).get("values", []):
            remarks += [
                f"{feedback['name']}={value}"
                for key, value in feedback["fieldValue"].items()
                if key != "type"
            ]
        rows.append(
            [*(meta.get(key, "") for key in ("kind", "namespace", "name")), *states, "; ".join(remarks)]
        )
    _print_table("Manifests", ["KIND", "NAMESPACE", "NAME", "APPLIED", "AVAILABLE", "REMARKS"], rows)


async def _print_works_and_requests(hub: Client, name: str) -> None:
    rows = []
    for work in await hub.list(WORK_SUMMARIES, name):
        applied = find(work.status.conditions, "Applied")
        rows.append(
            [
                work.name,
                *((applied.status, masked_message(applied.message)) if applied else ("", "No status yet")),
            ]
        )
    _print_table("Works", ["NAME", "APPLIED", "MESSAGE"], rows)
    requests = [
        [request.name, request.spec.username, request.metadata.annotations.get(NOT_APPROVED, "")]
        for request in await pending_requests(hub, name)
    ]
    _print_table("Pending certificate requests", ["NAME", "FROM", "NOT APPROVED BECAUSE"], requests)


async def _print_events(hub: Client, obj: Json) -> None:
    metadata = obj["metadata"]
    namespace = metadata.get("namespace") or (metadata["name"] if obj["kind"] == CLUSTERS.kind else "")
    events = [
        event.json() for event in await hub.list(EVENTS, namespace, fields=f"regarding.uid={metadata['uid']}")
    ]
    rows = sorted(
        [
            event.get("eventTime") or event["metadata"]["creationTimestamp"],
            event["type"],
            event["reason"],
            masked_message(event.get("note", "")),
        ]
        for event in events
    )
    _print_table(
        "Events",
        ["TIME", "TYPE", "REASON", "MESSAGE"],
        [[f"{row[0][:19]}Z", *row[1:]] for row in rows[-MAX_EVENTS:]],
    )


def _print_yaml(title: str, value: object) -> None:
    if value:
        say(f"{title}:\n{indent(yaml.dump(value).rstrip(), '  ')}")


def _print_table(title: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        say(f"{title}:")
        Table("  ").print([header, *rows])
