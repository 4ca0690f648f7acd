"""Limits a work to what its executor may do on the cluster.

The writes use the agent's identity, as OCM's do. A team's are made as the team, and only in its granted namespaces.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from muster import clock
from muster.agent.work.failures import failure_reason
from muster.agent.work.resolver import ObjectRef, ResolvedManifest
from muster.api.builtin import NAMESPACES, RBAC
from muster.api.meta import ObjectMeta
from muster.api.reasons import work as reasons
from muster.api.work import ManifestWork, WorkSpec
from muster.errors import MusterError
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden
from muster.kube.impersonation import Impersonator
from muster.manifests.update_strategy import create_body
from muster.runtime.cache import Cache
from muster.runtime.tasks import gather_all
from muster.works.teams import executor_for, granted_namespaces, granted_team, team_of

ALLOWED_CACHE_SECONDS = 30  # Denials are not cached.


class ExecutorDenied(MusterError):
    reason = reasons.ACCESS_DENIED


class ExecutorChecker:
    """Checks the permissions of a work's executor. For a work without one, every check passes."""

    def __init__(self, client: Client, work: ManifestWork, works: Cache[ManifestWork]) -> None:
        """`works` are all of the cluster's, which include the teams' grants."""
        self._client, self.team, self._grants = client, team_of(work), works.index("grant", granted_team)
        self._subject = work.spec.executor.subject if work.spec.executor else None
        self._allowed_at: dict[tuple[ObjectRef, str], float] = {}
        self.client = Impersonator(client, self._user) if self.team else client

    @property
    def _user(self) -> str:
        account = self._subject.service_account if self._subject else None
        return f"system:serviceaccount:{account.namespace}:{account.name}" if account else ""

    def reaches(self, ref: ObjectRef) -> bool:
        """False for an object outside a team's namespaces. It turns so at once, before RBAC has followed."""
        return not self.team or any(ref.namespace in granted_namespaces(x) for x in self._grants[self.team])

    async def check_apply(self, manifest: ResolvedManifest) -> None:
        if self._subject is None or manifest.resource is None:
            return
        verbs = ["create", "update", "patch", "get", *(["delete"] if manifest.owned else [])]
        version = manifest.resource.version
        if self.team and manifest.strategy.type == "ReadOnly":
            return await self.check(manifest.ref, version, "get")
        await gather_all(*(self.check(manifest.ref, version, verb) for verb in verbs))
        if manifest.resource.group == RBAC and not self._is_cached((manifest.ref, manifest.digest)):
            await self._check_escalation(manifest, manifest.resource.path(None, manifest.namespace))
            self._allowed_at[manifest.ref, manifest.digest] = clock.monotonic()

    async def check(self, ref: ObjectRef, version: str, verb: str) -> None:
        if self.team and verb == "get" and ref[:2] == (NAMESPACES.group, NAMESPACES.plural):
            ref = ref._replace(namespace=ref.name)  # As the server does: a Namespace is in itself.
        if not self.reaches(ref):
            raise ExecutorDenied(f"{ref} is outside the namespaces of the team {self.team} on this cluster")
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
        try:
            await Impersonator(self._client, self._user).request(
                "POST", path, create_body(manifest.body), params={"dryRun": "All"}
            )
        except Forbidden as error:
            # The server also forbids for other causes, such as a namespace that is being deleted.
            message = f"the executor {self._user} may not grant this: {error}"
            raise ExecutorDenied(message, reason=failure_reason(error)) from None
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


def with_executor_of(works: Iterable[ManifestWork], team: str, spec: WorkSpec | None = None) -> ManifestWork:
    """A stand-in work, for what is done on behalf of these works. The executor that someone gave them applies."""
    spec = spec or WorkSpec()
    executor = spec.executor or next(filter(None, (work.spec.executor for work in works)), None)
    return ManifestWork(ObjectMeta(), replace(spec, executor=executor_for(team) if team else executor))


def named_works(works: Iterable[ManifestWork], names: Collection[str], team: str) -> list[ManifestWork]:
    """A team can name only its own."""
    return [work for work in works if work.name in names and team in ("", team_of(work))]
