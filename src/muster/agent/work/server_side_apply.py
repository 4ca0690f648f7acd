"""The ServerSideApply strategy, extended to deliver whatever `kubectl apply` accepts.

An ordinary write is one apply request. Where that fails or would leave dropped fields behind, the manifest is merged
here and sent as one update that also corrects managedFields. The object never passes through a state in between, and
a dry run of that update shows the result.
"""

import re
from collections.abc import Collection

from muster.agent.work.write_requests import WriteRequests, with_metadata
from muster.api.meta import Json
from muster.api.work import FIELD_MANAGER, ServerSideApply
from muster.kube.errors import ApiError, Conflict, Invalid
from muster.manifests.compare import Location
from muster.manifests.kinds import group_kind, is_custom
from muster.manifests.managed_fields import transferred_to_applier
from muster.manifests.merge import merged, without_nulls
from muster.manifests.ownership import Ownership, at_version, ownership_of

# The server reports both as internal errors, with nothing but text.
_DUPLICATE_KEYS = re.compile(
    r"failed to create typed (patch|live) object.*duplicate entries for key", re.DOTALL
)
_REMOVED_VERSION = re.compile(r"request to convert CR (to|from) an invalid group/version")


class ServerSideApplier:
    """With `takes_over`, the manifest describes the whole object, and replaces those of earlier deploy tools."""

    def __init__(
        self, requests: WriteRequests, settings: ServerSideApply, notes: list[str], *, takes_over: bool
    ) -> None:
        self._requests, self._notes = requests, notes
        self._manager, self._force = settings.field_manager, settings.force
        self._takes_over = takes_over and settings.force

    async def create(self, body: Json) -> Json:
        try:
            return await self._apply(body, None)
        except ApiError as error:
            if not self._force or not _is_limit_of_apply(error, body):
                raise
        return await self._requests.create(self._as_sent(body))

    async def update(
        self, body: Json, live: Json, preserved: Collection[Location], released: Collection[Location]
    ) -> Json:
        def ownership(*, take_over: bool) -> Ownership:
            return ownership_of(
                live, body, self._manager, take_over=take_over, preserved=preserved, released=released
            )

        if not self._force:
            return await self._update_without_force(body, live, ownership(take_over=False), bool(released))
        full = ownership(take_over=self._takes_over)
        try:
            return await self._update(body, live, full)
        except Invalid as error:
            if not self._takes_over or (partial := ownership(take_over=False)).ours == full.ours:
                raise
            # The manifest is only a part of the object, or leaves out a field that cannot be removed.
            try:
                result = await self._update(body, live, partial)
            except Invalid:
                raise error from None
        self._notes.append("fields from an earlier kubectl or helm stay, because it is invalid without them")
        return result

    async def _update(self, body: Json, live: Json, ownership: Ownership) -> Json:
        if ownership.needs_merge or self._removes_by_null(body, live, ownership):
            return await self._merge(body, live, ownership)
        try:
            return await self._apply(body, live)
        except ApiError as error:
            if not isinstance(error, Invalid) and not _is_limit_of_apply(error, body):
                raise
        return await self._merge(body, live, ownership)

    async def _update_without_force(
        self, body: Json, live: Json, ownership: Ownership, releases: bool
    ) -> Json:
        """Never merges on the client, which would not notice a conflict with another manager."""
        if self._requests.is_dry_run:
            return await self._apply(body, live)
        if releases and ownership.needs_merge:
            live = await self._requests.set_managed_fields(live, ownership.entries)
        live = await self._as_one_manager(live)
        try:
            return await self._apply(body, live)
        except ApiError as error:
            if not _has_removed_version(error):
                raise
        entries = at_version(live["metadata"]["managedFields"], body["apiVersion"])
        return await self._apply(body, await self._requests.set_managed_fields(live, entries))

    async def _merge(self, body: Json, live: Json, ownership: Ownership) -> Json:
        entries = ownership.entries
        if is_custom(group_kind(body)[0]):
            entries = at_version(entries, body["apiVersion"])
        recorded = live["metadata"].get("managedFields") or entries
        if not ownership.needs_merge and _versions(entries) == _versions(recorded):
            entries = []  # The server keeps its own, so an update that changes nothing is not a write.
        result = await self._requests.update(
            with_metadata(merged(live, body, ownership), managedFields=entries)
        )
        if self._requests.is_dry_run:
            return result
        try:  # Changes no value. It records the manifest's fields, so that the next write can be an apply.
            result = await self._as_one_manager(result)
            return await self._apply(body, result)
        except Conflict:  # Its controller has reacted to the update. The next write is a merge again.
            return result
        except ApiError as error:
            if not isinstance(error, Invalid) and not _is_limit_of_apply(error, body):
                raise
            return result

    async def _as_one_manager(self, live: Json) -> Json:
        entries = transferred_to_applier(live, FIELD_MANAGER, self._manager)
        return await self._requests.set_managed_fields(live, entries) if entries else live

    async def _apply(self, body: Json, live: Json | None) -> Json:
        if live:
            body = with_metadata(body, resourceVersion=live["metadata"]["resourceVersion"])
        return await self._requests.apply(self._as_sent(body), self._manager, force=self._force)

    def _as_sent(self, body: Json) -> Json:
        """To kubectl a null means absent, whereas server-side apply would store an empty value."""
        return without_nulls(body) if self._takes_over and not is_custom(group_kind(body)[0]) else body

    def _removes_by_null(self, body: Json, live: Json, ownership: Ownership) -> bool:
        if not self._takes_over or (plain := without_nulls(body)) == body:
            return False
        return bool(
            without_nulls(merged(live, body, ownership)) != without_nulls(merged(live, plain, ownership))
        )


def _is_limit_of_apply(error: ApiError, body: Json) -> bool:
    """Whether the server might accept the same manifest in a create or an update."""
    if isinstance(error, Invalid):  # Those drop a custom resource's nulls before they validate it.
        return is_custom(group_kind(body)[0]) and without_nulls(body) != body
    return _has_removed_version(error) or (error.code == 500 and bool(_DUPLICATE_KEYS.match(str(error))))


def _has_removed_version(error: ApiError) -> bool:
    return error.code == 500 and bool(_REMOVED_VERSION.search(str(error)))


def _versions(entries: list[Json]) -> set[str]:
    return {entry.get("apiVersion", "") for entry in entries}
