"""A work of a release, read whole from the API server. All but `read` is pure."""

from functools import cached_property
from typing import ClassVar, Self
from weakref import WeakValueDictionary

import msgspec

from muster.api.meta import Document, Json, Model
from muster.api.reasons import work as reasons
from muster.api.work import APPLIED, AVAILABLE, WORK_SUMMARIES, WORKS, WorkSummary
from muster.kube.client import Client
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import guess_resource, is_custom
from muster.releases.stamps import last_stamp, valid_stamp
from muster.releases.write_order import WorkState
from muster.works import orphaning, reports
from muster.works.piece_reader import whole


class _Fields(Model):
    spec: dict[str, msgspec.Raw] = {}


class _Manifest:
    """A rollout reads the same manifests for many clusters at once, so each is decoded once while it is in use."""

    _in_use: ClassVar = WeakValueDictionary[bytes, "_Manifest"]()

    def __init__(self, text: bytes) -> None:
        self.body: Json = msgspec.json.decode(text)

    @classmethod
    def of(cls, text: bytes) -> "_Manifest":
        return cls._in_use.get(text) or cls._in_use.setdefault(text, cls(text))


class ReleaseWork:
    """Its manifests are shared with other works, and must not be modified."""

    def __init__(self, document: Document, stored: Document | None = None) -> None:
        """`stored` is the work as the hub has it, if that refers to stored content."""
        self.document, self._stored = document, stored or document
        self.work = WORKS.decode(document.text)
        self._shared = [_Manifest.of(bytes(raw)) for raw in self.work.spec.workload.manifests]
        fields = msgspec.json.decode(document.text, type=_Fields).spec
        self.spec: Json = {key: msgspec.json.decode(raw) for key, raw in fields.items() if key != "workload"}
        self.spec["workload"] = {"manifests": [shared.body for shared in self._shared]}
        self.manifests: list[Json] = [
            shared.body | {"metadata": {"name": ""} | (shared.body.get("metadata") or {})}
            for shared in self._shared
        ]
        self.objects = list(map(identity, self.manifests))
        self.stamp = last_stamp(document)

    @classmethod
    async def read(cls, hub: Client, stored: Document) -> Self:
        """Fetches any content that it refers to."""
        return cls(await whole(hub, stored), stored)

    @cached_property
    def stored_spec(self) -> Json:
        return self.spec if self._stored is self.document else self._stored.json()["spec"]

    @property
    def summary(self) -> WorkSummary:
        return WORK_SUMMARIES.decode(self._stored.text)

    def with_settings(self, settings: Json) -> Json:
        """The spec to write, with these fields replaced and None removing one. Stored content stays as it is."""
        spec = {key: value for key, value in (self.stored_spec | settings).items() if value is not None}
        if "workload" not in settings and "manifestConfigs" in spec:
            stored = self.spec.get("manifestConfigs", [])[len(self.stored_spec.get("manifestConfigs", [])) :]
            spec["manifestConfigs"] = [config for config in spec["manifestConfigs"] if config not in stored]
        return spec

    @cached_property
    def plurals(self) -> dict[tuple[str, str], str]:
        """By group and kind. The revision that knew them may have left the history."""
        rules = orphaning.rules_in(self.work.spec.delete_option)
        plurals = {}
        for manifest, (group, kind, _, name) in zip(self.manifests, self.objects, strict=True):
            guess = guess_resource(manifest["apiVersion"], kind).plural
            named = [rule.resource for rule in rules if (rule.group, rule.name) == (group, name)]
            plurals[group, kind] = named[0] if is_custom(group) and named and guess not in named else guess
        reported = (entry.resource_meta for entry in self.work.status.resource_status.manifests)
        return plurals | {(meta.group, meta.kind): meta.resource for meta in reported if meta.resource}

    @cached_property
    def retained(self) -> set[Identity]:
        ordinals = reports.retained_ordinals(self.document)
        return {which for ordinal, which in enumerate(self.objects) if ordinal in ordinals}

    @cached_property
    def absent(self) -> set[Identity]:
        """The objects that the agent reports as not existing, as after a manifest that was rejected."""
        if APPLIED not in reports.current_conditions(self.work):
            return set()
        return {
            reports.identity_of(entry.resource_meta)
            for entry in self.work.status.resource_status.manifests
            if any(
                condition.type == AVAILABLE and condition.status == "False" for condition in entry.conditions
            )
        }

    def has(self, revision: int, digest: str) -> bool:
        stamp = valid_stamp(self.document)
        return stamp is not None and (stamp.revision, stamp.digest) == (revision, digest)

    def state(self, *, current: bool) -> WorkState:
        work, applied = self.work, reports.applied_objects(self.work)
        acknowledged = {x for x in self.objects if x in applied or (x[0], x[1], "", x[3]) in applied}
        blocker = reports.deletion_blocker(work)
        blocked = (
            blocker.message
            if blocker and (work.deleting or blocker.reason == reasons.FINALIZERS_PENDING)
            else ""
        )
        reported = APPLIED in reports.current_conditions(work)
        return WorkState(self.objects, current, reported, acknowledged, work.deleting, blocked)
