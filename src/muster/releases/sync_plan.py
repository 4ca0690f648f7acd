"""Works out what a source's folder would write to the hub and delete there. The hub and `diff` share this."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.meta import Document, Json, Object, Resource
from muster.api.source import SOURCES, SYNC_STAMP, SYNCED_BY, Source, syncing_source
from muster.api.team import TEAMS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import ApiError, Conflict, Forbidden
from muster.manifests.compare import digest
from muster.releases import definitions
from muster.releases.definitions import Definition, Key, describe
from muster.runtime.tasks import map_concurrently
from muster.sources.gathering import gather
from muster.sources.loading import Loader
from muster.sources.repository import SourceKeys
from muster.sources.tree import TreeReader

ATTEMPTS = 10
_REFUSALS = 400, 403, 404, 413, 422

# By key: the definition's hash and the object's version when the two were last found to agree.
Agreed = dict[Key, tuple[str, object]]


class SyncWrite(NamedTuple):
    definition: Definition
    live: Document | None
    result: Json | None  # Of a dry run. None if its namespace is a new team's, and does not exist yet.


@dataclass
class SyncPlan:
    writes: list[SyncWrite] = field(default_factory=list)
    deletions: dict[Key, tuple[Resource[Any], Object]] = field(default_factory=dict)  # In their order.
    doubt: str = ""  # The deletions, if they need approval.

    @property
    def token(self) -> str:
        return digest(sorted(obj.metadata.uid for _, obj in self.deletions.values()))[:12]


async def read_definitions(reader: TreeReader, source: Source, keys: SourceKeys) -> list[Definition] | None:
    """None if the folder is missing."""
    assert source.spec.sync
    loader = Loader(keys)
    try:
        if not reader.is_file(source.spec.sync.path) and not reader.is_folder(source.spec.sync.path):
            return None
        loaded = await loader.load(await gather(reader, source.spec.sync.path))
        if loaded.chart:
            raise MusterError(f"{source.spec.sync.path} is a chart, and not a folder of definitions")
        return await asyncio.to_thread(definitions.parse_definitions, loaded.manifests, source)
    except MusterError as error:
        raise MusterError(loader.decrypter.scrub(str(error))) from None


async def plan_sync(hub: Client, source: Source, defined: Sequence[Definition], agreed: Agreed) -> SyncPlan:
    """It only reads, and makes dry runs. So one definition that the server refuses stops them all."""
    if len(source.sync_label) > 63:
        raise MusterError("to sync, a source's name and namespace must have at most 62 characters together")
    owned, by_key = await _owned(hub, source), {definition.key: definition for definition in defined}
    new_teams = {name for kind, _, name in by_key if kind == TEAMS.kind}

    async def plan(definition: Definition) -> SyncWrite | None:
        key, (_, namespace, name) = definition.key, definition.key
        if key in owned and agreed.get(key) == (definition.digest, _version(owned[key][1])):
            return None
        live = await hub.find(definition.resource, name, namespace)
        if live and definitions.is_as_defined(definition, live, source):
            agreed[key] = definition.digest, _version(live)
            return None
        if live:
            await _require_free(hub, source, definition, live)
        elif namespace in new_teams and not await hub.find(NAMESPACES, namespace):
            return SyncWrite(definition, None, None)
        return SyncWrite(definition, live, await write_definition(hub, source, definition, live))

    writes = list(filter(None, await map_concurrently(plan, defined, limit=8)))
    owned.pop((SOURCES.kind, source.metadata.namespace, source.name), None)  # It never deletes itself.
    staying = {key: entry for key, entry in owned.items() if not entry[1].deleting}
    deletions = {key: staying[key] for key in reversed(staying) if key not in by_key}
    return SyncPlan(writes, deletions, definitions.doubtful_deletion(staying, by_key))


async def write_definition(
    hub: Client, source: Source, definition: Definition, live: Document | None, result: Json | None = None
) -> Json:
    """It is a dry run, unless it is given the `result` of one."""
    (_, namespace, name), options = (
        definition.key,
        {"fieldValidation": "Strict"} | ({} if result else {"dryRun": "All"}),
    )
    attempts = 0
    while True:
        body = definitions.desired_body(definition, live, source)
        body = definitions.stamped(body, definition, source, result) if result else body
        try:
            return (
                await (
                    hub.replace(definition.resource, body, **options)
                    if live
                    else hub.create(definition.resource, body, **options)
                )
            ).json()
        except Conflict:  # Usually with the controller that writes its status.
            live, attempts = live and await hub.find(definition.resource, name, namespace), attempts + 1
            if not live or attempts == ATTEMPTS:
                raise
        except ApiError as error:
            if error.code not in _REFUSALS:
                raise
            cause = "the server refuses it" if definition.resource.kind == SECRETS.kind else error
            raise MusterError(f"{definition.origin}: {describe(definition.key)}: {cause}") from None


async def _owned(hub: Client, source: Source) -> dict[Key, tuple[Resource[Any], Object]]:
    async def of_kind(resource: Resource[Any]) -> Sequence[Object]:
        namespace, selector = definitions.scope_of(source, resource), f"{SYNCED_BY}={source.sync_label}"
        with suppress(
            Forbidden
        ):  # Such as add-ons, on a hub that runs none. What it cannot see, it never deletes.
            return await hub.list(resource.seen_as(Object), namespace, labels=selector)
        return []

    kinds = definitions.kinds_for(source)
    labelled = {
        (resource.kind, obj.metadata.namespace, obj.name): (resource, obj)
        for resource, found in zip(kinds, await map_concurrently(of_kind, kinds), strict=True)
        for obj in found
    }
    return {
        key: x
        for key, x in labelled.items()
        if definitions.stamp_of(x[1]).owner == definitions.owner_mark(source, key)
    }


async def _require_free(hub: Client, source: Source, definition: Definition, live: Object) -> None:
    what = f"{definition.origin}: {describe(definition.key)}"
    if live.deleting:
        raise MusterError(f"{what} is still being deleted")
    owner = syncing_source(live)
    if owner and live.metadata.labels[SYNCED_BY] != source.sync_label:
        other = await hub.find(SOURCES, *owner)
        if other and other.spec.sync:
            raise MusterError(f"{what} belongs to the source {other.key}")


def _version(obj: Object) -> object:
    meta = obj.metadata
    return meta.uid, meta.generation or meta.resource_version, meta.annotations.get(SYNC_STAMP)
