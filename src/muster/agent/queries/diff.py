"""Answers what a change to an application's works would do, with the checks that the work agent would make."""

import asyncio

from muster.agent.queries.dropped import DropPreview, identity_of
from muster.agent.queries.live_diff import bounded, live_changes
from muster.agent.work import job_runs
from muster.agent.work.applied_work import AppliedWorks, is_work_owner, job_runs_of
from muster.agent.work.apply_preview import preview_apply
from muster.agent.work.executor import ExecutorChecker, named_works, with_executor_of
from muster.agent.work.failures import failure_reason
from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest
from muster.agent.work.shared_objects import index_works
from muster.api.meta import Json
from muster.api.query import DiffAnswer, DiffQuestion, ObjectChange
from muster.api.reasons import release as release_reasons
from muster.api.reasons import work as reasons
from muster.api.work import ManifestWork
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.discovery import Discovery
from muster.kube.errors import Unreachable
from muster.manifests.manifest import ManifestError
from muster.manifests.secrets import masked_message
from muster.releases.changes import change_of, is_volume
from muster.runtime.informer import Informer
from muster.runtime.leader import NotLeader
from muster.runtime.tasks import map_concurrently
from muster.works.sealing import PrivateKeys

CONCURRENT_OBJECTS = 4  # For each query, so that most of the client's connections stay free for works.


class DiffAnswerer:
    def __init__(self, works: Informer[ManifestWork], applied_works: AppliedWorks, keys: PrivateKeys) -> None:
        self._works, self._applied_works = works, applied_works
        self._resolver = ManifestResolver(Discovery(applied_works.informer.client), keys)

    async def answer(self, question: DiffQuestion, team: str) -> DiffAnswer:
        own = named_works(self._works, question.works, team)
        preview = _ApplyPreview(question, team, own, self._works, self._applied_works, self._resolver)
        client, hub_hash = self._applied_works.informer.client, self._applied_works.hub_hash
        drops = DropPreview(client, self._resolver, hub_hash, own, self._works)
        dropped = await drops.run(question.dropped)
        return DiffAnswer(bounded(await preview.run()), bounded(dropped), drops.claims)


class _ApplyPreview:
    """The manifests of one question. `own` are the works that carry the application."""

    def __init__(
        self,
        question: DiffQuestion,
        team: str,
        own: list[ManifestWork],
        works: Informer[ManifestWork],
        applied_works: AppliedWorks,
        resolver: ManifestResolver,
    ) -> None:
        self._question, self._own, self._resolver = question, own, resolver
        self._client, self._index = applied_works.informer.client, index_works(works)
        self._work = with_executor_of(own, team, question.work)
        self._work.metadata.annotations = question.annotations
        self._executor = ExecutorChecker(self._client, self._work, works)
        records = filter(None, (applied_works.get(work.name) for work in own))
        self._runs = {ref: run for record in records for ref, run in job_runs_of(record).items()}
        self._resolved: dict[str, dict[ObjectRef, ResolvedManifest]] = {}

    async def run(self) -> list[ObjectChange]:
        manifests = await self._resolver.resolve(self._work)
        return await map_concurrently(self._predict, manifests, CONCURRENT_OBJECTS)

    async def _predict(self, manifest: ResolvedManifest) -> ObjectChange:
        live = None
        try:
            live = await self._read(manifest)
            return await self._dry_run(manifest, live)
        except (Unreachable, NotLeader):
            raise
        except MusterError as error:
            reason, message = failure_reason(error), str(error)
            if reason == reasons.KIND_NOT_SERVED:  # Its CRD may have been deleted.
                self._resolver.discovery.forget(manifest.body["apiVersion"])
            if (
                not self._question.show_secrets
            ):  # The server and its webhooks may quote new values, or live ones.
                message = masked_message(message, [manifest.body, live])
            return change_of(identity_of(manifest), "Fail", reason=reason, message=message)

    async def _read(self, manifest: ResolvedManifest) -> Json | None:
        if manifest.error:
            raise manifest.error
        assert manifest.resource is not None, "a manifest without a resource has an error"
        await self._executor.check_apply(manifest)
        document = await find_strictly(
            self._executor.client, manifest.resource, manifest.name, manifest.namespace
        )
        return document.json() if document else None

    async def _dry_run(self, manifest: ResolvedManifest, live: Json | None) -> ObjectChange:
        object_id, current = identity_of(manifest), await self._listed_in(self._own, manifest)
        if current is None or current.digest != manifest.digest:
            await self._refuse_conflict(manifest)
        if (run := self._runs.get(str(manifest.ref))) and job_runs.has_finished(manifest, run, live):
            return change_of(object_id, "None")
        if live and live["metadata"].get("deletionTimestamp"):  # It is created again once it is gone.
            return change_of(object_id, "Create")
        result = await preview_apply(self._client, manifest, live, self._executor.client)
        if live is None:
            return change_of(object_id, "Create")
        lines = await self._changed_lines(live, result)
        if result["metadata"].get("uid") != live["metadata"]["uid"]:
            return change_of(object_id, "Replace", data=is_volume(object_id), fields=lines)
        adopted = current is None and not any(map(is_work_owner, live["metadata"].get("ownerReferences", [])))
        return change_of(object_id, "Update" if lines else "None", adopted=adopted, fields=lines)

    async def _changed_lines(self, live: Json, result: Json) -> list[str]:
        # Comparing two long texts can take seconds.
        return await asyncio.to_thread(live_changes, live, result, show_secrets=self._question.show_secrets)

    async def _refuse_conflict(self, manifest: ResolvedManifest) -> None:
        """The hub does not send a new or changed manifest of an object that another work writes differently."""
        for work in self._index["name", manifest.name]:
            if work.name in self._question.works or work.deleting:
                continue
            theirs = await self._listed_in([work], manifest)
            if theirs and theirs.digest != manifest.digest and _writes(theirs) and _writes(manifest):
                message = f"it is already managed by work {work.name} with a different manifest"
                raise ManifestError(message, reason=release_reasons.OBJECT_CONFLICT)

    async def _listed_in(
        self, works: list[ManifestWork], manifest: ResolvedManifest
    ) -> ResolvedManifest | None:
        for work in works:
            if work.name not in self._resolved:
                self._resolved[work.name] = {found.ref: found for found in await self._resolver.resolve(work)}
            if found := self._resolved[work.name].get(manifest.ref):
                return found
        return None


def _writes(manifest: ResolvedManifest) -> bool:
    return manifest.strategy.type not in ("ReadOnly", "CreateOnly")
