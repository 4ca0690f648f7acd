"""Pure: backs off the drift repairs of one object when another writer keeps undoing them."""

from dataclasses import dataclass

IMMEDIATE_REPAIRS = 10  # Enough that a person who is experimenting sees no delay.
QUIET_SECONDS = 60
MAX_DELAY_SECONDS = 300


@dataclass(slots=True)
class DriftBackoff:
    repairs: int = 0
    last_repair_at: float = 0
    cause: str = ""

    def record_repair(self, now: float, cause: str) -> None:
        self.repairs = 1 if now >= self.resets_at else self.repairs + 1
        self.last_repair_at, self.cause = now, cause

    @property
    def next_repair_at(self) -> float:
        excess = self.repairs - IMMEDIATE_REPAIRS
        return self.last_repair_at + (min(2.0 ** min(excess, 16), MAX_DELAY_SECONDS) if excess >= 0 else 0)

    @property
    def resets_at(self) -> float:
        return self.next_repair_at + QUIET_SECONDS

    def is_active(self, now: float) -> bool:
        return self.repairs >= IMMEDIATE_REPAIRS and now < self.resets_at
