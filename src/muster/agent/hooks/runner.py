"""Takes one HookRun as far as it can go without waiting.

A hook runs once, whenever the agent is killed: its object names the run that created it, its result is in the run's
status before the next hook begins, and nothing deletes it before then.
"""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from muster import clock
from muster.agent.hooks.hook_objects import HookObjects, Waiting
from muster.agent.hooks.outcome import failure_details, phase_of, why_pending
from muster.agent.work.applied_work import AppliedWorks, last_applied_of
from muster.agent.work.failures import failure_reason
from muster.agent.work.restore_guard import is_earlier
from muster.api.hook_run import SEALING_PURPOSE, HookRun, HookStatus
from muster.api.meta import Json
from muster.api.reasons import release as reasons
from muster.api.reasons import work as work_reasons
from muster.api.times import timestamp, unix_time
from muster.api.work import ManifestWork
from muster.errors import MusterError
from muster.formats.packing import unpack
from muster.kube.errors import KubeError, NotFound
from muster.manifests.hooks import ON_FAILURE, ON_SUCCESS, HookContent, delete_policies
from muster.manifests.identity import identity, title
from muster.manifests.secrets import masked_message
from muster.runtime.cache import Cache
from muster.runtime.denials import DENIAL_SECONDS
from muster.runtime.informer import Informer
from muster.runtime.leader import NotLeader
from muster.works.health import TRANSIENT
from muster.works.sealing import PrivateKeys, open_bytes

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.2, 3
# A server that has just started denies every request, and a new CRD or role takes a moment.
_BRIEF = work_reasons.ACCESS_DENIED, work_reasons.KIND_NOT_SERVED


class _Unrecorded(Exception):
    """The hub has not taken a status, which says nothing about the hook."""


class HookRunner:
    """Lives for one reconcile."""

    def __init__(
        self,
        runs: Informer[HookRun],
        run: HookRun,
        works: Cache[ManifestWork],
        applied_works: AppliedWorks,
        keys: PrivateKeys,
    ) -> None:
        self._runs, self._run, self._applied_works = runs, run, applied_works
        self._objects = HookObjects(run, works, applied_works)
        self._content, self._keys = HookContent(), keys

    async def advance(self) -> float | None:
        """Returns the seconds after which to go on."""
        try:
            if self._run.status.phase is None:
                await self._begin()
            if not self._run.status.reason and not await self._attempt():
                return self._poll_seconds()
            return None if await self._finish() else self._poll_seconds()
        except _Unrecorded as error:
            if isinstance(error.__cause__, NotFound):  # The hub has withdrawn the run.
                return None
            raise error.__cause__ or error from None

    async def _begin(self) -> None:
        for name in self._run.spec.works:
            record = self._applied_works.get(name)
            last = last_applied_of(record) if record else None
            if last and is_earlier(self._run.spec.revision_time, last.revision_time):
                message = (
                    f"this cluster has applied a later revision, of {last.revision_time},"
                    " so the hub may have been restored from an older backup"
                )
                return await self._next(phase="Running", reason=reasons.OLDER_THAN_CLUSTER, message=message)
        await self._next(phase="Running")

    async def _attempt(self) -> bool:
        """Whether all hooks have passed, or one has failed."""
        try:
            await self._run_hooks()
            return True
        except NotLeader:
            raise
        except MusterError as error:
            reason, waited, limit = failure_reason(error), self._waited(), self._run.spec.timeout_seconds
            hook = self._content.hooks[self._passed() :][:1]
            cause = masked_message(
                ": ".join([*(title(identity(x)) for x in hook), str(error)]), self._content.hooks
            )
            if (
                isinstance(error, Waiting)
                or reason in TRANSIENT
                or (reason in _BRIEF and waited < DENIAL_SECONDS)
            ):
                if waited < limit:
                    await self._report(message=cause)
                    return False
                cause = f"not done after {limit} s: {cause}"
        hooks = [
            replace(hook, phase="Failed") if hook.phase == "Running" else hook
            for hook in self._run.status.hooks
        ]
        await self._next(hooks=hooks, reason=reasons.HOOK_FAILED, message=cause)
        return True

    async def _run_hooks(self) -> None:
        if self._run.spec.retire:
            return await self._objects.retire(self._run.spec.retire)
        content = self._content = self._open()
        if not self._run.status.hooks:
            await self._objects.set_up(content.setup)
        for hook in content.hooks[self._passed() :]:
            await self._run_hook(hook)

    async def _run_hook(self, hook: Json) -> None:
        index, hooks = self._passed(), self._run.status.hooks
        manifest = await self._objects.resolve(hook)
        if index == len(hooks):
            live: Json | None = await self._objects.create(manifest, index)
            assert live is not None
            begun = HookStatus(
                hook["kind"], manifest.name, live["metadata"]["uid"], "Running", manifest.namespace
            )
            hooks = [*hooks, begun]
            if phase_of(live) != "Succeeded":
                await self._report(hooks=hooks)
        else:
            live = await self._objects.read(manifest)
        if live is None or live["metadata"]["uid"] != hooks[index].uid:
            raise MusterError("it was deleted before it finished")
        phase, client, executor = phase_of(live), self._objects.client, self._objects.executor
        if phase == "Running":
            raise Waiting(await why_pending(client, executor, live))
        if phase == "Failed":
            raise MusterError(await failure_details(client, executor, live))
        await self._next(hooks=[*hooks[:index], replace(hooks[index], phase=phase)], message="")

    async def _finish(self) -> bool:
        """Follows the delete policies, and says whether the run has ended."""
        status = self._run.status
        hooks = self._open().hooks if status.hooks else []
        begun, kept = list(zip(hooks, status.hooks, strict=False)), []
        # In reverse, so that an account outlives its Job. After a failure helm takes that hook, then the rest in order.
        if status.reason:
            begun.sort(key=lambda pair: pair[1].phase != "Failed")
        for hook, entry in begun if status.reason else reversed(begun):
            wanted = (ON_FAILURE if entry.phase == "Failed" else ON_SUCCESS) in delete_policies(hook)
            try:
                if cause := await self._objects.clean_up(hook, entry.uid, delete=wanted):
                    kept.append(f"{title(identity(hook))} stays: {cause}")
            except NotLeader:
                raise
            except MusterError as error:
                may_pass = isinstance(error, Waiting) or failure_reason(error) in TRANSIENT
                if may_pass and self._waited() < self._run.spec.timeout_seconds:
                    return False
                kept.append(f"{title(identity(hook))} is not deleted: {error}")
        message = status.message if status.reason else "; ".join(kept)
        await self._report(phase="Failed" if status.reason else "Succeeded", message=message)
        return True

    def _open(self) -> HookContent:
        text, key_id = self._run.spec.content, self._run.spec.sealed_to
        return unpack(
            open_bytes(text, key_id, self._keys, SEALING_PURPOSE) if key_id else text,
            HookContent,
            "the hooks",
        )

    def _passed(self) -> int:
        return sum(hook.phase == "Succeeded" for hook in self._run.status.hooks)

    def _waited(self) -> float:
        with suppress(ValueError):
            return clock.now() - unix_time(self._run.status.since or "")
        return 0

    def _poll_seconds(self) -> float:
        return min(max(self._waited() / 5, MIN_POLL_SECONDS), MAX_POLL_SECONDS)

    async def _next(self, **changes: Any) -> None:
        """Records the end of a step, which starts the time of the next."""
        await self._report(since=timestamp(micro=True), **changes)

    async def _report(self, **changes: Any) -> None:
        try:
            self._run = await self._runs.update_status(self._run, replace(self._run.status, **changes))
        except KubeError as error:
            raise _Unrecorded from error
