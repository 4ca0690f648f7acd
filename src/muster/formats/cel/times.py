"""CEL's timestamps and durations, held in nanoseconds."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from zoneinfo import ZoneInfo

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.standard import quotient
from muster.formats.cel.values import Duration, Frame, Library, Metered, Timestamp, short_repr

_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS_1_TO_9999 = range(-62135596800, 253402300800)
_UNITS = {
    "ns": 1,
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 10**3),
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_TERM = re.compile(rf"([0-9]{{1,20}}+(?:\.[0-9]{{0,30}})?|\.[0-9]{{1,30}})({'|'.join(_UNITS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_TERM.pattern}){{1,16}})")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[-+]\d\d:\d\d)", re.ASCII)
_OFFSET = re.compile(r"([-+]?)([01]?[0-9]|2[0-3]):([0-5][0-9])")
# A time zone may have to be read from disk.
_ZONE_COST = 1000
_FIELDS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda moment: moment.year,
    "getMonth": lambda moment: moment.month - 1,
    "getDayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "getDayOfMonth": lambda moment: moment.day - 1,
    "getDate": lambda moment: moment.day,
    "getDayOfWeek": lambda moment: moment.isoweekday() % 7,
    "getHours": lambda moment: moment.hour,
    "getMinutes": lambda moment: moment.minute,
    "getSeconds": lambda moment: moment.second,
    "getMilliseconds": lambda moment: moment.microsecond // 1000,
}


def duration(nanoseconds: int) -> Duration:
    if not -(2**63) <= nanoseconds < 2**63:
        raise EvaluationError("duration overflow")
    return Duration(nanoseconds)


def _timestamp(nanoseconds: int) -> Timestamp:
    if nanoseconds // _SECOND not in _YEARS_1_TO_9999:
        raise EvaluationError("timestamp overflow")
    return Timestamp(nanoseconds)


def _parse_duration(text: str) -> Duration:
    if not _DURATION.fullmatch(text):
        raise EvaluationError(f"{short_repr(text)} is not a duration; write it like 90s or 1h30m")
    total = sum(int(Fraction(number) * _UNITS[unit]) for number, unit in _TERM.findall(text))
    return duration(-total if text[0] == "-" else total)


def parse_timestamp(text: str) -> Timestamp:
    match = _TIMESTAMP.fullmatch(text)
    try:
        moment = datetime.fromisoformat(match[1] + match[3]) if match else None
    except ValueError:
        moment = None
    if not match or not moment:
        raise EvaluationError(f"{short_repr(text)} is not a timestamp; write it like 2025-01-31T12:00:00Z")
    seconds = (moment - _EPOCH) // timedelta(seconds=1)
    return _timestamp(seconds * _SECOND + int((match[2] or "")[:9].ljust(9, "0")))


def _fraction_text(nanoseconds: int) -> str:
    return f".{nanoseconds % _SECOND:09}".rstrip("0").rstrip(".")


def duration_text(value: Duration) -> str:
    size = abs(value.nanoseconds)
    return f"{'-' if value.nanoseconds < 0 else ''}{size // _SECOND}{_fraction_text(size)}s"


def timestamp_text(value: Timestamp) -> str:
    return f"{_moment(value).isoformat()[:19]}{_fraction_text(value.nanoseconds)}Z"


def _moment(value: Timestamp) -> datetime:
    return _EPOCH + timedelta(microseconds=value.nanoseconds // 1000)


def _zone(name: str) -> tzinfo:
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return UTC if name in ("", "UTC") else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise EvaluationError(f"unknown time zone {short_repr(name)}") from None


def _field_in_utc(name: str, value: Timestamp) -> int:
    return _FIELDS[name](_moment(value))


def _field_in_zone(name: str, frame: Frame, value: Timestamp, zone: str) -> int:
    frame.charge(_ZONE_COST)
    try:
        return _FIELDS[name](_moment(value).astimezone(_zone(zone)))
    except OverflowError:
        raise EvaluationError("timestamp overflow") from None


LIBRARY: Library = {
    "duration(string) duration": _parse_duration,
    "duration(duration) duration": lambda value: value,
    "timestamp(string) timestamp": parse_timestamp,
    "timestamp(timestamp) timestamp": lambda value: value,
    "timestamp(int) timestamp": lambda seconds: _timestamp(seconds * _SECOND),
    "int(timestamp) int": lambda value: value.nanoseconds // _SECOND,
    "int(duration) int": lambda value: value.nanoseconds,
    "string(timestamp) string": timestamp_text,
    "string(duration) string": duration_text,
    "_+_(duration, duration) duration": lambda left, right: duration(left.nanoseconds + right.nanoseconds),
    "_+_(timestamp, duration) timestamp": lambda left, right: _timestamp(
        left.nanoseconds + right.nanoseconds
    ),
    "_+_(duration, timestamp) timestamp": lambda left, right: _timestamp(
        left.nanoseconds + right.nanoseconds
    ),
    "_-_(duration, duration) duration": lambda left, right: duration(left.nanoseconds - right.nanoseconds),
    "_-_(timestamp, duration) timestamp": lambda left, right: _timestamp(
        left.nanoseconds - right.nanoseconds
    ),
    "_-_(timestamp, timestamp) duration": lambda left, right: duration(left.nanoseconds - right.nanoseconds),
    "duration.getHours() int": lambda value: quotient(value.nanoseconds, _UNITS["h"]),
    "duration.getMinutes() int": lambda value: quotient(value.nanoseconds, _UNITS["m"]),
    "duration.getSeconds() int": lambda value: quotient(value.nanoseconds, _UNITS["s"]),
    "duration.getMilliseconds() int": lambda value: quotient(value.nanoseconds, _UNITS["ms"]),
    **{f"timestamp.{name}() int": functools.partial(_field_in_utc, name) for name in _FIELDS},
    **{f"timestamp.{name}(string) int": Metered(functools.partial(_field_in_zone, name)) for name in _FIELDS},
}
