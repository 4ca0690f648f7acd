"""The AppliedManifestWork of each work: every object is on it before it is applied, so none can leak.

A status cannot be written at creation, so a new record lists its objects in an annotation, which saves a write.
What a record holds is the union of the two.
"""

import hashlib
from collections.abc import Mapping
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from muster.agent.work.plan import Item, Ref
from muster.api.meta import Json, Model
from muster.api.work import (
    RECORD_FINALIZER,
    RECORDS,
    AppliedManifestWork,
    AppliedResource,
    ManifestWork,
    RecordSpec,
    RecordStatus,
)
from muster.errors import MusterError
from muster.kube.patch import difference
from muster.runtime.manager import Manager

INTENT = "fleet.muster.dev/intent"
RUNS = "fleet.muster.dev/runs"
MAX_INTENT_BYTES = 100_000  # An object's annotations may total 256 KiB.

Entries = dict[Ref, AppliedResource]


class Intent(Model):
    format: Literal[1]
    objects: list[tuple[str, str, str, str, str]]  # Version, then the Ref.


class Run(Model):
    """How far an object that runs to completion got, with the manifest of this digest."""

    digest: str
    state: Literal["Started", "Succeeded", "Failed"]


class Runs(Model):
    format: Literal[1]
    objects: dict[str, Run]


Note = TypeVar("Note", Intent, Runs)


def entries(record: AppliedManifestWork) -> Entries:
    return _intended(record) | {ref_of(each): each for each in record.status.applied_resources}


def runs(record: AppliedManifestWork) -> dict[str, Run]:
    stored = _read(record, RUNS, Runs)
    return stored.objects if stored else {}


def entry(ref: Ref, version: str, uid: str = "") -> AppliedResource:
    return AppliedResource(version, ref.resource, ref.name, ref.group, ref.namespace, uid)


def ref_of(applied: AppliedResource) -> Ref:
    return Ref(applied.group, applied.resource, applied.namespace, applied.name)


def owner_reference(record: AppliedManifestWork) -> Json:
    return {
        "apiVersion": RECORDS.api_version,
        "kind": RECORDS.kind,
        "name": record.name,
        "uid": record.metadata.uid,
    }


def is_record_reference(reference: Json) -> bool:
    return reference.get("kind") == RECORDS.kind and reference.get("apiVersion", "").startswith(
        f"{RECORDS.group}/"
    )


class Records:
    def __init__(self, cluster: Manager, hub_hash: str, agent_id: str) -> None:
        self.informer = cluster.informers.of(RECORDS)
        self.hub_hash, self.agent_id = hub_hash, agent_id

    def name_for(self, work_name: str) -> str:
        name = f"{self.hub_hash}-{work_name}"
        if len(name) > 253:
            return f"{name[:240].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        return name

    def of(self, work_name: str) -> AppliedManifestWork | None:
        return self.informer.get(self.name_for(work_name))

    def work_names(self, record: AppliedManifestWork) -> list[str]:
        """The keys for `watch`: the work on our hub that the record is for."""
        return [record.spec.manifest_work_name] if record.spec.hub_hash == self.hub_hash else []

    async def announce(self, work: ManifestWork, items: list[Item]) -> AppliedManifestWork:
        """Makes sure that the work has a record, and that it holds every object that the work may come to own."""
        wanted = {
            item.ref: entry(item.ref, item.resource.version) for item in items if item.resource and item.owned
        }
        spec = RecordSpec(self.hub_hash, work.name, self.agent_id)
        record = self.of(work.name)
        if record is None:
            intent = _intent(wanted)
            metadata = {
                "labels": work.metadata.labels,
                "finalizers": [RECORD_FINALIZER],
                "annotations": {INTENT: intent} if intent and len(intent) <= MAX_INTENT_BYTES else {},
            }
            record = await self.informer.create(
                RECORDS.body(self.name_for(work.name), "", metadata, spec=spec)
            )
        if patch := difference(record.spec, spec):
            record = await self.informer.update(record, {"spec": patch})
        record = await self.informer.add_finalizers(record, RECORD_FINALIZER)
        held = entries(record)
        return await self._write_status(record, wanted | held) if wanted.keys() - held.keys() else record

    async def settle(
        self, record: AppliedManifestWork, held: Entries, done: Mapping[str, Run]
    ) -> AppliedManifestWork:
        """Makes the record hold just these objects. An entry without a UID is one that does not exist yet."""
        intended = _intended(record)
        annotations = {
            INTENT: _intent({ref: each for ref, each in intended.items() if ref in held}),
            RUNS: msgspec.json.encode(Runs(1, dict(done)), order="sorted").decode() if done else None,
        }
        if changed := {
            key: text for key, text in annotations.items() if text != record.metadata.annotations.get(key)
        }:
            record = await self.informer.update(record, {"metadata": {"annotations": changed}})
        return await self._write_status(
            record, {r: each for r, each in held.items() if each.uid or r not in intended}
        )

    async def _write_status(self, record: AppliedManifestWork, held: Entries) -> AppliedManifestWork:
        listed = sorted(held.values(), key=lambda x: (x.group, x.version, x.resource, x.namespace, x.name))
        return await self.informer.update_status(record, RecordStatus(listed))

    async def mark_evicting(self, record: AppliedManifestWork, since: str | None) -> AppliedManifestWork:
        return await self.informer.update_status(record, replace(record.status, eviction_start_time=since))


def _intended(record: AppliedManifestWork) -> Entries:
    intent = _read(record, INTENT, Intent)
    return {Ref(*ref): entry(Ref(*ref), version) for version, *ref in intent.objects} if intent else {}


def _intent(held: Entries) -> str | None:
    objects = [(each.version, *ref) for ref, each in held.items()]
    return msgspec.json.encode(Intent(1, objects)).decode() if objects else None


def _read(record: AppliedManifestWork, annotation: str, model: type[Note]) -> Note | None:
    text = record.metadata.annotations.get(annotation)
    try:
        return msgspec.json.decode(text, type=model) if text else None
    except msgspec.DecodeError as error:
        raise MusterError(
            f"the annotation {annotation} on {record.name} is damaged, or from a newer Muster: {error}"
        ) from None
