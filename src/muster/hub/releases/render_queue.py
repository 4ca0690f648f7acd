"""Runs the releases' render jobs beside their reconciles, so that a slow chart delays no pause or rollback.

Each release has the same number of jobs waiting for helm, so one with many clusters does not hold up the others.
"""

from collections.abc import Awaitable, Callable, Mapping

from muster import clock
from muster.kube.client import Client
from muster.releases.asker import Asker
from muster.rendering.helm import Helm
from muster.runtime.controller import Controller
from muster.runtime.tasks import gather_all, race

JOBS_PER_RELEASE = 8
TURN_SECONDS = 60  # Then the release goes to the back of the queue.

Job = Callable[[], Awaitable[None]]


class RenderQueue(Controller):
    name = "release-renders"
    workers = 16
    fair = True
    timeout = 3600  # A job can wait for its cluster's agent and for helm many times.

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.helm, self.asker = Helm(), Asker(client)
        self.on_progress: Callable[[str], None] = lambda _: None
        self._waiting: dict[str, dict[str, Job]] = {}
        self._running: dict[str, set[str]] = {}

    def submit(self, release: str, jobs: Mapping[str, Job]) -> None:
        """Replaces the release's waiting jobs, which are by cluster."""
        running = self._running.get(release, ())
        self._waiting.pop(release, None)
        if waiting := {cluster: job for cluster, job in jobs.items() if cluster not in running}:
            self._waiting[release] = waiting
            self.queue.add(release)

    def is_idle(self, release: str) -> bool:
        return not (self._waiting.get(release) or self._running.get(release))

    async def run(self) -> None:
        async with self.helm:
            await race(super().run(), self.asker.watch())

    async def reconcile(self, key: str) -> float | None:
        running, ends = self._running.setdefault(key, set()), clock.monotonic() + TURN_SECONDS

        async def take_jobs() -> None:
            while (waiting := self._waiting.get(key)) and clock.monotonic() < ends:
                job = waiting.pop(cluster := next(iter(waiting)))
                running.add(cluster)
                try:
                    await job()
                finally:
                    running.discard(cluster)
                    self.on_progress(key)

        try:
            await gather_all(*(take_jobs() for _ in range(JOBS_PER_RELEASE)))
        finally:
            del self._running[key]
        return 0 if self._waiting.get(key) else None
