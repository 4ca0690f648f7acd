"""Limits a work to what its executor may do on the cluster. The writes themselves use the agent's identity."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster import clock
from muster.agent.work.failures import failure_reason
from muster.agent.work.resolver import ObjectRef, ResolvedManifest
from muster.api.builtin import RBAC
from muster.api.meta import ObjectMeta
from muster.api.reasons import work as reasons
from muster.api.work import ManifestWork, WorkSpec
from muster.errors import MusterError
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden
from muster.manifests.update_strategy import create_body
from muster.runtime.tasks import gather_all

ALLOWED_CACHE_SECONDS = 30  # Denials are not cached.


class ExecutorDenied(MusterError):
    reason = reasons.ACCESS_DENIED


class ExecutorChecker:
    """Checks the permissions of a work's executor. For a work without one, every check passes."""

    def __init__(self, client: Client, work: ManifestWork) -> None:
        self._client = client
        self._subject = work.spec.executor.subject if work.spec.executor else None
        self._allowed_at: dict[tuple[ObjectRef, str], float] = {}

    @property
    def _user(self) -> str:
        account = self._subject.service_account if self._subject else None
        return f"system:serviceaccount:{account.namespace}:{account.name}" if account else ""

    async def check_apply(self, manifest: ResolvedManifest) -> None:
        if self._subject is None or manifest.resource is None:
            return
        verbs = ["create", "update", "patch", "get", *(["delete"] if manifest.owned else [])]
        version = manifest.resource.version
        await gather_all(*(self.check(manifest.ref, version, verb) for verb in verbs))
        if manifest.resource.group == RBAC and not self._is_cached((manifest.ref, manifest.digest)):
            await self._check_escalation(manifest, manifest.resource.path(None, manifest.namespace))
            self._allowed_at[manifest.ref, manifest.digest] = clock.monotonic()

    async def check(self, ref: ObjectRef, version: str, verb: str) -> None:
        if self._subject is None or self._is_cached((ref, verb)):
            return
        if self._subject.service_account is None:
            raise ExecutorDenied("the executor names no service account", reason=reasons.REJECTED)
        in_namespace = f"system:serviceaccounts:{self._subject.service_account.namespace}"
        groups = ["system:serviceaccounts", "system:authenticated", in_namespace]
        subject = {"user": self._user, "groups": groups}
        if not await subject_is_allowed(self._client, subject, verb=verb, version=version, **ref._asdict()):
            raise ExecutorDenied(f"the executor {self._user} is not allowed to {verb} {ref}")
        self._allowed_at[ref, verb] = clock.monotonic()

    def _is_cached(self, key: tuple[ObjectRef, str]) -> bool:
        return key in self._allowed_at and clock.monotonic() - self._allowed_at[key] < ALLOWED_CACHE_SECONDS

    async def _check_escalation(self, manifest: ResolvedManifest, path: str) -> None:
        """Dry-runs the creation as the executor. Only the server knows if a role grants more than its author has."""
        # The server adds an account's groups. Naming them would need the right to impersonate any group.
        headers = [("Impersonate-User", self._user)]
        try:
            await self._client.request(
                "POST", path, create_body(manifest.body), params={"dryRun": "All"}, headers=headers
            )
        except Forbidden as error:
            # The server also forbids for other causes, such as a namespace that is being deleted.
            message = f"the executor {self._user} may not grant this: {error}"
            raise ExecutorDenied(message, reason=failure_reason(error)) from None
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


def with_executor_of(works: Iterable[ManifestWork], spec: WorkSpec | None = None) -> ManifestWork:
    """A stand-in work, for what is done on behalf of these works. The executor that someone gave them applies."""
    spec = spec or WorkSpec()
    executor = spec.executor or next(filter(None, (work.spec.executor for work in works)), None)
    return ManifestWork(ObjectMeta(), replace(spec, executor=executor))
