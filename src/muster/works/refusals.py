"""Remembers the writes of works that were refused, so that status can say why and retries can back off."""

from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field

from muster import clock
from muster.api.reasons import work as reasons
from muster.errors import MusterError
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.rollout.engine import RolloutState
from muster.runtime.backoff import backoff
from muster.runtime.controller import MAX_RETRY_SECONDS
from muster.runtime.denials import DenialTimer
from muster.works.writer import Refused


@dataclass
class WriteRefusal:
    """The consecutive failed writes to one cluster's works."""

    since: float
    cause: str = ""
    attempts: int = 0
    due: float = 0  # When to try again.
    lasting: bool = False  # If not, it may be transient, and only a progress deadline fails the cluster.
    reason: str = reasons.WRITE_REFUSED
    denials: DenialTimer = field(default_factory=DenialTimer)

    @property
    def state(self) -> RolloutState:
        return RolloutState.FAILED if self.lasting else RolloutState.PROGRESSING

    def record(self, error: MusterError, now: float) -> None:
        outage = isinstance(error, ApiError) and error.is_outage
        verb = "could not take" if outage else "refused"
        self.cause = str(error) if isinstance(error, Refused) else f"the hub {verb} the write: {error}"
        self.attempts += 1
        self.due = now + backoff(self.attempts, 0.5, MAX_RETRY_SECONDS)
        self.reason = error.reason if isinstance(error, Refused) and error.reason else reasons.WRITE_REFUSED
        self.lasting = not self.denials.may_be_startup(error, now) and not outage


class WriteRefusals:
    """The current refusal of each cluster."""

    def __init__(self) -> None:
        self._by_cluster: dict[str, WriteRefusal] = {}

    def get(self, cluster: str) -> WriteRefusal | None:
        return self._by_cluster.get(cluster)

    def keep_only(self, clusters: Container[str]) -> None:
        self._by_cluster = {name: refusal for name, refusal in self._by_cluster.items() if name in clusters}

    def recheck(self) -> float | None:
        """Seconds until the next retry is due."""
        due = min((refusal.due for refusal in self._by_cluster.values()), default=None)
        return None if due is None else max(due - clock.now(), 0.1)

    async def attempt(self, cluster: str, write: Callable[[], Awaitable[object]]) -> None:
        """Writes, unless the cluster is backing off. Conflicts and connection errors are raised, not recorded."""
        refusal = self._by_cluster.get(cluster)
        if refusal and refusal.due > clock.now():
            return
        try:
            await write()
        except (ApiError, Refused) as error:
            if _is_race(error):
                raise
            self._by_cluster.setdefault(cluster, WriteRefusal(clock.now())).record(error, clock.now())
        else:
            self._by_cluster.pop(cluster, None)


def _is_race(error: Exception) -> bool:
    if isinstance(error, NotFound):  # A work that was just deleted is a race. A missing namespace is not.
        return error.details.get("kind") != "namespaces"
    return isinstance(error, Conflict) or (isinstance(error, ApiError) and error.code == 429)
