"""Keeps a release from overwriting an object that another work on the cluster holds."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from muster.api.meta import Document, Json
from muster.api.release import RELEASE_NAMESPACE
from muster.api.work import WORKS, WorkSummary
from muster.hub.releases.parts import Part
from muster.hub.releases.stamps import checksum, owner_of, valid_stamp
from muster.hub.replicasets.refusals import Refused
from muster.kube.client import Client
from muster.manifests.split import Identity, identity, title
from muster.manifests.works import Plurals, as_stored, is_create_only
from muster.runtime.tasks import map_concurrently

_WHOLE = WORKS.seen_as(Document)


async def refuse_rivalry(
    hub: Client, changed: Sequence[Json], plurals: Plurals, others: Sequence[WorkSummary]
) -> None:
    """Equal manifests may share an object. A stamp tells which other releases' works are worth reading."""
    wanted = {identity(manifest): manifest for manifest in changed if not is_create_only(manifest)}
    if not wanted:
        return
    checksums = set(map(checksum, wanted))
    suspects = [
        work
        for work in others
        if not work.deleting and (not (x := valid_stamp(work)) or x.may_hold(checksums))
    ]

    async def examine(work: WorkSummary) -> None:
        if (live := await hub.find(_WHOLE, work.name, work.metadata.namespace)) is None:
            return
        part = Part(live)
        for theirs in part.manifests:
            ours = wanted.get(which := identity(theirs))
            if ours and as_stored(ours) != as_stored(theirs) and _writes(part, theirs, which, plurals):
                raise Refused(f"{title(which)} belongs to {_owner(work)}, which has it otherwise")

    await map_concurrently(examine, suspects, limit=4)


def _writes(part: Part, manifest: Json, which: Identity, plurals: Plurals) -> bool:
    group, kind, namespace, name = which
    strategies = (
        config.update_strategy.type
        for config in part.work.spec.manifest_configs
        if config.update_strategy
        for target in [config.resource_identifier]
        if (target.group, target.resource) == (group, plurals[group, kind])
        if fnmatchcase(namespace, target.namespace) and fnmatchcase(name, target.name)
    )
    return next(strategies, "Update") not in ("ReadOnly", "CreateOnly") and not is_create_only(manifest)


def _owner(work: WorkSummary) -> str:
    owners = (f"the release {key.removeprefix(f'{RELEASE_NAMESPACE}/')}" for key in owner_of(work))
    return next(owners, f"the work {work.name}")
