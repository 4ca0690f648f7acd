"""Reads what an application was last applied with, so that `apply` and `diff` can keep what they are not given."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from muster.admin.releases import control
from muster.admin.releases.inputs import RevisionInputs, direct_inputs_of, load_inputs
from muster.admin.releases.record import list_works
from muster.api.meta import Document, Json, Object
from muster.api.release import Patch, Release, Targets
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.releases import store
from muster.releases.chart_inputs import ChartValues
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import last_stamp
from muster.releases.values import without_origins
from muster.releases.withheld import with_secrets
from muster.works.layout import is_create_only


@dataclass(frozen=True)
class PreviousApply:
    """The defaults describe an application that does not exist yet."""

    release: Release | None = None
    targets: Targets = field(default_factory=Targets)
    inputs: RevisionInputs = field(default_factory=lambda: RevisionInputs(1, "default", False, ChartValues()))
    patches: Sequence[Patch] | None = ()  # None if they are lost.
    manifests: Sequence[Json] = ()
    digest: str = ""
    serial: int = 0  # Its chart's.


async def read_previous(hub: Client, name: str, namespace: str) -> PreviousApply:
    release = None
    with suppress(control.ReleasesNotServed):
        release = await control.find(hub, name, namespace)
    if release is None:
        return await _from_works(hub, name, namespace)
    spec = release.spec
    if spec.manifests or not spec.content:
        written = RevisionInputs(1, spec.default_namespace or "default", spec.create_namespace, ChartValues())
        return PreviousApply(release, spec.targets, written, (await with_secrets(hub, release)).patches)
    digest = _digest_in_use(release, spec.content.digest)
    inputs = await load_inputs(hub, name, namespace, digest)
    values = None
    try:
        content = (await store.load(hub, name, namespace, digest)).open()
    except KubeError:
        raise
    except MusterError:
        serial, manifests, patches = 0, (await _from_works(hub, name, namespace)).manifests, None
        made_namespace = own = _made_namespace(manifests)
    else:
        manifests, patches, made_namespace = content.manifests, content.patches, content.made_namespace
        serial, own = content.chart.serial if content.chart else 0, content.namespace or made_namespace
        values = without_origins(content.chart.values) if content.chart else ChartValues()
    if spec.is_built:
        inputs = RevisionInputs(
            2, spec.default_namespace or ("default" if spec.source else own), spec.create_namespace, values
        )
    inputs = inputs or RevisionInputs(1, own, bool(made_namespace))
    return PreviousApply(release, spec.targets, inputs, patches, manifests, digest, serial)


def last_applied_to(works: Mapping[str, Sequence[Object]]) -> tuple[int, list[str]]:
    """The serial and the clusters of the last apply, for works that have no release."""
    serials = {
        cluster: max(map(_serial, live))
        for cluster, found in works.items()
        if (live := [work for work in found if not work.deleting])
    }
    highest = max(serials.values(), default=0)
    return highest, sorted(cluster for cluster, serial in serials.items() if serial == highest)


def _serial(work: Object) -> int:
    if direct := direct_inputs_of(work):
        return direct.serial
    return stamp.revision if (stamp := last_stamp(work)) else 0


def _digest_in_use(release: Release, newest: str) -> str:
    """The inputs of a revision that was rolled back went with it."""
    history = release.status.history
    if history and (history[-1].digest, history[-1].state, history[-1].attempt) == (
        newest,
        "RolledBack",
        release.spec.attempt,
    ):
        target = release.status.target_revision
        return next((revision.digest for revision in history if revision.number == target), newest)
    return newest


async def _from_works(hub: Client, name: str, namespace: str) -> PreviousApply:
    works = await list_works(hub, name, namespace)
    if not (clusters := last_applied_to(works)[1]):
        return PreviousApply()
    sample, manifests = works[clusters[0]], list[Json]()
    for work in sample:
        if whole := await hub.find(WORKS.seen_as(Document), work.name, work.metadata.namespace):
            manifests += (await ReleaseWork.read(hub, whole)).manifests
    made_namespace = _made_namespace(manifests)
    previous = PreviousApply(
        None, Targets(clusters), RevisionInputs(1, made_namespace, bool(made_namespace)), (), manifests
    )
    recorded = max(filter(None, map(direct_inputs_of, sample)), key=lambda found: found.serial, default=None)
    return replace(previous, inputs=recorded.inputs) if recorded else previous


def _made_namespace(manifests: Sequence[Json]) -> str:
    """The namespace of --create-namespace, if the manifests have it and use it."""
    used = {manifest["metadata"].get("namespace") for manifest in manifests}
    made = (
        manifest for manifest in manifests if manifest["kind"] == "Namespace" and is_create_only(manifest)
    )
    return next((name for manifest in made if (name := manifest["metadata"]["name"]) in used), "")
