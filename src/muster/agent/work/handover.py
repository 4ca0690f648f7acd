"""Replaces an AppliedManifestWork that someone deletes while its objects must stay, alone or with its CRD.

The garbage collector would delete the objects, so they are let go of first, and then given to a new record. In
between, which lasts for as long as the CRD is missing, a Secret in the agent's namespace holds the old record.
"""

import asyncio
import hashlib
import zlib
from base64 import b64encode
from typing import Literal

import msgspec

from muster.agent.work import ownership
from muster.agent.work.applied_work import AppliedWorks, inventory_of, owner_reference
from muster.agent.work.object_reader import ObjectReader
from muster.agent.work.tracker import TrackedObject
from muster.api.builtin import SECRETS
from muster.api.meta import Json, Model, Object
from muster.api.reasons import work as reasons
from muster.api.work import APPLIED_WORK_FINALIZER, APPLIED_WORKS, AppliedManifestWork, AppliedWorkStatus
from muster.errors import MusterError
from muster.install.ensure import ensure_namespace
from muster.runtime import logs
from muster.runtime.tasks import map_concurrently

HANDOVER_LABEL = "fleet.muster.dev/handover"
_KEY = "handover"
_SUBSCRIBER = "handover/all"


class _Handover(Model):
    format: Literal[1]
    applied_work: AppliedManifestWork
    owned_uids: list[str]


class Handovers:
    """Only the leader writes these Secrets, so it reads them once."""

    def __init__(self, reader: ObjectReader, applied_works: AppliedWorks, namespace: str) -> None:
        self._reader, self._client, self._applied_works = reader, reader.client, applied_works
        self._namespace, self._anchor = namespace, ownership.Anchor(reader.client)
        self._lock = asyncio.Lock()
        self._secrets: dict[str, tuple[Object, bytes]] | None = None  # By their names.

    async def hand_over(self, applied_work: AppliedManifestWork) -> None:
        async with self._lock:
            secrets, name = await self._load(), _secret_name(applied_work.name)
            live = await self._client.find(APPLIED_WORKS, applied_work.name)
            if name not in secrets and live and live.deleting:
                await self._save(live)
        await self.finish(applied_work.name)

    async def finish(self, applied_work_name: str) -> None:
        """Completes the handover of that AppliedManifestWork, if one is under way. Raises if it cannot yet."""
        await self._finish(_secret_name(applied_work_name))

    async def finish_all(self) -> None:
        async with self._lock:
            names = list(await self._load())
        await map_concurrently(self._finish, names)

    async def _finish(self, name: str) -> None:
        if self._secrets is not None and name not in self._secrets:
            return
        async with self._lock:
            if name not in (secrets := await self._load()):
                return
            secret, data = secrets[name]
            try:
                handover = msgspec.json.decode(zlib.decompress(data), type=_Handover)
            except (zlib.error, msgspec.DecodeError) as error:
                raise MusterError(
                    f"the Secret {secret.key} is damaged, or from a newer Muster: {error}"
                ) from None
            try:
                await self._replace(handover)
            finally:
                self._reader.tracker.keep_only(_SUBSCRIBER)
            await self._client.delete(SECRETS, secret)
            del secrets[name]

    async def _load(self) -> dict[str, tuple[Object, bytes]]:
        if self._secrets is None:
            found = await self._client.list(SECRETS, self._namespace, labels=HANDOVER_LABEL)
            self._secrets = {secret.name: (secret, secret.data.get(_KEY, b"")) for secret in found}
        return self._secrets

    async def _save(self, applied_work: AppliedManifestWork) -> None:
        try:
            objects = [
                tracked.json(tracked.live) for tracked in await self._read(applied_work) if tracked.live
            ]
        finally:
            self._reader.tracker.keep_only(_SUBSCRIBER)
        uids = [
            live["metadata"]["uid"]
            for live in objects
            if ownership.is_owned_by(live, applied_work.metadata.uid)
        ]
        data = b64encode(zlib.compress(msgspec.json.encode(_Handover(1, applied_work, uids)))).decode()
        metadata = {"labels": {HANDOVER_LABEL: "true"}}
        await ensure_namespace(self._client, self._namespace)  # A hosted agent's own is on another cluster.
        self._secrets = None  # They are read again, so that the Secret is found even if the response is lost.
        await self._client.create(
            SECRETS,
            SECRETS.body(_secret_name(applied_work.name), self._namespace, metadata, data={_KEY: data}),
        )
        logs.warning("an AppliedManifestWork was deleted; replacing it", applied_work=applied_work.name)

    async def _replace(self, handover: _Handover) -> None:
        old, informer, owned_uids = (
            handover.applied_work,
            self._applied_works.informer,
            set(handover.owned_uids),
        )
        objects = await self._read(old)
        record = await self._client.find(APPLIED_WORKS, old.name)
        if record and record.deleting:
            await self._let_go(objects, record)
            record = None
        if record is None:
            metadata = {
                "labels": old.metadata.labels,
                "annotations": old.metadata.annotations,
                "finalizers": [APPLIED_WORK_FINALIZER],
            }
            record = await self._applied_works.create(
                APPLIED_WORKS.body(old.name, "", metadata, spec=old.spec)
            )
        record = await informer.update_status(record, AppliedWorkStatus(old.status.applied_resources))
        owner = owner_reference(record)

        async def take(tracked: TrackedObject, live: Json) -> None:
            if live["metadata"]["uid"] in owned_uids:
                await tracked.set_ownership(live, await ownership.owners_with(live, owner, self._anchor))

        await map_concurrently(lambda tracked: tracked.change(lambda live: take(tracked, live)), objects)

    async def _let_go(self, objects: list[TrackedObject], record: AppliedManifestWork) -> None:
        async def let_go(tracked: TrackedObject) -> None:
            await tracked.change(
                lambda live: tracked.set_ownership(live, ownership.owners_without(live, record.metadata.uid))
            )

        await map_concurrently(let_go, objects)
        await self._applied_works.informer.remove_finalizers(record, APPLIED_WORK_FINALIZER)
        if others := ", ".join(name for name in record.metadata.finalizers if name != APPLIED_WORK_FINALIZER):
            raise MusterError(
                f"its AppliedManifestWork was deleted, and waits for the finalizers {others} to be replaced",
                reason=reasons.TERMINATING,
            )

    async def _read(self, applied_work: AppliedManifestWork) -> list[TrackedObject]:
        inventory = inventory_of(applied_work)
        found = await map_concurrently(
            lambda ref: self._reader.read(_SUBSCRIBER, ref, inventory[ref].version), inventory
        )
        return [tracked for tracked in found if tracked]


def _secret_name(applied_work_name: str) -> str:
    return f"applied-work-{hashlib.sha256(applied_work_name.encode()).hexdigest()[:20]}"
