"""Restores a backup to an API server, owners first, while the hub is paused. It deletes nothing."""

from collections.abc import Callable, Sequence

from muster.admin.backup import adapt, hold, ordering
from muster.admin.backup.writer import ObjectWriter, RestoreResult, is_join_request
from muster.api.cluster import BUILT_IN_SETS, CLUSTERS, SET_BINDINGS, SETS
from muster.api.meta import object_key
from muster.backups.archive import BackupHeader, SavedObject
from muster.backups.collect import unfinished_restore
from muster.backups.kinds import hub_definitions, stored_resource
from muster.errors import MusterError
from muster.install.hub_setup import install_hub, joinable_sets_of, release_binding
from muster.kube.client import Client
from muster.runtime.tasks import map_concurrently


async def check_target(hub: Client, header: BackupHeader, merge: bool) -> None:
    """Raises if this backup may not be restored to this server."""
    await hold.require_no_ocm(hub)
    unfinished = await unfinished_restore(hub)
    if unfinished == _restore_id(header, merge) or merge:
        return
    if unfinished:
        raise MusterError(
            f"another restore of {hub.server} is unfinished; run that again as it was, or add to it with --merge"
        )
    if existing := await _first_user_object(hub):
        raise MusterError(
            f"{hub.server} is in use: it has the {existing}.\n"
            "Restore to a new hub, or pass --merge to add only the objects that this one lacks."
        )


async def restore(
    hub: Client,
    header: BackupHeader,
    objects: Sequence[SavedObject],
    *,
    merge: bool = False,
    partial: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> RestoreResult:
    """Restores the objects. If any is refused, the hub stays paused, unless `partial`. A second run resumes."""
    await check_target(hub, header, merge)
    await install_hub(hub, [*header.joinable_sets, *await joinable_sets_of(hub)])
    resumed = bool(await unfinished_restore(hub))
    await hold.acquire(hub, _restore_id(header, merge), progress)
    wanted = adapt.with_intents_rebased(ordering.without_terminating(objects))
    writer = ObjectWriter(hub, wanted, merge, resumed)
    progress(f"Restoring {len(wanted)} objects")
    for wave in ordering.creation_waves(wanted):
        await map_concurrently(writer.create, wave)
    await map_concurrently(
        writer.restore_status, wanted
    )  # Last, because a status may hold the UID of any object.
    result = writer.result
    if left_out := len(objects) - len(wanted):
        result.notes.append(f"Left out, since they were being deleted: {left_out} of the backup's objects")
    if partial or not result.refused:
        await hold.release(hub)
    return result


def _restore_id(header: BackupHeader, merge: bool) -> str:
    return f"{header.id}/merge" if merge else header.id


async def _first_user_object(hub: Client) -> str:
    """The kind and key of an object that a newly installed hub would not have, or an empty string."""
    binding = release_binding()["metadata"]
    built_in = {(SETS.kind, name) for name in BUILT_IN_SETS}
    built_in.add((SET_BINDINGS.kind, object_key(binding["name"], binding["namespace"])))
    for crd in await hub_definitions(hub):
        resource = stored_resource(crd.json())
        async for page in hub.pages(resource):
            for obj in map(resource.decode, page.texts()):
                if (resource.kind, obj.key) not in built_in and not (
                    crd.name == CLUSTERS.full_name and is_join_request(obj)
                ):
                    return f"{resource.kind} {obj.key}"
    return ""
