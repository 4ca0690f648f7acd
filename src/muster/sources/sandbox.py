"""Runs a program that handles untrusted input: with limits, an empty environment, and only its own folder.

Landlock confines its files and its TCP connections, where the kernel offers that.
"""

import asyncio
import ctypes
import os
import resource
import signal
import struct
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from muster.errors import MusterError

CPU_SECONDS, WALL_SECONDS = 30, 120
MEMORY_BYTES = 1024 * 1024 * 1024
OUTPUT_BYTES = 64 * 1024 * 1024

# From linux/landlock.h and linux/prctl.h. The system calls have these numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_RULE, _PORT_RULE = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _ALL_FILE_ACCESS = 1, 2, 4, 8, (1 << 13) - 1
_CONNECT_TCP, _ALL_TCP_ACCESS, _FIRST_ABI_WITH_TCP = 2, 3, 4
_NO_NEW_PRIVS = 38
_LIBRARIES = "/lib", "/lib64", "/usr/lib", "/usr/lib64"


class LimitExceeded(MusterError):
    pass


async def run_confined(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    ports: Collection[int] = (),
    *,
    writable: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    """The program can read `folder`, write there only if it is `writable`, and connect only to these ports."""
    confine = partial(_confine_thread, Path(command[0]), folder, ports, writable)
    return await run_limited(command, folder, environment, prepare=confine)


async def run_limited(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    *,
    stdin: bytes = b"",
    file_bytes: int = OUTPUT_BYTES,
    prepare: Callable[[], None] = lambda: None,
) -> subprocess.CompletedProcess[bytes]:
    """Only the limits, for git and gpg, which need the network or programs of their own."""
    name, given, output, errors = Path(command[0]).name, *(folder / f".std{x}" for x in ("in", "out", "err"))

    def start() -> subprocess.Popen[bytes]:
        given.write_bytes(stdin)
        with output.open("wb") as stdout, errors.open("wb") as stderr, given.open("rb") as source:
            if sys.platform == "linux":
                prepare()
            process = subprocess.Popen(
                command,
                stdin=source,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        if sys.platform == "linux":
            with suppress(ProcessLookupError):
                _limit(process.pid, file_bytes)
        return process

    # Landlock binds a thread for good, and its children. So each program is started by a thread of its own.
    with ThreadPoolExecutor(1) as thread:
        process = thread.submit(start).result()
    waiter = ThreadPoolExecutor(1)  # Slow servers must not use up the loop's few threads.
    try:
        async with asyncio.timeout(WALL_SECONDS):
            code = await asyncio.wrap_future(waiter.submit(process.wait))
    except TimeoutError:
        raise LimitExceeded(f"{name} has run for {WALL_SECONDS} s, which is the limit") from None
    finally:
        waiter.shutdown(wait=False)
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if max(output.stat().st_size, errors.stat().st_size) > OUTPUT_BYTES:
        raise LimitExceeded(f"{name} has printed more than {OUTPUT_BYTES >> 20} MiB, which is the limit")
    if code < 0:
        raise LimitExceeded(
            f"{name} was killed; it may use {CPU_SECONDS} s of CPU time and {MEMORY_BYTES >> 20:,} MiB of memory"
        )
    result = subprocess.CompletedProcess(command, code, output.read_bytes(), errors.read_bytes())
    if code and (
        b"out of memory" in result.stderr[:2000] or b"cannot allocate memory" in result.stderr[:2000]
    ):
        raise LimitExceeded(
            f"{name} needs more than {MEMORY_BYTES >> 20:,} MiB of memory, which is the limit"
        )
    return result


def _limit(pid: int, file_bytes: int) -> None:
    """Go reserves far more address space than it uses, so the limit is on data."""
    limits = {
        resource.RLIMIT_CPU: CPU_SECONDS,
        resource.RLIMIT_DATA: MEMORY_BYTES,
        resource.RLIMIT_FSIZE: file_bytes + 1,
        resource.RLIMIT_CORE: 0,
    }
    for which, most in limits.items():
        inherited = resource.getrlimit(which)[1]
        most = most if inherited == resource.RLIM_INFINITY else min(most, inherited)
        resource.prlimit(pid, which, (most, most))
    os.setpriority(
        os.PRIO_PROCESS, pid, min(os.getpriority(os.PRIO_PROCESS, 0) + 5, 19)
    )  # Heartbeats go first.


def landlock_version() -> int:
    """0 or less if the kernel has no Landlock."""
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))


def _confine_thread(program: Path, folder: Path, ports: Collection[int], writable: bool) -> None:
    if (version := landlock_version()) <= 0:
        return
    libc, with_tcp = ctypes.CDLL(None, use_errno=True), version >= _FIRST_ABI_WITH_TCP

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(
                ctypes.get_errno(), f"cannot confine {program.name}: {os.strerror(ctypes.get_errno())}"
            )
        return result

    handled = struct.pack("=QQ", _ALL_FILE_ACCESS, _ALL_TCP_ACCESS if with_tcp else 0)
    ruleset = checked(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    allowed = {
        program: _EXECUTE | _READ_FILE,
        folder: _ALL_FILE_ACCESS & ~_EXECUTE if writable else _READ_FILE | _READ_DIR,
        Path(os.devnull): _READ_FILE | _WRITE_FILE,
    }
    allowed |= {path: _EXECUTE | _READ_FILE for path in map(Path, _LIBRARIES) if path.is_dir()}
    try:
        for path, access in allowed.items():
            descriptor = os.open(path, os.O_PATH)
            try:
                checked(
                    libc.syscall(_ADD_RULE, ruleset, _PATH_RULE, struct.pack("=Qi", access, descriptor), 0)
                )
            finally:
                os.close(descriptor)
        for port in ports if with_tcp else ():
            checked(libc.syscall(_ADD_RULE, ruleset, _PORT_RULE, struct.pack("=QQ", _CONNECT_TCP, port), 0))
        checked(libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    finally:
        os.close(ruleset)
