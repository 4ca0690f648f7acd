"""Records a release as `muster apply` means it, and takes it off clusters."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from muster.admin.releases import control
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import Json, LabelSelector, Object, ObjectMeta
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, PLACEMENTS, placement_label
from muster.api.release import (
    RELEASE_FINALIZER,
    RELEASES,
    DeletionPolicy,
    Release,
    ReleaseSpec,
    StoredContent,
    Targets,
)
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.kube.selectors import matcher
from muster.releases import stamps, store, waves
from muster.releases.targets import admits
from muster.releases.variants import Variants
from muster.scheduling.selection import read_selection

_FAILING = "Failed", "Degraded", "RollingBack", "RolledBack"


@dataclass(frozen=True)
class Request:
    """Settings that are None, or not in `rollout`, stay as the release has them."""

    name: str
    namespace: str
    content: Variants
    source: str
    targets: Targets
    rollout: dict[str, Any] = field(default_factory=dict)
    max_removal: int | str | None = None
    deletion: DeletionPolicy | None = None
    replace: bool = False
    prune: bool = False


@dataclass(frozen=True)
class Reach:
    """What the targets mean on the hub now."""

    eligible: Sequence[ManagedCluster]  # A count chooses among these.
    works: dict[str, list[Object]]  # The release's, by cluster.


async def works_of(hub: Client, name: str, namespace: str) -> dict[str, list[Object]]:
    found: dict[str, list[Object]] = {}
    for work in await hub.list(WORKS.seen_as(Object), labels=stamps.selector_for(name, namespace)):
        if stamps.owner_of(work):
            found.setdefault(work.metadata.namespace, []).append(work)
    return found


async def reach_of(hub: Client, request: Request) -> Reach:
    clusters = list(filter(admits(request.targets), await hub.list(CLUSTERS)))
    if name := request.targets.placement:
        if (placement := await hub.find(PLACEMENTS, name, request.namespace)) is None:
            raise MusterError(f"there is no Placement {name} in {request.namespace}, so nothing was done")
        pages = await hub.list(
            DECISIONS, request.namespace, labels=f"{PLACEMENT_LABEL}={placement_label(name)}"
        )
        chosen = read_selection(name, placement, pages).clusters
        clusters = [each for each in clusters if each.name in chosen]
    return Reach(
        [each for each in clusters if each.takes_work], await works_of(hub, request.name, request.namespace)
    )


def spec_for(request: Request, old: Release | None, reach: Reach) -> ReleaseSpec:
    """Clusters that narrower targets leave out keep what they have, unless the request prunes."""
    spec, targets = old.spec if old else ReleaseSpec(), request.targets
    holders = {name for name, works in reach.works.items() if not all(each.deleting for each in works)}
    if old and _scope(spec.targets) == _scope(targets):
        holders &= set(spec.targets.keep)
    eligible = {each.name for each in reach.eligible}
    keep = set() if request.prune else holders - eligible - set(spec.targets.exclude)
    max_removal = spec.targets.max_removal if request.max_removal is None else request.max_removal
    # One that is still being removed from stays excluded, unless it is asked for again.
    exclude = (set(spec.targets.exclude) & reach.works.keys()) - eligible
    content = StoredContent(request.content.packed.digest, request.source[:200])
    head = old and old.status.history[-1:]
    repeated = bool(head and head[0].digest == content.digest)
    rollout = replace(spec.rollout, **request.rollout)
    # A revision that has succeeded is past its stages, so wider targets need a new one to go through them.
    widened = _scope(spec.targets) != _scope(targets) and eligible - (
        reach.works.keys() - {*spec.targets.keep}
    )
    retried = bool(repeated and old and (old.status.phase in _FAILING or (widened and rollout.stages)))
    spec = replace(
        spec,
        manifests=[],
        patches=[],
        default_namespace="",
        create_namespace=False,
        content=spec.content if repeated and not retried and not spec.manifests else content,
        targets=replace(targets, keep=sorted(keep), exclude=sorted(exclude), max_removal=max_removal),
        rollout=rollout,
        attempt=spec.attempt + retried,
        replace=request.replace,
        deletion=request.deletion or spec.deletion,
    )
    if spec.content is None or spec.content.digest != content.digest:
        spec = replace(spec, content=content)
    _check(spec, reach)
    return spec


async def record(hub: Client, request: Request, reach: Reach) -> Release:
    name, namespace = request.name, request.namespace

    def spec_after(old: Release | None) -> ReleaseSpec:
        if old and old.deleting:
            raise MusterError(f"{name} is still being deleted; apply again once it has gone")
        return spec_for(request, old, reach)

    spec = spec_after(old := await control.find(hub, name, namespace))
    await store.save(hub, name, namespace, request.content.packed)
    if old is None:
        with suppress(Conflict):  # With the finalizer from the start, adopted works can never be left behind.
            return await hub.create(
                RELEASES, RELEASES.body(name, namespace, {"finalizers": [RELEASE_FINALIZER]}, spec=spec)
            )
    return await control.change(hub, name, namespace, lambda old: _patch(old, spec_after(old)))


async def exclude(hub: Client, release: Release, clusters: Collection[str]) -> Release:
    """Takes it off these clusters until it is next applied to them."""

    def patch(old: Release) -> Json:
        targets = old.spec.targets
        excluded, keep = sorted({*targets.exclude, *clusters}), [x for x in targets.keep if x not in clusters]
        return _patch(old, replace(old.spec, targets=replace(targets, exclude=excluded, keep=keep)))

    return await control.change(hub, release.name, release.metadata.namespace, patch)


async def delete(hub: Client, release: Release, deletion: DeletionPolicy | None) -> Release | None:
    """Returns it while the hub is still removing its works."""
    if deletion:
        place = release.name, release.metadata.namespace
        await control.change(hub, *place, lambda old: _patch(old, replace(old.spec, deletion=deletion)))
    return await hub.delete(RELEASES, release)


def imagined(request: Request, old: Release | None, reach: Reach) -> Release:
    """The release as `record` would leave it."""
    return Release(ObjectMeta(request.name, request.namespace), spec_for(request, old, reach))


def _patch(old: Release, spec: ReleaseSpec) -> Json:
    return {"spec": patch} if (patch := difference(old.spec, spec)) else {}


def _scope(targets: Targets) -> object:
    return targets.clusters, targets.selector, targets.placement


def _check(spec: ReleaseSpec, reach: Reach) -> None:
    waves.check(spec.rollout)
    if spec.targets.count and spec.targets.count > len(reach.eligible):
        raise MusterError(
            f"nothing was done, because only {len(reach.eligible)} of {spec.targets.count} clusters qualify"
        )
    for stage in spec.rollout.stages[:1]:
        matches = matcher(stage.selector or LabelSelector())
        if reach.eligible and not any(matches(each.metadata.labels) for each in reach.eligible):
            raise MusterError(f"nothing was done, because no target has the labels of the stage {stage.name}")
