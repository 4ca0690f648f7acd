"""Pure: notices that repairs of one object keep being undone, and slows them down."""

from dataclasses import dataclass

PATIENCE = 10  # Repairs in a row that are made at once. A person trying things out should see no delay.
QUIET_SECONDS = 60
MAX_DELAY = 300


@dataclass(slots=True)
class Contest:
    repairs: int = 0
    last: float = 0
    cause: str = ""

    def repaired(self, now: float, cause: str) -> None:
        self.repairs = 1 if now >= self.ends_at else self.repairs + 1
        self.last, self.cause = now, cause

    @property
    def next_repair_at(self) -> float:
        beyond = self.repairs - PATIENCE
        return self.last + (min(2.0 ** min(beyond, 16), MAX_DELAY) if beyond >= 0 else 0)

    @property
    def ends_at(self) -> float:
        return self.next_repair_at + QUIET_SECONDS

    def is_on(self, now: float) -> bool:
        return self.repairs >= PATIENCE and now < self.ends_at
