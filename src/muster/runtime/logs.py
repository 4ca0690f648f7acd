"""Structured logs: a constant message and named fields, one line each, as text or JSON."""

import json
import logging
import sys
from typing import Any

import msgspec

from muster.api.times import timestamp
from muster.errors import MusterError

_logger = logging.getLogger("muster")


def debug(message: str, /, **fields: Any) -> None:
    _logger.debug(message, extra={"fields": fields})


def info(message: str, /, **fields: Any) -> None:
    _logger.info(message, extra={"fields": fields})


def warning(message: str, /, **fields: Any) -> None:
    _logger.warning(message, extra={"fields": fields})


def failure(message: str, error: BaseException, /, **fields: Any) -> None:
    """Logs an error. A MusterError takes one line. Anything else is a bug, and gets its traceback."""
    if isinstance(error, MusterError):
        warning(message, **fields, error=str(error))
    else:
        _logger.error(message, exc_info=error, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        time, level = timestamp(record.created, micro=True), record.levelname.lower()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {"time": time, "level": level, "message": record.getMessage()}
            line |= {f"field_{name}" if name in line else name: value for name, value in fields.items()}
            return _quoted(line | ({"traceback": trace} if trace else {}))
        pairs = [f"{name}={_quoted(value)}" for name, value in fields.items()]
        return " ".join([time, level, record.getMessage(), *pairs]) + (f"\n{trace}" if trace else "")


def _quoted(value: Any) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except UnicodeEncodeError:  # A file name that is not UTF-8, say.
        return json.dumps(value, default=str)


def configure(level: str = "info", format: str = "text") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(level.upper())
