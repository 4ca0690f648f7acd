"""Creates or updates a Release from what `muster apply` was given."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from muster import clock
from muster.admin.releases import control
from muster.admin.releases.carry_over import HealthRuleChanges, merged_health_rules
from muster.admin.releases.inputs import RevisionInputs, pack_inputs, save_inputs
from muster.api.builtin import SECRETS
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.cluster_release import CLUSTER_RELEASES, ClusterRelease
from muster.api.meta import Json, LabelSelector, Object, object_key
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, PLACEMENTS, placement_label
from muster.api.reasons import release as reasons
from muster.api.release import (
    RELEASE_FINALIZER,
    RELEASE_LABEL,
    RELEASE_NAMESPACE,
    RELEASES,
    DeletionPolicy,
    Release,
    ReleaseSpec,
    StoredContent,
    TakeOver,
    Targets,
)
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.kube.patch import difference
from muster.kube.selectors import matcher
from muster.manifests.kinds import group_kind
from muster.releases import dependencies, stamps, store, waves
from muster.releases.build_request import request_of
from muster.releases.targets import admits
from muster.releases.variants import Variants
from muster.scheduling.selection import read_selection

_FAILING_PHASES = "Failed", "Degraded", "RollingBack", "RolledBack"
_WORK_METADATA = WORKS.seen_as(Object)
_CLEAN_UP_SECONDS = 10

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class ReleaseSettings:
    """What the user asked for. Settings that are None, or not in `rollout`, stay as the release has them."""

    name: str
    namespace: str
    targets: Targets
    based_on: Release | None  # The release from which it has kept what it was not given.
    rollout: dict[str, Any] = field(default_factory=dict)
    max_removal: int | str | None = None
    deletion: DeletionPolicy | None = None
    health_rules: HealthRuleChanges | None = None
    depends_on: list[str] | None = None
    replace: bool = False
    prune: bool = False
    no_hooks: bool = False
    take_over: bool = False
    chart_kinds: Collection[tuple[str, str]] = ()  # Those in a render of its chart, if it has health rules.


@dataclass(frozen=True, kw_only=True)
class ReleaseRequest(ReleaseSettings):
    """With content from the user's own machine."""

    content: Variants
    source: str
    inputs: RevisionInputs

    @property
    def needs_controller(self) -> bool:
        """Whether it asks for more than the same manifests on a fixed list of clusters."""
        scheduled = self.targets.placement or self.targets.count or self.prune or self.max_removal is not None
        configured = (
            self.rollout
            or self.replace
            or self.deletion
            or self.health_rules
            or self.take_over
            or self.depends_on
        )
        return bool(scheduled or configured or self.content.varies or self.namespace != RELEASE_NAMESPACE)


@dataclass(frozen=True)
class ResolvedTargets:
    """The clusters that a request selects, and those that already have the release."""

    eligible: Sequence[ManagedCluster]  # A count chooses among these.
    works: dict[str, list[Object]]  # The release's, by cluster.


async def list_works(hub: Client, name: str, namespace: str) -> dict[str, list[Object]]:
    """The metadata of an application's works, by cluster, whether a release or `apply --direct` wrote them."""
    works: dict[str, list[Object]] = {}
    for work in await hub.list(_WORK_METADATA, labels=stamps.selector_for(name, namespace)):
        if stamps.owner_of(work):
            works.setdefault(work.metadata.namespace, []).append(work)
    return works


async def list_records(hub: Client, name: str, namespace: str) -> dict[str, ClusterRelease]:
    """By cluster. Empty on a hub that has no releases."""
    with suppress(NotFound):
        records = await hub.list(CLUSTER_RELEASES, labels=stamps.selector_for(name, namespace))
        return {record.metadata.namespace: record for record in records}
    return {}


async def require_free_name(hub: Client, name: str, clusters: Sequence[ManagedCluster]) -> None:
    """Raises if someone else's work on one of the clusters has the application's name."""
    names, owner = {cluster.name for cluster in clusters}, object_key(name, RELEASE_NAMESPACE)
    for work in await hub.list(_WORK_METADATA, fields=f"metadata.name={name}"):
        if work.metadata.namespace in names and owner not in stamps.owner_of(work):
            raise MusterError(f"the work {work.key} was not made by `muster apply`; choose another name")


async def placement_clusters(hub: Client, name: str, namespace: str) -> frozenset[str] | None:
    """None if there is no such Placement."""
    if (placement := await hub.find(PLACEMENTS, name, namespace)) is None:
        return None
    decisions = await hub.list(DECISIONS, namespace, labels=f"{PLACEMENT_LABEL}={placement_label(name)}")
    return read_selection(name, placement, decisions).clusters


async def resolve_targets(hub: Client, request: ReleaseSettings) -> ResolvedTargets:
    clusters = list(filter(admits(request.targets), await hub.list(CLUSTERS)))
    if name := request.targets.placement:
        if (selected := await placement_clusters(hub, name, request.namespace)) is None:
            raise MusterError(f"there is no Placement {name} in {request.namespace}, so nothing was done")
        clusters = [cluster for cluster in clusters if cluster.name in selected]
    eligible = [cluster for cluster in clusters if cluster.takes_work]
    return ResolvedTargets(eligible, await list_works(hub, request.name, request.namespace))


async def record_release(hub: Client, request: ReleaseRequest, resolved: ResolvedTargets) -> Release:
    """If it fails or is cancelled, it deletes the content that it has stored and that no release names."""
    name, namespace, packed = request.name, request.namespace, request.content.packed

    write = await prepare_write(hub, request, resolved, lambda old: desired_spec(request, old, resolved))
    inputs = pack_inputs(request.inputs)
    secrets = await hub.list(SECRETS.seen_as(Object), namespace, labels=f"{RELEASE_LABEL}={name}")
    if packed.digest in map(store.digest_in, secrets):
        # A revision or another command has this content, so a failure must leave it and its inputs alone.
        await store.save(hub, name, namespace, packed)
        release = await write()
        await save_inputs(hub, name, namespace, packed.digest, inputs)
        return release
    stored = None
    try:
        await _uninterrupted(store.save(hub, name, namespace, packed))
        await _uninterrupted(save_inputs(hub, name, namespace, packed.digest, inputs))
        stored = clock.now()
        return await _uninterrupted(write())
    except BaseException:
        with suppress(MusterError, TimeoutError):  # The first error is the one to report.
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await _discard_unnamed(hub, request, stored or clock.now())
        raise


async def prepare_write(
    hub: Client,
    request: ReleaseSettings,
    resolved: ResolvedTargets,
    desired: Callable[[Release | None], ReleaseSpec],
    annotations: Mapping[str, str] | None = None,
) -> Callable[[], Coroutine[Any, Any, Release]]:
    """Checks all that can be checked before anything is stored. The result writes the release."""
    name, namespace, metadata = (
        request.name,
        request.namespace,
        {"annotations": annotations} if annotations else {},
    )

    def spec_after(old: Release | None) -> ReleaseSpec:
        if old and old.deleting:
            raise MusterError(f"{name} is still being deleted; apply again once it is gone")
        if _kept_from(old) != _kept_from(request.based_on):
            raise MusterError(f"someone else has changed {name} meanwhile, so nothing was done")
        return desired(old)

    async def write() -> Release:
        if old is None:
            # With the finalizer from the start, adopted works can never be left behind.
            body = RELEASES.body(name, namespace, {"finalizers": [RELEASE_FINALIZER], **metadata}, spec=spec)
            with suppress(Conflict):
                return await hub.create(RELEASES, body)
        extra = {"metadata": metadata} if metadata else {}
        return await control.patch_release(
            hub, name, namespace, lambda old: spec_patch(old, spec_after(old)) | extra
        )

    if namespace == RELEASE_NAMESPACE:  # Elsewhere, the names of the works include the namespace.
        await require_free_name(hub, name, resolved.eligible)
    spec = spec_after(old := await control.find(hub, name, namespace))
    if dependencies.awaited(spec):
        specs = {other.name: other.spec for other in await hub.list(RELEASES, namespace)} | {name: spec}
        dependencies.check_no_cycle(name, specs.get)
        if missing := [other for other in dependencies.awaited(spec) if other not in specs]:
            raise MusterError(f"there is no release {missing[0]} for {name} to wait for, so nothing was done")
    return write


def _kept_from(release: Release | None) -> object:
    if release is None:
        return None
    spec = release.spec
    inline = spec.manifests, spec.patches, spec.default_namespace, spec.create_namespace
    return release.metadata.uid, spec.targets, request_of(spec) if spec.is_built else spec.content, inline


async def _uninterrupted(write: Coroutine[Any, Any, Result]) -> Result:
    """Lets a write finish before a cancellation goes on, or it could arrive after the clean-up."""
    task = asyncio.ensure_future(write)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(MusterError, TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await task
        raise


async def _discard_unnamed(hub: Client, request: ReleaseRequest, stored: float) -> None:
    """Content with a later time than `stored` has been stored again by another command."""
    release, ours = await control.find(hub, request.name, request.namespace), request.content.packed.digest
    if not release or ours not in store.digests_of(release):
        await store.discard(
            hub, request.name, request.namespace, lambda digest, time: digest == ours and time <= stored
        )


def spec_patch(old: Release, spec: ReleaseSpec) -> Json:
    return {"spec": patch} if (patch := difference(old.spec, spec)) else {}


def desired_spec(request: ReleaseRequest, old: Release | None, resolved: ResolvedTargets) -> ReleaseSpec:
    """The release's spec after the request. Raises if no rollout could satisfy it."""
    before, digest = old.spec if old else ReleaseSpec(), request.content.packed.digest
    kinds = (
        {*map(group_kind, request.content.content.manifests), *request.chart_kinds}
        if request.health_rules
        else ()
    )
    spec = with_settings(request, old, resolved, request.inputs.namespace, kinds)
    repeated = bool(old and old.status.history and old.status.history[-1].digest == digest)
    retried = bool(repeated and old and (_needs_retry(old) or needs_new_revision(before, spec, resolved)))
    unchanged = repeated and not retried and not before.manifests and not before.is_built
    return replace(
        spec,
        manifests=[],
        patches=[],
        default_namespace="",
        create_namespace=False,
        content=spec.content
        if unchanged and spec.content and spec.content.digest == digest
        else StoredContent(digest, request.source[:200]),
        attempt=spec.attempt + retried,
        source=None,
        follows=None,
        values=[],
        settings_file="",
        stored_settings="",
    )


def with_settings(
    request: ReleaseSettings,
    old: Release | None,
    resolved: ResolvedTargets,
    namespace: str,
    kinds: Collection[tuple[str, str]],
) -> ReleaseSpec:
    """The spec with all of the request but its content, which has that default namespace and those kinds."""
    spec = old.spec if old else ReleaseSpec()
    spec = replace(
        spec,
        targets=_desired_targets(request, old, resolved),
        rollout=replace(spec.rollout, **request.rollout),
        replace=request.replace,
        no_hooks=request.no_hooks,
        no_hooks_clusters=[],
        take_over=TakeOver(namespace or "default") if request.take_over else None,
        deletion=request.deletion or spec.deletion,
        depends_on=spec.depends_on if request.depends_on is None else request.depends_on,
    )
    if request.health_rules:
        spec = replace(spec, health_rules=merged_health_rules(spec.health_rules, request.health_rules, kinds))
    _check_satisfiable(spec, resolved.eligible)
    return spec


def needs_new_revision(before: ReleaseSpec, after: ReleaseSpec, resolved: ResolvedTargets) -> bool:
    """A revision that has succeeded is past its stages, so wider targets need a new one to go through them."""
    current = resolved.works.keys() - set(before.targets.keep)
    widened = _selection(before.targets) != _selection(after.targets) and any(
        cluster.name not in current for cluster in resolved.eligible
    )
    return bool((widened and after.rollout.stages) or (after.take_over and not before.take_over))


def _needs_retry(release: Release) -> bool:
    """Whether only a new revision can bring the same content to every cluster."""
    status = release.status
    stuck = reasons.ROLLED_BACK, reasons.OLDER_THAN_CLUSTER
    return (
        status.phase in _FAILING_PHASES
        or status.history[-1].state == "RolledBack"
        or any(cluster.reason in stuck for cluster in status.clusters)
    )


def _desired_targets(request: ReleaseSettings, old: Release | None, resolved: ResolvedTargets) -> Targets:
    """Clusters that narrower targets leave out keep what they have, unless the request prunes."""
    before = old.spec.targets if old else Targets()
    installed = {name for name, works in resolved.works.items() if not all(work.deleting for work in works)}
    if old and _selection(before) == _selection(request.targets):
        installed &= set(before.keep)
    eligible, excluded = {cluster.name for cluster in resolved.eligible}, set(before.exclude)
    return replace(
        request.targets,
        keep=[] if request.prune else sorted(installed - eligible - excluded),
        # Under new targets, a cluster stays excluded while the removal lasts, unless they ask for it again.
        exclude=request.targets.exclude or sorted((excluded & resolved.works.keys()) - eligible),
        max_removal=before.max_removal if request.max_removal is None else request.max_removal,
    )


def _selection(targets: Targets) -> object:
    return targets.clusters, targets.selector, targets.placement


def _check_satisfiable(spec: ReleaseSpec, eligible: Sequence[ManagedCluster]) -> None:
    waves.check(spec.rollout)
    if spec.targets.count and spec.targets.count > len(eligible):
        raise MusterError(
            f"nothing was done, because only {len(eligible)} of {spec.targets.count} clusters qualify;"
            " change that with --count or --no-count"
        )
    for stage in spec.rollout.stages[:1]:
        matches = matcher(stage.selector or LabelSelector())
        if eligible and not any(matches(cluster.metadata.labels) for cluster in eligible):
            raise MusterError(f"nothing was done, because no target has the labels of the stage {stage.name}")
