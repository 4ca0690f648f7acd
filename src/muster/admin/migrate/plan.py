"""A migration plan, which is shown before it runs: its blockers, its changes to workloads, and its steps."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from muster import clock
from muster.errors import MusterError
from muster.kube.errors import Unreachable

POLL_SECONDS = 0.3


@dataclass(frozen=True)
class MigrationSettings:
    image: str = ""  # Empty if the user runs Muster's process themselves.
    pull_secret: bytes = b""
    timeout: float = 300  # For each wait.
    report: Callable[[str], None] = lambda _: None

    async def wait(self, check: Callable[[], Awaitable[str]]) -> None:
        """Polls `check`, which returns what is still pending, until it returns nothing. Reports each change."""
        deadline, reported = clock.monotonic() + self.timeout, ""
        while True:
            try:
                cause = await check()
            except Unreachable as error:
                cause = str(error)
            if not cause:
                return
            if clock.monotonic() >= deadline:
                raise MusterError(f"{cause}, after {self.timeout:g} s.\nFix that, and run this again.")
            if cause != reported:
                self.report(f"  Waiting: {(reported := cause)}")
            await clock.sleep(POLL_SECONDS)


@dataclass
class MigrationPlan:
    blockers: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # Changes to workloads, which the user has to accept.
    notes: list[str] = field(default_factory=list)
    steps: list[tuple[str, Callable[[], Awaitable[object]]]] = field(default_factory=list)

    def add_step(self, description: str, action: Callable[[], Awaitable[object]]) -> None:
        self.steps.append((description, action))

    async def run(self, report: Callable[[str], None]) -> None:
        for number, (description, action) in enumerate(self.steps, 1):
            report(f"[{number}/{len(self.steps)}] {description}")
            await action()
