"""Approves, pauses, resumes and rolls back a release. Each only edits the Release, and the hub does the rest."""

from collections.abc import Callable

from msgspec import structs

from muster.api.builtin import CRDS
from muster.api.meta import Json
from muster.api.reasons import release as reasons
from muster.api.release import (
    APPROVED,
    RELEASE_NAMESPACE,
    RELEASES,
    REMOVAL_CONFIRMED,
    SKIP_WINDOWS,
    Release,
    Revision,
    StoredContent,
)
from muster.api.release_source import BuildRecord
from muster.errors import MusterError
from muster.kube.absence import NotServed, find_strictly
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, KubeError
from muster.kube.patch import difference
from muster.releases import store
from muster.releases.build_request import request_of, waiting_content
from muster.releases.rollback import rollback_target

ATTEMPTS = 10


class ReleasesNotServed(MusterError):
    """The hub does not have the Release API."""


async def find(hub: Client, name: str, namespace: str = RELEASE_NAMESPACE) -> Release | None:
    try:
        return await find_strictly(hub, RELEASES, name, namespace)
    except NotServed:
        if await hub.find(CRDS, RELEASES.full_name):  # The server is still starting.
            raise
        raise ReleasesNotServed(
            "this hub has no releases; add them with `muster init`, and run `muster hub`"
        ) from None


async def get(hub: Client, name: str, namespace: str = RELEASE_NAMESPACE) -> Release:
    if release := await find(hub, name, namespace):
        return release
    raise MusterError(f"there is no release {name!r} in {namespace}; see `muster get releases`")


async def patch_release(
    hub: Client, name: str, namespace: str, patch_for: Callable[[Release], Json]
) -> Release:
    """Patches the release. After a conflict, the patch is computed again from the new state."""
    for _ in range(ATTEMPTS):
        release = await get(hub, name, namespace)
        try:
            return await hub.update(RELEASES, release, patch_for(release))
        except Conflict:  # Usually with the hub, which writes the status.
            continue
    raise MusterError(f"the release {name} keeps changing; try again")


async def approve(hub: Client, name: str, namespace: str = RELEASE_NAMESPACE, *, seen: str = "") -> Release:
    """Lets what waits go on: a stage, or else content. `seen` is the subject that the user was shown, if any."""

    def patch(release: Release) -> Json:
        if (content := waiting_content(release)) and (seen == content or not release.status.approval):
            _approval_patch(release, APPROVED, content, seen)
            return {"spec": {"approvedContent": content}}
        if not release.status.approval:
            raise MusterError(f"no stage of {name} waits for approval; see `muster status {name}`")
        return _approval_patch(release, APPROVED, release.status.approval, seen)

    return await patch_release(hub, name, namespace, patch)


async def skip_windows(hub: Client, name: str, namespace: str) -> Release:
    def patch(release: Release) -> Json:
        if not any(cluster.reason == reasons.OUTSIDE_WINDOW for cluster in release.status.clusters):
            raise MusterError(f"no cluster of {name} waits for a window; see `muster status {name}`")
        return _approval_patch(release, SKIP_WINDOWS, str(release.status.revision), "")

    return await patch_release(hub, name, namespace, patch)


async def confirm_removal(
    hub: Client, name: str, namespace: str = RELEASE_NAMESPACE, *, seen: str = ""
) -> Release:
    """Confirms the pending removals. `seen` is the status.removal.token that the user was shown."""

    def patch(release: Release) -> Json:
        if not (release.status.removal and release.status.removal.token):
            raise MusterError(f"no removal of {name} waits for confirmation; see `muster status {name}`")
        return _approval_patch(release, REMOVAL_CONFIRMED, release.status.removal.token, seen)

    return await patch_release(hub, name, namespace, patch)


async def pause(hub: Client, name: str, namespace: str = RELEASE_NAMESPACE) -> Release:
    return await patch_release(hub, name, namespace, lambda _: {"spec": {"paused": True}})


async def resume(hub: Client, name: str, namespace: str = RELEASE_NAMESPACE) -> Release:
    """On every cluster, also those that were paused singly."""
    return await patch_release(
        hub, name, namespace, lambda _: {"spec": {"paused": None, "pausedClusters": None}}
    )


async def rollback(
    hub: Client,
    name: str,
    namespace: str = RELEASE_NAMESPACE,
    *,
    to: int | None = None,
    replace: bool = False,
    no_hooks: bool = False,
) -> Release:
    """Makes an earlier revision's content the newest revision, for all clusters at once, and unpauses."""
    _require_current(seen := await get(hub, name, namespace))
    revision = rollback_target(seen, to)
    await _require_stored(hub, seen, revision)

    def patch(release: Release) -> Json:
        _require_current(release)
        if (release.metadata.uid, release.status.revision) != (seen.metadata.uid, seen.status.revision):
            raise MusterError(f"someone else has changed {name} meanwhile, so nothing was done")
        spec = release.spec
        content = StoredContent(revision.digest, revision.source, revision.number, revision.origin)
        if (
            spec.is_built
        ):  # With the record of the last build, the hub ships nothing until the source changes.
            built = (spec.content and spec.content.built) or BuildRecord()
            content.built = structs.replace(built, request=request_of(spec))
        else:
            spec = structs.replace(
                spec, manifests=[], patches=[], default_namespace="", create_namespace=False
            )
        spec = structs.replace(spec, content=content, attempt=spec.attempt + 1, paused=False, replace=replace)
        spec = structs.replace(spec, no_hooks=no_hooks, no_hooks_clusters=[], take_over=None)
        return {"spec": difference(release.spec, spec)}

    return await patch_release(hub, name, namespace, patch)


async def _require_stored(hub: Client, release: Release, revision: Revision) -> None:
    try:
        (await store.load(hub, release.name, release.metadata.namespace, revision.digest)).open()
    except Forbidden:  # The right to roll back does not include reading Secrets. The hub reports any loss.
        return
    except KubeError:
        raise
    except MusterError as error:
        raise MusterError(
            f"nothing was done, because revision {revision.number} of {release.name} cannot be restored: {error}"
        ) from None


def _approval_patch(release: Release, annotation: str, subject: str, seen: str) -> Json:
    _require_current(release)
    if seen and seen != subject:
        raise MusterError(f"{release.name} has changed since you looked, so nothing was approved")
    return {"metadata": {"annotations": {annotation: subject}}}


def _require_current(release: Release) -> None:
    if release.deleting:
        raise MusterError(f"{release.name} is being deleted")
    if not release.observed:
        raise MusterError(
            f"the hub has not processed the last change to {release.name}; is `muster hub` running?"
        )
