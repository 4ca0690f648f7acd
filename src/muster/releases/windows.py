"""Pure: when a rollout's time windows let clusters get a revision."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from muster.api.gates import Window
from muster.api.times import duration
from muster.errors import MusterError

_MAX_STEPS = 200


def check(window: Window) -> None:
    if not duration(window.duration):
        raise MusterError("a window must last more than 0")
    try:
        ZoneInfo(window.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise MusterError(f"{window.time_zone!r} is not a time zone; write it like Europe/Berlin") from None
    try:
        if len(window.schedule.split()) != 5:
            raise CronSimError("it needs five fields")
        _start(window, 0)
    except CronSimError as error:
        raise MusterError(f"{window.schedule!r} is not a cron expression: {str(error).lower()}") from None


def next_open(windows: Sequence[Window], now: float) -> float | None:
    """`now` if they allow changes now. None if no such time is in sight."""
    allowing, time = [window for window in windows if window.kind == "Allow"], now
    for _ in range(_MAX_STEPS):
        if denied := [end for window in windows if window.kind == "Deny" and (end := _end(window, time))]:
            time = max(denied)
        elif not allowing or any(_end(window, time) for window in allowing):
            return time
        elif starts := [start for window in allowing if (start := _start(window, time))]:
            time = min(starts)
        else:
            break
    return None


def _start(window: Window, time: float, *, before: bool = False) -> float | None:
    moment = datetime.fromtimestamp(time, ZoneInfo(window.time_zone))
    found = next(CronSim(window.schedule, moment, reverse=before), None)
    return found.timestamp() if found else None


def _end(window: Window, time: float) -> float | None:
    """None unless it is open at that time."""
    start = _start(window, int(time) + 1, before=True)
    end = start + duration(window.duration) if start else 0
    return end if end > time else None
