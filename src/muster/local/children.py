"""Child processes that log to a file and never outlive their parent."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from muster.errors import MusterError

MAX_LOG_BYTES = 20 << 20
_PR_SET_PDEATHSIG = 1


class Child:
    def __init__(
        self, name: str, command: Sequence[str | Path], log: Path, environment: dict[str, str] | None = None
    ) -> None:
        self.name, self.command, self.log = name, [str(part) for part in command], log
        self.started_at = 0.0
        self._environment = environment or {}
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self.alive else None

    def start(self) -> None:
        """Call from the main thread: Linux kills the child when the thread that started it exits."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # etcd reads its flags from ETCD_* too, and refuses to start if they clash with ours.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ETCD_")}
        with self.log.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=inherited | self._environment,
                    cwd=self.log.parent,
                    process_group=0,  # Ctrl-C goes to the parent alone, which stops children in order.
                    preexec_fn=_die_with_parent(),
                )
            except OSError as error:
                raise MusterError(f"cannot run {self.command[0]}: {error.strerror}") from None
        self.started_at = time.monotonic()

    def send(self, signal_number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(signal_number)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def last_log_line(self) -> str:
        return last_line(self.log)

    def trim_log(self) -> None:
        """Keeps the newest part of a log that has grown large. The child appends, so it can keep writing."""
        if self.log.exists() and self.log.stat().st_size > MAX_LOG_BYTES:
            self.log.with_suffix(".old").write_bytes(_tail(self.log, MAX_LOG_BYTES))
            os.truncate(self.log, 0)


def stop_all(children: Iterable[Child], grace_seconds: float = 5) -> None:
    """Sends SIGTERM to all, and kills those that are still running after `grace_seconds` seconds."""
    children = list(children)
    for child in children:
        child.send(signal.SIGTERM)
    deadline = time.monotonic() + grace_seconds
    while any(child.alive for child in children) and time.monotonic() < deadline:
        time.sleep(0.02)
    for child in children:
        child.kill()


def last_line(log: Path) -> str:
    lines = _tail(log, 4000).decode(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1][-400:] if lines else "nothing was logged"


def _tail(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read()


def _die_with_parent() -> Callable[[], None] | None:
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def set_up() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return set_up
