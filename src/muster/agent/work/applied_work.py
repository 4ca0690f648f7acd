"""Maintains each work's AppliedManifestWork, which lists every object before it is applied, so that none can leak.

A status cannot be written at creation, so a new AppliedManifestWork lists its objects in the intent annotation,
which saves a write. Its inventory is the union of that annotation and its status.
"""

import hashlib
from collections.abc import Mapping
from operator import attrgetter
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from muster.agent.work.resolver import ObjectRef, ResolvedManifest
from muster.agent.work.work_cache import WholeWork
from muster.api.meta import Json, Model
from muster.api.reasons import work as reasons
from muster.api.release import PAUSED, REVISION_TIME
from muster.api.work import (
    APPLIED_WORK_FINALIZER,
    APPLIED_WORKS,
    AppliedManifestWork,
    AppliedResource,
    AppliedWorkSpec,
    AppliedWorkStatus,
    ManifestWork,
)
from muster.errors import MusterError, TerminalError
from muster.kube.errors import NotFound
from muster.kube.patch import difference
from muster.runtime.manager import Manager

INTENT = "fleet.muster.dev/intent"
RUNS = "fleet.muster.dev/runs"
LAST_APPLIED = "fleet.muster.dev/last-applied"
MAX_INTENT_BYTES = 100_000  # An object's annotations may total 256 KiB.

Inventory = dict[ObjectRef, AppliedResource]


class JobRun(Model):
    """The state of an object that runs to completion, for the manifest with this digest."""

    digest: str
    state: Literal["Started", "Succeeded", "Failed"]


class LastApplied(Model):
    """The version of its work that the agent last began to apply."""

    format: Literal[1]
    uid: str
    generation: int
    spec_digest: str
    revision_time: str = ""
    held_generation: int = 0  # The work came back at this older generation. A higher one is a new edit.


class _IntentAnnotation(Model):
    format: Literal[1]
    objects: list[tuple[str, str, str, str, str]]  # The version, then the ObjectRef.


class _RunsAnnotation(Model):
    # 2 has the same fields. It stops an agent that would take a work's stored manifests for dropped ones.
    format: Literal[1, 2]
    objects: dict[str, JobRun]


_Annotation = TypeVar("_Annotation", _IntentAnnotation, _RunsAnnotation, LastApplied)


def applied_work_name(hub_hash: str, work_name: str) -> str:
    name = f"{hub_hash}-{work_name}"
    if len(name) > 253:
        return f"{name[:240].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return name


def inventory_of(applied_work: AppliedManifestWork) -> Inventory:
    return _intended(applied_work) | {
        _ref_of(entry): entry for entry in applied_work.status.applied_resources
    }


def job_runs_of(applied_work: AppliedManifestWork) -> dict[str, JobRun]:
    stored = _read_annotation(applied_work, RUNS, _RunsAnnotation)
    return stored.objects if stored else {}


def last_applied_of(applied_work: AppliedManifestWork) -> LastApplied | None:
    return _read_annotation(applied_work, LAST_APPLIED, LastApplied)


def applied_version(work: ManifestWork) -> LastApplied:
    spec = msgspec.json.encode(msgspec.json.decode(msgspec.json.encode(work.spec)), order="sorted")
    meta = work.metadata
    digest = hashlib.sha256(spec).hexdigest()[:32]
    return LastApplied(1, meta.uid, meta.generation, digest, meta.annotations.get(REVISION_TIME, ""))


def inventory_entry(ref: ObjectRef, version: str, uid: str = "") -> AppliedResource:
    return AppliedResource(version, ref.resource, ref.name, ref.group, ref.namespace, uid)


def owner_reference(applied_work: AppliedManifestWork) -> Json:
    return {
        "apiVersion": APPLIED_WORKS.api_version,
        "kind": APPLIED_WORKS.kind,
        "name": applied_work.name,
        "uid": applied_work.metadata.uid,
    }


def is_work_owner(reference: Json) -> bool:
    """Whether an owner reference points to an AppliedManifestWork."""
    in_group = reference.get("apiVersion", "").startswith(f"{APPLIED_WORKS.group}/")
    return bool(in_group) and reference.get("kind") == APPLIED_WORKS.kind


class AppliedWorks:
    def __init__(self, cluster: Manager, hub_hash: str, agent_id: str) -> None:
        self.informer = cluster.informers.of(APPLIED_WORKS)
        self.hub_hash, self.agent_id = hub_hash, agent_id
        self.by_work = self.informer.index(
            "work", lambda applied_work: [applied_work.spec.manifest_work_name]
        )
        self.install_error = ""  # Why their CRD could not be installed again.

    def name_for(self, work_name: str) -> str:
        return applied_work_name(self.hub_hash, work_name)

    def get(self, work_name: str) -> AppliedManifestWork | None:
        return self.informer.get(self.name_for(work_name))

    def from_other_hubs(self, work_name: str) -> list[AppliedManifestWork]:
        """This agent's records of a work of that name, from before the hub got another address."""
        return [
            applied_work
            for applied_work in self.by_work[work_name]
            if applied_work.spec.agent_id == self.agent_id and applied_work.spec.hub_hash != self.hub_hash
        ]

    def work_names(self, applied_work: AppliedManifestWork) -> list[str]:
        """A `keys` function for `watch`: the name of its work, if that is on this agent's hub."""
        return [applied_work.spec.manifest_work_name] if applied_work.spec.hub_hash == self.hub_hash else []

    async def create(self, body: Json) -> AppliedManifestWork:
        try:
            return await self.informer.create(body)
        except NotFound:
            cause = f", and cannot be installed again: {self.install_error}" if self.install_error else ""
            raise MusterError(
                f"the CRD {APPLIED_WORKS.full_name} is missing from the cluster{cause};"
                " the agent changes nothing until it is back",
                reason=reasons.SERVER_UNAVAILABLE,
            ) from None

    async def ensure(
        self, work: ManifestWork, manifests: list[ResolvedManifest], version: LastApplied
    ) -> AppliedManifestWork:
        """Creates or updates the work's AppliedManifestWork so that it lists every object that the work may own."""
        desired = {
            manifest.ref: inventory_entry(manifest.ref, manifest.resource.version)
            for manifest in manifests
            if manifest.resource and manifest.owned
        }
        spec = AppliedWorkSpec(self.hub_hash, work.name, self.agent_id)
        applied_work = self.get(work.name)
        annotations = {LAST_APPLIED: msgspec.json.encode(version).decode()}
        if applied_work is None:
            intent = _encode_intent(desired)
            metadata = {
                "labels": work.metadata.labels,
                "finalizers": [APPLIED_WORK_FINALIZER],
                "annotations": annotations
                | _runs_annotation(None, work)
                | ({INTENT: intent} if intent and len(intent) <= MAX_INTENT_BYTES else {}),
            }
            applied_work = await self.create(
                APPLIED_WORKS.body(self.name_for(work.name), "", metadata, spec=spec)
            )
        patch = {"spec": changes} if (changes := difference(applied_work.spec, spec)) else {}
        present = applied_work.metadata.annotations
        changes = annotations if last_applied_of(applied_work) != version else {}
        if (
            changed := changes
            | _runs_annotation(applied_work, work)
            | dict.fromkeys({PAUSED} & present.keys())
        ):
            patch["metadata"] = {"annotations": changed}
        applied_work = await self.informer.update(applied_work, patch)
        applied_work = await self.informer.add_finalizers(applied_work, APPLIED_WORK_FINALIZER)
        inventory = inventory_of(applied_work)
        if desired.keys() - inventory.keys():
            return await self._write_status(applied_work, desired | inventory)
        return applied_work

    async def save(
        self, applied_work: AppliedManifestWork, inventory: Inventory, runs: Mapping[str, JobRun]
    ) -> AppliedManifestWork:
        """Stores exactly this inventory. An entry without a UID is an object that does not exist yet."""
        intended = _intended(applied_work)
        annotations = {
            INTENT: _encode_intent({ref: entry for ref, entry in intended.items() if ref in inventory}),
            RUNS: _encode_runs(_runs_format(applied_work), runs),
        }
        stored = applied_work.metadata.annotations
        if changed := {key: text for key, text in annotations.items() if text != stored.get(key)}:
            applied_work = await self.informer.update(applied_work, {"metadata": {"annotations": changed}})
        return await self._write_status(
            applied_work, {ref: entry for ref, entry in inventory.items() if entry.uid or ref not in intended}
        )

    async def pause(self, applied_work: AppliedManifestWork) -> AppliedManifestWork:
        """Until `ensure`, an agent that starts without its hub leaves the work alone, however old its copy is."""
        is_marked = PAUSED in applied_work.metadata.annotations
        return await self.informer.update(
            applied_work, {} if is_marked else {"metadata": {"annotations": {PAUSED: "true"}}}
        )

    async def set_last_applied(self, applied_work: AppliedManifestWork, version: LastApplied) -> None:
        annotations = {LAST_APPLIED: msgspec.json.encode(version).decode()}
        await self.informer.update(applied_work, {"metadata": {"annotations": annotations}})

    async def set_eviction_start(
        self, applied_work: AppliedManifestWork, time: str | None
    ) -> AppliedManifestWork:
        return await self.informer.update_status(
            applied_work, replace(applied_work.status, eviction_start_time=time)
        )

    async def _write_status(
        self, applied_work: AppliedManifestWork, inventory: Inventory
    ) -> AppliedManifestWork:
        entries = sorted(
            inventory.values(), key=attrgetter("group", "version", "resource", "namespace", "name")
        )
        return await self.informer.update_status(applied_work, AppliedWorkStatus(entries))


def _runs_format(applied_work: AppliedManifestWork | None) -> Literal[1, 2]:
    stored = applied_work and _read_annotation(applied_work, RUNS, _RunsAnnotation)
    return stored.format if stored else 1


def _encode_runs(format: Literal[1, 2], runs: Mapping[str, JobRun]) -> str | None:
    return (
        msgspec.json.encode(_RunsAnnotation(format, dict(runs)), order="sorted").decode()
        if runs or format > 1
        else None
    )


def _runs_annotation(applied_work: AppliedManifestWork | None, work: ManifestWork) -> Json:
    """Empty if it has the format that the work calls for."""
    format: Literal[1, 2] = 2 if isinstance(work, WholeWork) else 1
    if _runs_format(applied_work) == format:
        return {}
    return {RUNS: _encode_runs(format, job_runs_of(applied_work) if applied_work else {})}


def _ref_of(entry: AppliedResource) -> ObjectRef:
    return ObjectRef(entry.group, entry.resource, entry.namespace, entry.name)


def _intended(applied_work: AppliedManifestWork) -> Inventory:
    intent = _read_annotation(applied_work, INTENT, _IntentAnnotation)
    objects = intent.objects if intent else []
    return {ObjectRef(*ref): inventory_entry(ObjectRef(*ref), version) for version, *ref in objects}


def _encode_intent(inventory: Inventory) -> str | None:
    objects = [(entry.version, *ref) for ref, entry in inventory.items()]
    return msgspec.json.encode(_IntentAnnotation(1, objects)).decode() if objects else None


def _read_annotation(
    applied_work: AppliedManifestWork, key: str, model: type[_Annotation]
) -> _Annotation | None:
    text = applied_work.metadata.annotations.get(key)
    try:
        return msgspec.json.decode(text, type=model) if text else None
    except msgspec.DecodeError as error:
        raise TerminalError(
            f"the annotation {key} on {applied_work.name} is damaged, or from a newer Muster: {error}"
        ) from None
