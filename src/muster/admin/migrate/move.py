"""A move, as it is shown before it is made: what stands in its way, what it would change, and its steps."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from muster import clock
from muster.errors import MusterError
from muster.kube.errors import Unreachable

POLL_SECONDS = 0.3


@dataclass(frozen=True)
class Terms:
    image: str = ""  # Empty if the user runs Muster's process themselves.
    pull_secret: bytes = b""
    timeout: float = 300  # For each wait.
    tell: Callable[[str], None] = lambda _: None

    async def wait(self, obstacle: Callable[[], Awaitable[str]]) -> None:
        """Until nothing is in the way. Says what is, whenever that changes."""
        deadline, said = clock.monotonic() + self.timeout, ""
        while True:
            try:
                cause = await obstacle()
            except Unreachable as error:
                cause = str(error)
            if not cause:
                return
            if clock.monotonic() >= deadline:
                raise MusterError(f"{cause}, after {self.timeout:g} s.\nMend that, and run this again.")
            if cause != said:
                self.tell(f"  Waiting: {(said := cause)}")
            await clock.sleep(POLL_SECONDS)


@dataclass
class Move:
    blockers: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # To workloads. The user has to accept these.
    notes: list[str] = field(default_factory=list)
    steps: list[tuple[str, Callable[[], Awaitable[object]]]] = field(default_factory=list)

    def step(self, text: str, action: Callable[[], Awaitable[object]]) -> None:
        self.steps.append((text, action))

    async def make(self, tell: Callable[[str], None]) -> None:
        for number, (text, action) in enumerate(self.steps, 1):
            tell(f"[{number}/{len(self.steps)}] {text}")
            await action()
