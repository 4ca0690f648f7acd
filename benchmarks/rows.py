"""Every row of the table. To add one, write its function and list it in a suite here."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal

from benchmarks import agent_rows, command_rows, hub_rows, takeover_rows
from benchmarks.rig import Rig, hub_alone, hub_and_cluster, no_servers

MUSTER, LIMIT, OCM = SIDES = ("muster", "limit", "ocm")
NO_LIMIT = (MUSTER, OCM)


@dataclass(frozen=True)
class Row:
    name: str
    measure: Callable[[Rig], Awaitable[float]]
    target: float  # The most that Muster / OCM may be. For a row without OCM, the most that Muster may take.
    unit: Literal["seconds", "cores", "MiB"] = "seconds"
    sides: tuple[str, ...] = SIDES
    alone: bool = False  # It needs nothing that the rows before it leave behind.
    objects: int = 0  # How many it makes, where requests for each are counted.


@dataclass(frozen=True)
class Suite:
    """Rows that run in order on the same servers, each on what the earlier ones made."""

    servers: Callable[[Rig], AbstractAsyncContextManager[None]]
    rows: list[Row]

    def needed(self, names: Collection[str], side: str) -> list[Row]:
        rows = [row for row in self.rows if side in row.sides]
        last = max((at for at, row in enumerate(rows) if row.name in names and not row.alone), default=0)
        return [row for at, row in enumerate(rows) if at < last or row.name in names]


SUITES = [
    Suite(
        hub_and_cluster,
        [
            Row("deliver", agent_rows.deliver, 0.8, objects=60),
            Row("burst", agent_rows.burst, 0.6, objects=500),
            Row("feedback", agent_rows.feedback, 0.05, sides=NO_LIMIT),
            Row("agent-cpu", agent_rows.cpu_at_rest, 0.1, "cores", NO_LIMIT),
            Row("agent-memory", agent_rows.memory, 0.7, "MiB", NO_LIMIT),
        ],
    ),
    Suite(
        hub_alone,
        [
            Row("accept", hub_rows.accept, 0.4, objects=1000),
            Row("place", hub_rows.place, 0.25, objects=300),
            Row("replace", hub_rows.replace, 0.05, sides=NO_LIMIT),
            Row("fan-out", hub_rows.fan_out, 0.5, objects=1000),
            Row("add-on", hub_rows.add_on, 0.25, objects=1000),
            Row("hub-memory", hub_rows.memory, 0.25, "MiB", NO_LIMIT),
            Row("large", hub_rows.large, 0.1, sides=NO_LIMIT),
        ],
    ),
    Suite(
        hub_and_cluster,
        [
            Row("hub-stop", takeover_rows.hub_after_stop, 2, sides=(MUSTER,), alone=True),
            Row("hub-kill", takeover_rows.hub_after_kill, 20, sides=(MUSTER,), alone=True),
            Row("agent-stop", takeover_rows.agent_after_stop, 2, sides=(MUSTER,), alone=True),
            Row("agent-kill", takeover_rows.agent_after_kill, 20, sides=(MUSTER,), alone=True),
        ],
    ),
    Suite(
        no_servers,
        [
            Row("up", command_rows.warm_up, 20, sides=(MUSTER,), alone=True),
            Row("help", command_rows.show_help, 0.3, sides=(MUSTER,), alone=True),
        ],
    ),
]
ROWS = {row.name: row for suite in SUITES for row in suite.rows}
