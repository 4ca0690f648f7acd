"""Operation logs: a file for each attempt at each step, limited in size individually and in total.

An offset counts every byte that was ever written to a log. A log that grows past its limit keeps its first part
and its last two. The later parts' file names end with the offset at which they start.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from muster.bus.messages import LogChunk, LogName, LogRequest
from muster.errors import MusterError
from muster.node.settings import NodeConfig
from muster.runtime import logs

_FOLDER = re.compile(r"[-.a-z0-9]+\.[0-9a-f]{8}")
_FILE = re.compile(r"[-a-z0-9]+\.\d+\.(log|stdout|stderr)(\.\d+)?")
_STREAMS = 3
_BLOCK = 4096  # The disk space that the smallest file takes.


class OperationLogs:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self._used: int | None = None  # Measured on first use, then tracked.

    def prepare(self) -> None:
        try:
            self._config.log_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise MusterError(f"cannot make oplog.dir, {self._config.log_dir}: {error.strerror}") from None

    def open(self, name: LogName) -> "StepLog":
        """Opens an attempt's log, after pruning enough for the most that it can write."""
        budget = self._config.log_total_bytes - _STREAMS * self._config.log_step_bytes
        with suppress(OSError):
            if self._used is None or self._used > budget:
                self._used = self._prune(budget)
        return StepLog(self, name, self._config.log_step_bytes // 3)

    def path(self, name: LogName, stream: str) -> Path:
        folder = f"{name.operation[:200]}.{name.operation_uid[:8]}"
        return self._config.log_dir / folder / f"{name.step}.{name.attempt}.{stream}"

    def add_usage(self, size: int) -> None:
        self._used = (self._used or 0) + size

    def read(self, request: LogRequest) -> LogChunk:
        parts = _parts(self.path(request.log, request.stream))
        if not parts:
            return LogChunk(offset=request.offset, found=False)
        size = max(start + path.stat().st_size for start, path in parts)
        for start, path in parts:
            offset = max(request.offset, start)
            if offset < start + path.stat().st_size:
                with path.open("rb") as file:
                    file.seek(offset - start)
                    return LogChunk(file.read(self._config.log_read_bytes), offset, size)
        return LogChunk(offset=request.offset, size=size)

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            self._prune(0)

    def _prune(self, budget: int) -> int:
        """Deletes the oldest logs, and nothing that is not named like one. Returns the size of the rest."""
        files = sorted(
            (found.st_mtime_ns, found.st_size + _BLOCK, path)
            for folder in self._config.log_dir.iterdir()
            if _FOLDER.fullmatch(folder.name) and folder.is_dir() and not folder.is_symlink()
            for path in folder.iterdir()
            if _FILE.fullmatch(path.name) and (found := path.lstat())
        )
        used = sum(size for _, size, _ in files)
        goal = budget * 0.9 if used > budget else budget  # The margin saves the next task a scan.
        for _, size, path in files:
            if used <= goal:
                break
            path.unlink()
            used -= size
            with suppress(OSError):
                path.parent.rmdir()
        return used


class StepLog:
    """A full disk loses log lines, and never fails the task, which may be the one that frees it."""

    def __init__(self, owner: OperationLogs, name: LogName, part_bytes: int) -> None:
        self._owner, self._name, self._part_bytes = owner, name, part_bytes
        self._open: dict[str, tuple[int, BinaryIO]] = {}
        self._warned = False

    def write(self, stream: str, text: str) -> None:
        try:
            data = text.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            data = text.encode(errors="replace")
        try:
            while data:
                file = self._file(stream)
                written = file.write(data[: self._part_bytes - file.tell()])
                self._owner.add_usage(written)
                data = data[written:]
        except OSError as error:
            if not self._warned:
                logs.warning("cannot write the operation log", error=error.strerror)
            self._warned = True

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def _file(self, stream: str) -> BinaryIO:
        start, file = self._open.get(stream, (0, None))
        if file and file.tell() < self._part_bytes:
            return file
        first = self._owner.path(self._name, stream)
        first.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        parts = _parts(first)
        if file:
            start += file.tell()
            self._open.pop(stream)[1].close()
        elif parts:  # The attempt is being reported on after a restart.
            start = parts[-1][0]
        for _, old in parts[1:-1] if file else ():
            old.unlink()
        path = first.with_name(f"{first.name}.{start}") if start else first
        self._open[stream] = start, path.open("ab", buffering=0)
        self._owner.add_usage(_BLOCK)
        return self._file(stream)


def _parts(first: Path) -> list[tuple[int, Path]]:
    """Each part's offset and file, in order."""
    later = [
        (int(path.suffix[1:]), path)
        for path in first.parent.glob(f"{first.name}.*")
        if path.suffix[1:].isdecimal()
    ]
    return sorted([*([(0, first)] if first.exists() else []), *later])
