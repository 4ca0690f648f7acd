"""Carries out the request in a KeptObjects to delete some of its objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from muster.agent.work import ownership
from muster.agent.work.data import VOLUME_CLAIMS, DataFinder, is_claim_or_volume
from muster.agent.work.executor import ExecutorChecker
from muster.agent.work.foreign_objects import find_foreign_object
from muster.agent.work.object_reader import ObjectReader
from muster.agent.work.resolver import ObjectRef
from muster.agent.work.shared_objects import UNREAD, SharedObjects, containers_of, is_container
from muster.agent.work.tracker import TrackedObject
from muster.api.kept import KEPT_FROM, PruneRequest
from muster.api.meta import Json
from muster.errors import MusterError
from muster.kube.errors import ApiError, Unreachable
from muster.runtime import logs
from muster.runtime.tasks import map_concurrently


@dataclass
class PruneResult:
    refusals: dict[ObjectRef, str] = field(default_factory=dict)  # Why each of these objects cannot go.
    may_pass: bool = False  # Some refusal is an outage or a wait for content, which is worth another attempt.


class KeptPruner:
    """Lives for one attempt. What was true when an object was listed may not be any more, so all is checked again."""

    def __init__(
        self, reader: ObjectReader, shared: SharedObjects, request: PruneRequest, executor: ExecutorChecker
    ) -> None:
        self._reader, self._shared, self._request, self._executor = reader, shared, request, executor
        self._data = DataFinder(reader.client, reader.discovery)
        self._result = PruneResult()
        self._deleted_uids: set[str] = set()

    async def prune(self, objects: Mapping[ObjectRef, TrackedObject]) -> PruneResult:
        """Namespaces and CRDs go last, so that what was requested with them does not occupy them."""
        for containers in (False, True):
            refs = [ref for ref in objects if is_container(ref) == containers]
            await map_concurrently(lambda ref: self._prune(ref, objects[ref]), refs)
        return self._result

    async def _prune(self, ref: ObjectRef, tracked: TrackedObject) -> None:
        async def attempt(live: Json) -> None:
            if live["metadata"]["uid"] not in self._request.uids or live["metadata"].get("deletionTimestamp"):
                return
            await self._executor.check(ref, tracked.resource.version, "delete")
            if refusal := await self._refusal(ref, live):
                raise MusterError(refusal)
            await tracked.delete(live, self._executor.client)
            self._deleted_uids.add(live["metadata"]["uid"])
            logs.info("a kept object is deleted on request", object=str(ref))

        try:
            await tracked.change(attempt)
        except Unreachable:
            raise
        except MusterError as error:
            self._result.refusals[ref] = f"it was not deleted: {error}"
            self._result.may_pass |= isinstance(error, ApiError) and (error.is_outage or error.code == 429)

    async def _refusal(self, ref: ObjectRef, live: Json) -> str:
        if ownership.has_work_owner(live) or not ownership.annotation_of(live, KEPT_FROM):
            return "a work owns it"
        if claim := await self._shared.work_listing(ref):
            self._result.may_pass |= claim.is_unread
            return UNREAD if claim.is_unread else f"the work {claim.work_name} has it"
        if ref.resource == VOLUME_CLAIMS.plural and (user := await self._shared.stateful_set_using(ref)):
            return f"a work has {user.title}, which uses it"
        if not self._request.delete_data and (data := await self._data.find(live, self._deleted_uids)):
            what = "it is data" if is_claim_or_volume(live) else f"that would delete {data}"
            return f"{what}, which goes only with --delete-data"
        if not is_container(ref):
            return ""
        if work_name := await self._shared.work_with_objects_in(ref):
            return f"it contains objects of the work {work_name}"
        if refused := [other for other in sorted(self._result.refusals) if ref in containers_of(other)]:
            return f"it contains {refused[0]}, which cannot go"
        if self._request.everything:
            return ""
        reader = self._reader
        contents = await find_foreign_object(reader.client, reader.discovery, ref, (), self._deleted_uids)
        return contents and f"it contains {contents}, so it goes only with --everything"
