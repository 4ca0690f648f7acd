"""Reads a work into items: each manifest with its resource and the settings that apply to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from muster import clock
from muster.api import work as api
from muster.api.meta import Document, Json, Resource
from muster.api.release import FALLBACK_ORPHANS, KEEP_OCCUPIED, REPLACE
from muster.api.work import (
    ConditionRule,
    FeedbackRule,
    ManifestWork,
    ResourceMeta,
    UpdateStrategy,
)
from muster.errors import MusterError
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import Unreachable
from muster.manifests.compare import digest
from muster.manifests.health import health_rules
from muster.manifests.kinds import Definitions, defined_by, group_kind
from muster.manifests.prepare import ManifestError, cleaned
from muster.manifests.replace import may_replace
from muster.works.configs import configs_for

NEW_KIND_SECONDS = 5


class Ref(NamedTuple):
    """An object, whatever version it is seen at."""

    group: str
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{resource} {self.namespace}/{self.name}" if self.namespace else f"{resource} {self.name}"


@dataclass
class Item:
    ordinal: int
    body: Json
    resource: Resource[Document] | None = None  # None if the manifest does not say which object it means.
    error: str = ""  # Why it cannot be applied at all.
    new_kind: bool = False  # Its CRD is in the same work, and is not served yet.
    strategy: UpdateStrategy = field(default_factory=UpdateStrategy)
    feedback_rules: list[FeedbackRule] = field(default_factory=list)
    condition_rules: list[ConditionRule] = field(default_factory=list)
    judged: bool = False  # Its rules only spell out the built-in health table, which is run instead.
    replaceable: bool = False  # It may be deleted and made again, to change an immutable field.
    owned: bool = False  # Whether the object goes when the work lets go of it.
    digest: str = ""

    @property
    def name(self) -> str:
        return str(self.body["metadata"].get("name", ""))

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace") or "")

    @property
    def ref(self) -> Ref:
        return Ref(
            group_kind(self.body)[0], self.resource.plural if self.resource else "", self.namespace, self.name
        )

    @property
    def title(self) -> str:
        return (
            f"{self.body['kind']} {self.namespace}/{self.name}"
            if self.namespace
            else f"{self.body['kind']} {self.name}"
        )

    def meta(self) -> ResourceMeta:
        ref, version = self.ref, self.body["apiVersion"].rpartition("/")[2]
        return ResourceMeta(
            self.ordinal, ref.group, version, self.body["kind"], ref.resource, ref.name, ref.namespace
        )


class Planner:
    def __init__(self, discovery: Discovery) -> None:
        self.discovery = discovery

    async def plan(self, work: ManifestWork) -> list[Item]:
        began = clock.monotonic()
        items = [Item(i, _decode(raw)) for i, raw in enumerate(work.spec.workload.manifests)]
        defined = defined_by(item.body for item in items)
        first_with: dict[Ref, int] = {}
        for item in items:
            try:
                await self._resolve(item, defined, began)
                configure(item, work)
                item.body = cleaned(item.body)
                item.digest = digest(item.body)
                if (earlier := first_with.setdefault(item.ref, item.ordinal)) != item.ordinal:
                    raise ManifestError(f"manifest {earlier} is the same object")
            except Unreachable:
                raise
            except MusterError as error:
                item.error = str(error)
        return items

    async def await_kind(self, item: Item) -> None:
        """A CRD is served a moment after it is created. Waiting spares the work a failure that is none."""
        deadline = clock.monotonic() + NEW_KIND_SECONDS
        while True:
            try:
                await self.discovery.resolve(item.body["apiVersion"], item.body["kind"])
                return
            except UnknownKind:
                if clock.monotonic() > deadline:
                    raise
            await clock.sleep(0.1)

    async def _resolve(self, item: Item, defined: Definitions, began: float) -> None:
        kind = item.body["apiVersion"], item.body["kind"]
        try:
            resource = await self.discovery.resolve(*kind, fresh_since=began)
        except UnknownKind:
            if kind not in defined:
                raise
            resource, item.new_kind = defined[kind], True
        if not resource.namespaced:
            item.body["metadata"].pop("namespace", None)
        elif not item.namespace:
            raise ManifestError("it names no namespace")
        resource.path(item.name, item.namespace)  # Refuses a name that is no path segment.
        item.resource = resource


def configure(item: Item, work: ManifestWork) -> None:
    """Each setting comes from the first matching entry that has it."""
    ref = item.ref
    configs = configs_for(work.spec.manifest_configs, *ref)
    item.feedback_rules = next((each.feedback_rules for each in configs if each.feedback_rules), [])
    item.condition_rules = next((each.condition_rules for each in configs if each.condition_rules), [])
    if item.condition_rules and item.condition_rules == health_rules(*group_kind(item.body)):
        item.judged, item.condition_rules = True, []
    item.replaceable = may_replace(item.body, generally=work.metadata.annotations.get(REPLACE) == "true")
    item.strategy = next(
        (each.update_strategy for each in configs if each.update_strategy), None
    ) or _default(work)
    annotations = item.body["metadata"].get("annotations") or {}
    if annotations.get(api.CREATE_ONLY) == "true" and item.strategy.type != "ReadOnly":
        item.strategy = UpdateStrategy("CreateOnly")
    item.owned = item.strategy.type != "ReadOnly" and not is_orphaned(work, ref)


def is_orphaned(work: ManifestWork, ref: Ref) -> bool:
    option = work.spec.delete_option
    if option is None or option.propagation_policy != "SelectivelyOrphan":
        return option is not None and option.propagation_policy == "Orphan"
    notes = work.metadata.annotations
    checked = notes.get(FALLBACK_ORPHANS, "").split(",") if notes.get(KEEP_OCCUPIED) == "true" else []
    if not ref.namespace and f"{ref.resource}/{ref.name}" in checked:
        return False
    rules = option.selectively_orphans.orphaning_rules if option.selectively_orphans else []
    return any(Ref(rule.group, rule.resource, rule.namespace, rule.name) == ref for rule in rules)


def _default(work: ManifestWork) -> UpdateStrategy:
    if work.metadata.annotations.get(api.DEFAULT_STRATEGY) == "ServerSideApply":
        return UpdateStrategy("ServerSideApply", api.ServerSideApply(force=True))
    return UpdateStrategy()


def _decode(raw: msgspec.Raw) -> Json:
    """The hub has checked apiVersion, kind and the types in metadata, but a manifest may lack metadata."""
    body: Json = msgspec.json.decode(raw)
    return body | {"metadata": body.get("metadata") or {}}
