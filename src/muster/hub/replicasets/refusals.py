"""Writes that the API server has refused, remembered so that status can say why and retries can back off."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass

from muster import clock
from muster.errors import MusterError
from muster.hub.replicasets.writer import NameTaken
from muster.kube.errors import ApiError, Conflict, Forbidden, NotFound, Unauthorized
from muster.rollout.engine import State
from muster.runtime.backoff import backoff
from muster.runtime.controller import MAX_RETRY_SECONDS

DENIAL_SECONDS = 10  # A server that has just started denies everything, until it has read its roles.


class Refused(MusterError):
    """A write that the controller itself will not make. The text is the whole cause."""


@dataclass
class Refusal:
    since: float
    cause: str = ""
    attempts: int = 0
    due: float = 0
    lasting: bool = False  # If not, it may mend by itself, and fails nothing before a deadline does.
    denied_since: float | None = None

    @property
    def state(self) -> State:
        return State.FAILED if self.lasting else State.PROGRESSING

    def note(self, error: MusterError, now: float) -> None:
        outage = isinstance(error, ApiError) and error.is_outage
        verb = "could not take" if outage else "refused"
        self.cause = str(error) if isinstance(error, Refused) else f"the hub {verb} the write: {error}"
        self.attempts += 1
        self.due = now + backoff(self.attempts, 0.5, MAX_RETRY_SECONDS)
        if isinstance(error, Forbidden | Unauthorized):
            self.denied_since = now if self.denied_since is None else self.denied_since
            self.lasting = now - self.denied_since >= DENIAL_SECONDS
        else:
            self.denied_since, self.lasting = None, not outage


class Refusals:
    """By cluster."""

    def __init__(self) -> None:
        self._all: dict[str, Refusal] = {}

    def get(self, cluster: str) -> Refusal | None:
        return self._all.get(cluster)

    def keep_only(self, clusters: Container[str]) -> None:
        self._all = {cluster: each for cluster, each in self._all.items() if cluster in clusters}

    def recheck(self) -> float | None:
        due = min((each.due for each in self._all.values()), default=None)
        return None if due is None else max(due - clock.now(), 0.1)

    async def attempt(self, cluster: str, write: Callable[[], Awaitable[object]]) -> None:
        """Writes, unless the last refusal is too recent. Lost races and lost connections are raised, not recorded."""
        refusal = self._all.get(cluster)
        if refusal and refusal.due > clock.now():
            return
        try:
            await write()
        except (ApiError, NameTaken, Refused) as error:
            if _is_passing(error):
                raise
            self._all.setdefault(cluster, Refusal(clock.now())).note(error, clock.now())
        else:
            self._all.pop(cluster, None)


def _is_passing(error: Exception) -> bool:
    if isinstance(error, NotFound):  # A work that has just gone is a race. A missing namespace is not.
        return error.details.get("kind") != "namespaces"
    return isinstance(error, Conflict) or (isinstance(error, ApiError) and error.code == 429)
