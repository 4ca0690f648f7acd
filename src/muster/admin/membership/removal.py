"""Removes a cluster from the hub."""

from collections.abc import Callable
from contextlib import suppress

from muster import clock
from muster.admin.kept import describe_listed, describe_unchecked, kept_lists
from muster.admin.membership.acceptance import POLL_SECONDS, get_cluster, is_ready
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import find
from muster.api.kept import DELETE_DATA, KEPT
from muster.api.meta import Object, Resource
from muster.api.work import KEEP_OBJECTS, WORK_SUMMARIES, WORKS, WorkSummary
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.runtime.tasks import map_concurrently
from muster.works.orphaning import orphans_all
from muster.works.restored import keep_hold
from muster.works.writer import WorkWriter

FORCE_GRACE_SECONDS = 15  # How long a forced removal lets an Available agent clean up.
QUIET_SECONDS = 3  # A faster removal prints no progress.
_WORKS = WORKS.seen_as(Object)


async def remove_cluster(
    hub: Client,
    name: str,
    *,
    force: bool = False,
    keep_objects: bool = False,
    delete_data: bool = False,
    timeout: float = 120,
    progress: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Removes the cluster from the hub, and with it what the hub delivered there. Returns a line per kept object.

    Data stays unless `delete_data`. `keep_objects` leaves everything in place. `force` does not wait for an agent
    to confirm anything.
    """
    cluster, works = await get_cluster(hub, name), await hub.list(WORKS, name)
    if not force and not cluster.spec.hub_accepts_client and works:
        raise MusterError(
            f"{name} is denied, so its agent cannot finish its works.\n"
            f"Run `muster accept {name}` first, or pass --force to leave their objects on the cluster."
        )
    if delete_data:
        try:
            await hub.peek(KEPT, name)
        except NotFound:
            raise MusterError("this hub does not tell data from other objects; omit --delete-data") from None
    if keep_objects:
        await _orphan_works(hub, name)
    # Always written, so that the consent of an interrupted command does not outlive it.
    await _annotate(hub, cluster, DELETE_DATA, delete_data)
    await hub.delete(CLUSTERS, cluster)
    unconfirmed = await _wait_until_gone(hub, cluster, force, timeout, progress)
    if unconfirmed and not keep_objects:
        progress(f"The objects of these works may still be on {name}: {', '.join(sorted(unconfirmed))}")
    lists = await kept_lists(hub, name)
    await map_concurrently(
        lambda kept: hub.delete(KEPT, kept), lists
    )  # No agent maintains them from here on.
    confirmed = [] if keep_objects else [work for work in works if work.name not in unconfirmed]
    return sorted({*describe_listed(lists), *describe_unchecked(confirmed, delete_data=delete_data)})


async def _wait_until_gone(
    hub: Client, cluster: ManagedCluster, force: bool, timeout: float, progress: Callable[[str], None]
) -> set[str]:
    """Returns the names of the works that were released without their agent."""
    name = cluster.name
    # Removing the finalizers under a running agent would orphan objects that it was about to delete.
    grace = min(FORCE_GRACE_SECONDS, timeout / 2) if is_ready(cluster) else 0
    began, reported, unconfirmed = clock.monotonic(), "", set()
    while (live := await hub.find(CLUSTERS, name)) and live.metadata.uid == cluster.metadata.uid:
        deleting = find(live.status.conditions, names.DELETING)
        cause = (
            deleting.message if deleting else "the hub has not started the removal; is `muster hub` running?"
        )
        waited = clock.monotonic() - began
        if waited >= timeout:
            raise MusterError(f"{name} is still being removed after {timeout:g} s.\n{cause}")
        if force and waited >= grace:
            with suppress(Conflict, NotFound):
                await _annotate(hub, live, names.AGENT_GONE, True)
            await _remove_finalizers(hub, ADDONS.seen_as(Object), name)
            unconfirmed |= await _remove_finalizers(hub, _WORKS, name)
        elif deleting and deleting.status == "False" and cause != reported and waited >= QUIET_SECONDS:
            progress(reported := cause)
        await clock.sleep(2 * POLL_SECONDS)
    return unconfirmed


async def _annotate(hub: Client, cluster: ManagedCluster, key: str, wanted: bool) -> None:
    value = "true" if wanted else None
    if cluster.metadata.annotations.get(key) != value:
        metadata = {"uid": cluster.metadata.uid, "annotations": {key: value}}
        await hub.patch(CLUSTERS, cluster.name, "", {"metadata": metadata})


async def _orphan_works(hub: Client, name: str) -> None:
    """Sets every work to orphan its objects. Repeats until no work is new, since controllers may add some."""

    async def orphan(work: WorkSummary) -> None:
        hold = {} if orphans_all(work.spec.delete_option) else keep_hold(work)
        with suppress(NotFound):
            await WorkWriter(hub, _WORKS).orphan_all(work, {KEEP_OBJECTS: "true"} | hold)

    done: set[str] = set()
    while works := [work for work in await hub.list(WORK_SUMMARIES, name) if work.metadata.uid not in done]:
        await map_concurrently(orphan, works)
        done |= {work.metadata.uid for work in works}


async def _remove_finalizers(hub: Client, resource: Resource[Object], name: str) -> set[str]:
    """Returns the names of the objects released. Only terminating ones are, so the hub still decides the order."""
    released = set()
    for obj in await hub.list(resource, name):
        if obj.deleting:
            with suppress(Conflict, NotFound):
                await hub.update(resource, obj, {"metadata": {"finalizers": []}})
                released.add(obj.name)
    return released
