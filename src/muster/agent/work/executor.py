"""Holds a work to what its executor may do on the cluster. The writes themselves use the agent's identity."""

from muster import clock
from muster.agent.work.plan import Item, Ref
from muster.api.builtin import RBAC
from muster.api.work import ManifestWork
from muster.errors import MusterError
from muster.kube.access import allowed
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden
from muster.manifests.replace import creation
from muster.runtime.tasks import gather_all

TRUST_SECONDS = 30  # How long an answer of yes is used before the server is asked again.


class ExecutorRefused(MusterError):
    pass


class Executor:
    """For a work without an executor, every check passes."""

    def __init__(self, client: Client, work: ManifestWork) -> None:
        self._client = client
        self._subject = work.spec.executor.subject if work.spec.executor else None
        self._granted: dict[tuple[Ref, str], float] = {}
        account = self._subject.service_account if self._subject else None
        namespace, name = (account.namespace, account.name) if account else ("", "")
        self._user = f"system:serviceaccount:{namespace}:{name}"
        self._groups = [
            "system:serviceaccounts",
            "system:authenticated",
            f"system:serviceaccounts:{namespace}",
        ]

    async def check_apply(self, item: Item) -> None:
        if self._subject is None or item.resource is None:
            return
        verbs = ["create", "update", "patch", "get", *(["delete"] if item.owned else [])]
        version = item.resource.version
        await gather_all(*(self.check(item.ref, version, verb) for verb in verbs))
        if item.resource.group == RBAC and not self._recently((item.ref, item.digest)):
            await self._check_escalation(item, item.resource.path(None, item.namespace))
            self._granted[item.ref, item.digest] = clock.monotonic()

    async def check(self, ref: Ref, version: str, verb: str) -> None:
        if self._subject is None or self._recently((ref, verb)):
            return
        if self._subject.service_account is None:
            raise ExecutorRefused("the executor names no service account")
        subject = {"user": self._user, "groups": self._groups}
        if not await allowed(self._client, subject, verb=verb, version=version, **ref._asdict()):
            raise ExecutorRefused(f"the executor {self._user} is not allowed to {verb} {ref}")
        self._granted[ref, verb] = clock.monotonic()

    def _recently(self, question: tuple[Ref, str]) -> bool:
        return question in self._granted and clock.monotonic() - self._granted[question] < TRUST_SECONDS

    async def _check_escalation(self, item: Item, path: str) -> None:
        """Only the server knows whether a role grants more than its author holds, so it is asked as the author."""
        # The server adds an account's groups. Naming them would need the right to impersonate any group.
        headers = [("Impersonate-User", self._user)]
        try:
            await self._client.request(
                "POST", path, creation(item.body), params={"dryRun": "All"}, headers=headers
            )
        except Forbidden as error:
            raise ExecutorRefused(f"the executor {self._user} may not grant this: {error}") from None
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
