"""What an action is given: the node's configuration, its step's log, and a way to run commands."""

import asyncio
import codecs
import os
import shlex
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from muster.errors import MusterError
from muster.node.processes import TASK_VARIABLE, terminate_groups
from muster.node.redaction import RedactingStream, Redactor
from muster.node.settings import NodeConfig

Result = TypeVar("Result")
Sink = Callable[[str], None]

KEPT_BYTES = 4 * 1024 * 1024
_DRAIN_SECONDS = 1  # A daemon that left the process group may hold the pipes for ever.


@dataclass(frozen=True)
class CommandResult:
    """The output is not redacted, and is the last KEPT_BYTES of each stream. Signal N gives the code 128 + N."""

    code: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.code == 0


class CommandFailed(MusterError):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output  # The last lines that the command printed, redacted.


class ActionContext:
    def __init__(self, config: NodeConfig, write: Callable[[str, str], None], task_uid: str = "") -> None:
        """`write(stream, text)` appends to one of the step's streams: "log", "stdout" or "stderr"."""
        self.config = config
        self.redactor = Redactor()
        self._write, self._task_uid = write, task_uid

    def log(self, message: str) -> None:
        self._write("log", self.redactor.redact(f"{message}\n"))

    def hide(self, secret: str) -> None:
        """Keeps a value out of the log and of messages from now on. Secret inputs are hidden already."""
        self.redactor.hide(secret)

    async def run(
        self,
        *command: str | Path,
        input: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float | None = None,
        check: bool = True,
        quiet: bool = False,
        streams: bool = False,
    ) -> CommandResult:
        """Runs a command, with no shell. When this returns or raises, its whole process group has ended.

        It raises CommandFailed if the command cannot start, exceeds `timeout`, or with `check` does not exit
        with 0. `env` adds to the agent's environment. `quiet` keeps standard output out of the log: use it
        when that is a secret. `streams` also records standard output and error as separate streams.
        """
        words = [str(word) for word in command]
        self.log(f"$ {shlex.join(map(self.redactor.redact, words))}")
        out = self._output(*([] if quiet else ["log"]), *(["stdout"] if streams else []))
        err = self._output("log", *(["stderr"] if streams else []))
        loop = asyncio.get_running_loop()
        child = _ChildProtocol(out, err)
        # Shielded from cancellation, which would leave a started command running.
        starting = asyncio.ensure_future(
            loop.subprocess_exec(
                lambda: child,
                *words,
                stdin=subprocess.PIPE if input else subprocess.DEVNULL,
                env={**os.environ, **(env or {}), TASK_VARIABLE: self._task_uid},
                cwd=cwd or "/",
                start_new_session=True,
            )
        )
        try:
            transport, _ = await asyncio.shield(starting)
            if isinstance(stdin := transport.get_pipe_transport(0), asyncio.WriteTransport):
                stdin.write(input.encode() if isinstance(input, str) else input)
                stdin.write_eof()
            async with asyncio.timeout(timeout):
                await child.exited.wait()
        except TimeoutError:
            raise CommandFailed(f"{words[0]} did not finish within {timeout:g} s") from None
        except (OSError, ValueError) as error:
            raise CommandFailed(f"cannot run {words[0]}: {getattr(error, 'strerror', error)}") from None
        finally:
            await _uncancellable(self._clean_up(starting, child))
        code = transport.get_returncode() or 0
        done = CommandResult(code if code >= 0 else 128 - code, out.text(), err.text())
        if check and not done.ok:
            output = self.redactor.redact(done.stderr.strip() or ("" if quiet else done.stdout.strip()))
            tail = "; ".join(output.splitlines()[-5:])[-1000:]
            raise CommandFailed(f"{words[0]} exited with {done.code}" + (f": {tail}" if tail else ""), tail)
        return done

    async def run_module(self, module: str, request: bytes) -> None:
        """Runs a transfer in a process of its own, which can be cancelled and adds nothing to the agent's memory."""
        proxy = self.config.proxy_environment()
        done = await self.run(sys.executable, "-P", "-m", module, input=request, env=proxy, check=False)
        if not done.ok:
            raise MusterError(done.stderr.strip().rpartition("\n")[2] or f"{module} exited with {done.code}")

    async def in_thread(self, work: Callable[[], Result]) -> Result:
        """For blocking work. A thread cannot be stopped, so a cancellation waits for it: keep it short."""
        return await _uncancellable(asyncio.to_thread(work))

    def _output(self, *streams: str) -> "_OutputCapture":
        def write(text: str) -> None:
            for stream in streams if text else ():
                self._write(stream, text)

        return _OutputCapture(RedactingStream(self.redactor), write)

    async def _clean_up(
        self,
        starting: "asyncio.Future[tuple[asyncio.SubprocessTransport, _ChildProtocol]]",
        child: "_ChildProtocol",
    ) -> None:
        await asyncio.wait([starting])
        if starting.exception():
            return
        transport, _ = starting.result()
        await terminate_groups({transport.get_pid()}, self.config.kill_grace_seconds)
        await child.exited.wait()
        await asyncio.wait([child.drained], timeout=_DRAIN_SECONDS)
        transport.close()
        for output in child.outputs.values():
            output.end()


class _OutputCapture:
    def __init__(self, stream: RedactingStream, write: Sink) -> None:
        self._stream, self._write = stream, write
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._kept = bytearray()

    def feed(self, data: bytes) -> None:
        self._kept += data
        del self._kept[:-KEPT_BYTES]
        self._write(self._stream.feed(self._decoder.decode(data)))

    def end(self) -> None:
        self._write(self._stream.feed(self._decoder.decode(b"", final=True)) + self._stream.end())

    def text(self) -> str:
        return self._kept.decode(errors="replace")


class _ChildProtocol(asyncio.SubprocessProtocol):
    def __init__(self, out: _OutputCapture, err: _OutputCapture) -> None:
        self.outputs = {1: out, 2: err}
        self.exited = asyncio.Event()
        self.drained: asyncio.Future[None] = asyncio.Future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.outputs[fd].feed(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


async def _uncancellable(work: Awaitable[Result]) -> Result:
    """Lets the work finish even if this is cancelled, and only then raises the cancellation."""
    future, cancelled = asyncio.ensure_future(work), False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        future.exception()
        raise asyncio.CancelledError
    return future.result()
