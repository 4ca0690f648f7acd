"""Validates a rollout strategy, and converts it to the units that the engine works in."""

import re
from dataclasses import dataclass
from enum import Enum

from muster.api.rollout import (
    MandatoryGroup,
    PerGroupLimits,
    ProgressiveLimits,
    RolloutLimits,
    RolloutStrategy,
)
from muster.api.times import duration
from muster.errors import MusterError


class InvalidStrategy(MusterError):
    """A strategy that passes the schema but is invalid. The message names the field."""


class StrategyType(Enum):
    """The strategy's type."""

    ALL = "All"
    BY_CLUSTER = "Progressive"
    BY_GROUP = "ProgressivePerGroup"


@dataclass(frozen=True)
class CountOrPercent:
    """A count, or a percentage that rounds up."""

    amount: int = 0
    percent: bool = False

    @classmethod
    def read(cls, value: int | str, field: str) -> "CountOrPercent":
        match = re.fullmatch(r"([0-9]{1,19})(%?)", str(value))
        if not match:
            raise InvalidStrategy(f"{field} is {value!r}; give a count or a percentage, neither below 0")
        return cls(int(match[1]), bool(match[2]))

    def of(self, total: int, otherwise: int) -> int:
        """The count out of `total`. Zero, or more than the total, means unset and gives `otherwise`."""
        count = -(-self.amount * total // 100) if self.percent else self.amount
        return count if 0 < count <= total else otherwise


@dataclass(frozen=True)
class RolloutPolicy:
    """A validated rollout strategy."""

    pace: StrategyType = StrategyType.ALL
    soak: float = 0  # Seconds for which a success keeps its slot.
    deadline: float | None = None  # Seconds after which a cluster that has not succeeded times out.
    max_failures: CountOrPercent = CountOrPercent()
    max_concurrency: CountOrPercent = CountOrPercent()
    mandatory: tuple[MandatoryGroup, ...] = ()


def read_policy(strategy: RolloutStrategy) -> RolloutPolicy:
    """Reads only the settings of the strategy's own type. Raises if one of them is invalid."""
    pace = StrategyType(strategy.type)
    if pace is StrategyType.ALL:
        return RolloutPolicy(deadline=_deadline(strategy.all or RolloutLimits()))
    limits = strategy.progressive if pace is StrategyType.BY_CLUSTER else strategy.progressive_per_group
    limits = limits or PerGroupLimits()
    concurrency = limits.max_concurrency if isinstance(limits, ProgressiveLimits) else None
    return RolloutPolicy(
        pace,
        _seconds(limits.min_success_time or "0", "minSuccessTime"),
        _deadline(limits),
        CountOrPercent.read(limits.max_failures, "maxFailures"),
        CountOrPercent.read(concurrency or 0, "maxConcurrency"),
        tuple(limits.mandatory_decision_groups),
    )


def _deadline(limits: RolloutLimits) -> float | None:
    text = limits.progress_deadline
    return None if text in ("None", "") else _seconds(text, "progressDeadline")


def _seconds(text: str, field: str) -> float:
    try:
        return duration(text)
    except MusterError as error:
        raise InvalidStrategy(f"{field}: {error}") from None
