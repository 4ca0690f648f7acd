"""Resolves each of a work's manifests to its API resource and to the settings that apply to it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from muster import clock
from muster.api import work as api
from muster.api.meta import Document, Json, Resource, interned
from muster.api.release import REPLACE, TAKES_OVER
from muster.api.rollback import ROLLBACK
from muster.api.work import ConditionRule, FeedbackRule, ManifestWork, ResourceMeta, UpdateStrategy
from muster.errors import MusterError
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import Unreachable
from muster.manifests.autoscaling import Autoscaler, autoscalers_among
from muster.manifests.compare import digest
from muster.manifests.health import health_rules
from muster.manifests.identity import identity, title
from muster.manifests.immutable import may_replace
from muster.manifests.kinds import Definitions, group_kind, resources_defined_by
from muster.manifests.manifest import ManifestError
from muster.manifests.prepare import normalized
from muster.works.configs import configs_for
from muster.works.orphaning import fallbacks_of, orphans_all, rules_in
from muster.works.reports import retained_ordinals
from muster.works.sealing import PrivateKeys, opened
from muster.works.teams import only_needs_namespace, team_of

CRD_WAIT_SECONDS = 5


class ObjectRef(NamedTuple):
    """Identifies an object regardless of its API version."""

    group: str
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{resource} {self.namespace}/{self.name}" if self.namespace else f"{resource} {self.name}"


@dataclass
class ResolvedManifest:
    ordinal: int
    body: Json
    resource: Resource[Document] | None = None  # None if the manifest does not identify an object.
    error: MusterError | None = None  # Why it cannot be applied at all.
    crd_pending: bool = False  # Its CRD is in the same work, and is not served yet.
    strategy: UpdateStrategy = field(default_factory=UpdateStrategy)
    feedback_rules: list[FeedbackRule] = field(default_factory=list)
    condition_rules: list[ConditionRule] = field(default_factory=list)
    # Its rules were the CEL form of the built-in health checks, which the agent runs directly instead.
    built_in_rules: bool = False
    replaceable: bool = False  # It may be deleted and recreated to change an immutable field.
    owned: bool = False  # The object is deleted with the work, or when it leaves the work.
    retained: bool = False  # It only keeps its object from being pruned, and is neither written nor judged.
    digest: str = ""
    takes_over: bool = False  # It describes the whole object, so what kubectl or helm wrote before can go.
    claims: bool = (
        False  # Its work takes over from helm, so a retained object that has no owner becomes its own.
    )
    rollback: bool = False  # Its work goes back to an earlier revision.
    autoscaler: Autoscaler | None = None  # One in the same work that targets it, and may not exist yet.

    @property
    def name(self) -> str:
        return interned(str(self.body["metadata"].get("name", "")))

    @property
    def namespace(self) -> str:
        return interned(str(self.body["metadata"].get("namespace") or ""))

    @property
    def ref(self) -> ObjectRef:
        plural = self.resource.plural if self.resource else ""
        return ObjectRef(group_kind(self.body)[0], plural, self.namespace, self.name)

    @property
    def title(self) -> str:
        return title((*group_kind(self.body), self.namespace, self.name))

    def resource_meta(self) -> ResourceMeta:
        ref, version = self.ref, self.body["apiVersion"].rpartition("/")[2]
        return ResourceMeta(
            self.ordinal, ref.group, version, self.body["kind"], ref.resource, ref.name, ref.namespace
        )


class ManifestResolver:
    def __init__(self, discovery: Discovery, keys: PrivateKeys | None = None) -> None:
        """Without `keys`, a sealed Secret is identified, but has an error."""
        self.discovery, self._keys = discovery, {} if keys is None else keys

    async def resolve(self, work: ManifestWork) -> list[ResolvedManifest]:
        started = clock.monotonic()
        manifests = [
            ResolvedManifest(index, _decode(raw)) for index, raw in enumerate(work.spec.workload.manifests)
        ]
        defined = resources_defined_by(manifest.body for manifest in manifests)
        autoscalers = autoscalers_among(manifest.body for manifest in manifests)
        first_ordinals: dict[ObjectRef, int] = {}
        retained, is_orphaned = retained_ordinals(work), orphan_test(work)
        for manifest in manifests:
            manifest.retained = manifest.ordinal in retained
            try:
                await self._find_resource(manifest, defined, started)
                configure(manifest, work)
                manifest.owned = manifest.strategy.type != "ReadOnly" and not is_orphaned(manifest.ref)
                if not manifest.retained:
                    manifest.body = opened(manifest.body, self._keys)
                manifest.body = normalized(manifest.body)
                manifest.digest = digest(manifest.body)
                manifest.autoscaler = autoscalers.get(identity(manifest.body)) if autoscalers else None
                if (earlier := first_ordinals.setdefault(manifest.ref, manifest.ordinal)) != manifest.ordinal:
                    raise ManifestError(f"manifest {earlier} is the same object")
            except Unreachable:
                raise
            except MusterError as error:
                manifest.error = error
        return manifests

    async def wait_until_served(self, manifest: ResolvedManifest) -> None:
        """A CRD is served a moment after it is created. Waiting for that avoids reporting a spurious failure."""
        deadline = clock.monotonic() + CRD_WAIT_SECONDS
        while True:
            try:
                await self.discovery.resolve(manifest.body["apiVersion"], manifest.body["kind"])
                return
            except UnknownKind:
                if clock.monotonic() > deadline:
                    raise
            await clock.sleep(0.1)

    async def _find_resource(self, manifest: ResolvedManifest, defined: Definitions, started: float) -> None:
        kind = manifest.body["apiVersion"], manifest.body["kind"]
        try:
            resource = await self.discovery.resolve(*kind, fresh_since=started)
        except UnknownKind:
            if kind not in defined:
                raise
            resource, manifest.crd_pending = defined[kind], True
        if not resource.namespaced:
            manifest.body["metadata"].pop("namespace", None)
        elif not manifest.namespace:
            raise ManifestError("metadata.namespace is missing")
        resource.path(
            manifest.name, manifest.namespace
        )  # Raises for a name that is not a valid path segment.
        manifest.resource = resource


def configure(manifest: ResolvedManifest, work: ManifestWork) -> None:
    """Fills in the manifest's settings. Each comes from the first matching manifestConfigs entry that has it."""
    ref = manifest.ref
    configs = configs_for(work.spec.manifest_configs, *ref)
    manifest.feedback_rules = next((config.feedback_rules for config in configs if config.feedback_rules), [])
    manifest.condition_rules = next(
        (config.condition_rules for config in configs if config.condition_rules), []
    )
    if manifest.condition_rules and manifest.condition_rules == health_rules(*group_kind(manifest.body)):
        manifest.built_in_rules, manifest.condition_rules = True, []
    manifest.replaceable = may_replace(
        manifest.body, work_allows=work.metadata.annotations.get(REPLACE) == "true"
    )
    manifest.takes_over = work.metadata.annotations.get(api.DEFAULT_STRATEGY) == "ServerSideApply"
    manifest.claims = work.metadata.annotations.get(TAKES_OVER) == "true"
    manifest.rollback = work.metadata.annotations.get(ROLLBACK) == "true"
    strategy = next((config.update_strategy for config in configs if config.update_strategy), None)
    manifest.strategy = strategy or _default_strategy(work)
    annotations = manifest.body["metadata"].get("annotations") or {}
    if annotations.get(api.CREATE_ONLY) == "true" and manifest.strategy.type != "ReadOnly":
        manifest.strategy = UpdateStrategy("CreateOnly")
    if team_of(work) and only_needs_namespace(manifest.body):
        manifest.strategy = UpdateStrategy("ReadOnly")


def orphan_test(work: ManifestWork) -> Callable[[ObjectRef], bool]:
    """Tells whether the work's deleteOption says to leave an object in place."""
    option = work.spec.delete_option
    if orphans_all(option):
        return lambda _: True
    # Fallback rules are for OCM's agent, which cannot check what a deletion would take along.
    orphans = {ObjectRef(*rule) for rule in set(rules_in(option)) - fallbacks_of(work)}
    return lambda ref: ref in orphans


def _default_strategy(work: ManifestWork) -> UpdateStrategy:
    if work.metadata.annotations.get(api.DEFAULT_STRATEGY) == "ServerSideApply":
        return UpdateStrategy("ServerSideApply", api.ServerSideApply(force=True))
    return UpdateStrategy()


def _decode(raw: msgspec.Raw) -> Json:
    """The hub has validated apiVersion, kind and the types in metadata, but a manifest may lack metadata."""
    body: Json = msgspec.json.decode(raw)
    return body | {"metadata": body.get("metadata") or {}}
