"""The audit log: a line of JSON before each request is passed on, and one when it has ended or is refused."""

import itertools
import os
import secrets
import sys
from pathlib import Path

import msgspec

from muster.api.times import timestamp


class Entry(msgspec.Struct, rename="camel", omit_defaults=True):
    id: str
    cluster: str
    method: str
    uri: str
    source: str
    time: str = ""
    stage: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()
    impersonator: str = ""
    team: str = ""
    node: str = ""
    exit_status: int | None = None  # Of a shell.
    status: int = 0
    error: str = ""
    bytes: int = 0  # To the user.


class AuditLog:
    """It opens the file for each line, so that the file can be rotated. If it cannot write, the request fails."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._prefix, self._numbers = path, secrets.token_hex(4), itertools.count(1)
        self._append(b"")

    def new_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def write(self, entry: Entry, stage: str) -> None:
        entry.time, entry.stage = timestamp(micro=True), stage
        self._append(msgspec.json.encode(entry) + b"\n")

    def _append(self, line: bytes) -> None:
        if self._path is None:
            sys.stdout.write(line.decode())
            sys.stdout.flush()
            return
        with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb", 0) as file:
            file.write(line)
