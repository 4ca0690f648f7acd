"""Writes that the API server has refused, remembered so that status can say why and retries can back off."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field

from muster import clock
from muster.api.reasons import work as reasons
from muster.errors import MusterError
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.rollout.engine import State
from muster.runtime.backoff import backoff
from muster.runtime.controller import MAX_RETRY_SECONDS
from muster.runtime.denials import DenialTimer
from muster.works.writer import Refused


@dataclass
class Refusal:
    since: float
    cause: str = ""
    attempts: int = 0
    due: float = 0
    lasting: bool = False  # If not, it may end by itself, and fails nothing before a deadline does.
    reason: str = reasons.WRITE_REFUSED
    denials: DenialTimer = field(default_factory=DenialTimer)

    @property
    def state(self) -> State:
        return State.FAILED if self.lasting else State.PROGRESSING

    def note(self, error: MusterError, now: float) -> None:
        outage = isinstance(error, ApiError) and error.is_outage
        verb = "could not take" if outage else "refused"
        self.cause = str(error) if isinstance(error, Refused) else f"the hub {verb} the write: {error}"
        self.attempts += 1
        self.due = now + backoff(self.attempts, 0.5, MAX_RETRY_SECONDS)
        self.reason = error.reason if isinstance(error, Refused) and error.reason else reasons.WRITE_REFUSED
        self.lasting = not self.denials.may_be_startup(error, now) and not outage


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
        except (ApiError, Refused) as error:
            if _is_race(error):
                raise
            self._all.setdefault(cluster, Refusal(clock.now())).note(error, clock.now())
        else:
            self._all.pop(cluster, None)


def _is_race(error: Exception) -> bool:
    if isinstance(error, NotFound):  # A work that has just gone is a race. A missing namespace is not.
        return error.details.get("kind") != "namespaces"
    return isinstance(error, Conflict) or (isinstance(error, ApiError) and error.code == 429)
