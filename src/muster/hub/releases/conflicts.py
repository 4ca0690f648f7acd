"""Keeps a release from overwriting an object that another work on the cluster manages."""

from collections.abc import Iterable, Sequence

from muster.api.meta import Document, Json
from muster.api.reasons import release as reasons
from muster.api.release import RELEASE_NAMESPACE
from muster.api.work import WORKS, WorkSummary
from muster.kube.client import Client
from muster.manifests.identity import Identity, identity, title
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import checksum, owner_of, valid_stamp
from muster.runtime.tasks import map_concurrently
from muster.works.configs import configs_for
from muster.works.layout import Plurals, is_create_only
from muster.works.sealer import Sealer
from muster.works.writer import Refused

_WHOLE = WORKS.seen_as(Document)


async def refuse_conflicts(
    hub: Client,
    sealer: Sealer,
    manifests: Sequence[Json],
    sent: Sequence[Json],
    plurals: Plurals,
    others: Sequence[WorkSummary],
) -> None:
    """Checks those that differ from what was `sent` before. Equal manifests may share an object."""
    written = {identity(manifest): manifest for manifest in manifests if not is_create_only(manifest)}
    if not (suspects := _may_have(others, written)):  # Comparing large manifests costs far more.
        return
    had = {identity(manifest): manifest for manifest in sent}
    wanted = {
        which: manifest
        for which, manifest in written.items()
        if which not in had or not await sealer.are_equal(had[which], manifest)
    }

    async def examine(work: WorkSummary) -> None:
        if (live := await hub.find(_WHOLE, work.name, work.metadata.namespace)) is None:
            return
        other = await ReleaseWork.read(hub, live)
        for theirs in other.manifests:
            ours = wanted.get(which := identity(theirs))
            if ours and _writes(other, theirs, which, plurals) and not await sealer.are_equal(ours, theirs):
                message = f"{title(which)} is already managed by {_owner(work)} with a different manifest"
                raise Refused(message, reason=reasons.OBJECT_CONFLICT)

    await map_concurrently(examine, _may_have(suspects, wanted), limit=4)


def _may_have(works: Sequence[WorkSummary], objects: Iterable[Identity]) -> list[WorkSummary]:
    """A stamp tells which other releases' works are worth reading."""
    if not (checksums := set(map(checksum, objects))):
        return []
    return [
        work
        for work in works
        if not work.deleting and (not (x := valid_stamp(work)) or x.may_hold(checksums))
    ]


def _writes(other: ReleaseWork, manifest: Json, which: Identity, plurals: Plurals) -> bool:
    group, kind, namespace, name = which
    configs = configs_for(other.work.spec.manifest_configs, group, plurals[group, kind], namespace, name)
    strategies = (config.update_strategy.type for config in configs if config.update_strategy)
    return next(strategies, "Update") not in ("ReadOnly", "CreateOnly") and not is_create_only(manifest)


def _owner(work: WorkSummary) -> str:
    owners = (f"release {key.removeprefix(f'{RELEASE_NAMESPACE}/')}" for key in owner_of(work))
    return next(owners, f"work {work.name}")
