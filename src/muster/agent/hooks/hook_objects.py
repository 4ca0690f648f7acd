"""Creates and deletes the objects of one HookRun.

helm deletes whatever has a hook's name. This deletes only hooks, and neither data nor an object that a work owns.
"""

from collections.abc import Sequence

import msgspec

from muster.agent.work import ownership
from muster.agent.work.applied_work import AppliedWorks, is_work_owner
from muster.agent.work.data import find_data
from muster.agent.work.executor import ExecutorChecker, named_works, with_executor_of
from muster.agent.work.foreign_objects import find_foreign_object
from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest
from muster.agent.work.shared_objects import is_container
from muster.api.builtin import CRDS, SECRETS
from muster.api.hook_run import CREATED_BY, HelmRecordRef, HookRun
from muster.api.kept import DELETE_DATA
from muster.api.meta import Document, Json, Object, Resource
from muster.api.work import ManifestWork, Workload, WorkSpec
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.discovery import Discovery
from muster.manifests.compare import digest
from muster.manifests.health import assess_health
from muster.manifests.hooks import BEFORE_CREATION, delete_policies, is_hook
from muster.manifests.kinds import group_kind
from muster.manifests.merge import without_nulls
from muster.manifests.update_strategy import create_body
from muster.releases.facts import helm_revision_of, helm_selector
from muster.runtime.cache import Cache

FIELD_MANAGER = "muster-hooks"
_TTL = "ttlSecondsAfterFinished"
_RUN_TO_COMPLETION = ("batch", "Job"), ("", "Pod")


class Waiting(MusterError):
    """The hook is not done yet. The text says what it waits for."""


class HookObjects:
    def __init__(self, run: HookRun, works: Cache[ManifestWork], applied_works: AppliedWorks) -> None:
        self.client, self._run = applied_works.informer.client, run
        self._works = named_works(works, run.spec.works, run.spec.team)
        self.executor = ExecutorChecker(self.client, with_executor_of(self._works, run.spec.team), works)
        self._writer = self.executor.client
        self._resolver = ManifestResolver(Discovery(self.client))
        self._own_records = {record.name for name in run.spec.works for record in applied_works.by_work[name]}

    async def resolve(self, hook: Json) -> ResolvedManifest:
        metadata = hook["metadata"]
        if metadata.get("generateName") == metadata["name"]:  # Each run has an object of its own.
            hook = hook | {
                "metadata": metadata | {"name": metadata["name"][:58] + digest(self._run.name, hook)[:5]}
            }
        spec = WorkSpec(Workload([msgspec.Raw(msgspec.json.encode(hook))]))
        (manifest,) = await self._resolver.resolve(with_executor_of(self._works, self._run.spec.team, spec))
        if manifest.error:
            raise manifest.error
        await self.executor.check_apply(manifest)
        return manifest

    async def read(self, manifest: ResolvedManifest) -> Json | None:
        found = await find_strictly(self.client, _resource(manifest), manifest.name, manifest.namespace)
        return found.json() if found else None

    async def set_up(self, objects: Sequence[Json]) -> None:
        """Creates those that are missing, and waits until the CRDs among them are served."""
        unready = []
        for body in objects:
            manifest = await self.resolve(body)
            live = await self.read(manifest)
            live = live or (await self._writer.create(_resource(manifest), create_body(manifest.body))).json()
            if (health := assess_health(live)) and health.state != "Healthy":
                unready.append(f"waiting for {manifest.title}: {health.message}")
        if unready:
            raise Waiting(unready[0])

    async def create(self, manifest: ResolvedManifest, index: int) -> Json:
        """The hook's object for this run, which an earlier attempt may have created."""
        live, mark = await self.read(manifest), f"{self._run.name}/{index}"
        if live and ownership.annotation_of(live, CREATED_BY) == mark:
            return live
        if live and self._other_owners(live):
            raise MusterError("an object of that name belongs to another work")
        if live and BEFORE_CREATION in delete_policies(manifest.body):
            cause = await self._delete(manifest, live)
            if cause and group_kind(live) in _RUN_TO_COMPLETION:
                raise MusterError(f"an object of that name is in the way, and is not deleted: {cause}")
        body = without_nulls(manifest.body)
        body["metadata"]["annotations"] = body["metadata"].get("annotations", {}) | {CREATED_BY: mark}
        if _ttl(body) is not None:  # The Job must not vanish before its result is recorded.
            del body["spec"][_TTL]
        return (await self._writer.apply(_resource(manifest), body, fieldManager=FIELD_MANAGER)).json()

    async def clean_up(self, hook: Json, uid: str, *, delete: bool) -> str:
        """For a hook whose result is recorded. Returns why it stays although it was to be deleted."""
        if not delete and _ttl(hook) is None:
            return ""
        manifest = await self.resolve(hook)
        if (live := await self.read(manifest)) is None or live["metadata"]["uid"] != uid:
            return ""
        if delete:
            return await self._delete(manifest, live)
        patch = {"metadata": {"uid": uid}, "spec": {_TTL: _ttl(hook)}}
        await self._writer.patch(_resource(manifest), manifest.name, manifest.namespace, patch)
        return ""

    async def retire(self, record: HelmRecordRef) -> None:
        """Deletes helm's record, the last revision last, so that an interrupted attempt leaves a valid one."""
        secrets, selector = SECRETS.seen_as(Object), helm_selector(record.name)
        found = await self._writer.list(
            secrets, record.namespace, labels=selector, fields="type=helm.sh/release.v1"
        )
        if any(helm_revision_of(secret) > record.revision for secret in found):
            raise MusterError(f"helm has changed {record.name} meanwhile, so its record stays")
        for secret in sorted(found, key=helm_revision_of):
            await self.executor.check(
                ObjectRef("", secrets.plural, record.namespace, secret.name), "v1", "delete"
            )
            await self._writer.delete(secrets, secret, unchanged=True)

    async def _delete(self, manifest: ResolvedManifest, live: Json) -> str:
        """Returns why the object has to stay, or nothing once it is gone."""
        if not live["metadata"].get("deletionTimestamp"):
            if cause := await self._why_kept(manifest, live):
                return cause
            head = _resource(manifest).decode(msgspec.json.encode(live))
            if not await self._writer.delete(_resource(manifest), head, unchanged=True):
                return ""
        raise Waiting("its earlier object is still being deleted")

    async def _why_kept(self, manifest: ResolvedManifest, live: Json) -> str:
        discovery = self._resolver.discovery
        if group_kind(live) == (CRDS.group, CRDS.kind):
            return "no policy deletes a CRD"
        # A Job that an earlier revision delivered as an ordinary object has run, and its work does not run it again.
        if self._other_owners(live) or (
            ownership.has_work_owner(live) and group_kind(live) not in _RUN_TO_COMPLETION
        ):
            return "a work owns it"
        if not is_hook(live):
            return "it is not a hook"
        if ownership.is_paused_at_cluster(live):
            return "it is paused"
        if ownership.annotation_of(manifest.body, DELETE_DATA) != "true" and (
            data := await find_data(self.client, discovery, live)
        ):
            return f"that would delete {data}"
        if is_container(manifest.ref) and (
            contents := await find_foreign_object(self.client, discovery, manifest.ref, (), ())
        ):
            return f"it contains {contents}"
        return ""

    def _other_owners(self, live: Json) -> bool:
        return any(
            is_work_owner(owner) and owner["name"] not in self._own_records
            for owner in ownership.owners_of(live)
        )


def _resource(manifest: ResolvedManifest) -> Resource[Document]:
    assert manifest.resource is not None, "a manifest without a resource has an error"
    return manifest.resource


def _ttl(hook: Json) -> object:
    spec = hook.get("spec")
    return spec.get(_TTL) if group_kind(hook) == ("batch", "Job") and isinstance(spec, dict) else None
