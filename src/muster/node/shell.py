"""Login shells on pseudo-terminals, for `muster node shell`. They run beside the node's tasks."""

import asyncio
import fcntl
import os
import pwd
import signal
import struct
import termios
from contextlib import suppress
from pathlib import Path

from muster.api.reasons import node as reasons
from muster.bus.messages import RequestRejected, ShellOutput, ShellRequest, Terminal
from muster.node.settings import NodeConfig
from muster.runtime import logs
from muster.runtime.tasks import pause

MAX_SESSIONS = 8
MAX_BUFFER_BYTES = 128 << 10
READ_SECONDS = 5  # How long a read waits for output.
ABANDONED_SECONDS = 60
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Opening the terminal makes it the new session's controlling one, which is what turns keys into signals.
_START = 'exec "$1" -l <>"$2" >&0 2>&0'


class Shells:
    def __init__(self, config: NodeConfig) -> None:
        self._config, self._sessions = config, dict[str, _Session]()

    async def handle(self, request: ShellRequest) -> ShellOutput:
        if not self._config.allow_exec:
            raise RequestRejected(
                "this node does not open shells; set `allowExec: true` in its agent's config"
            )
        self._sessions = {id: session for id, session in self._sessions.items() if not session.is_closed}
        if request.action == "open" and request.session not in self._sessions:
            if len(self._sessions) >= MAX_SESSIONS:
                raise RequestRejected(f"this node has {MAX_SESSIONS} shells open, which is the limit")
            self._sessions[request.session] = opened = _Session(request.user)
            await opened.start(request.terminal or Terminal())
        if (session := self._sessions.get(request.session)) is None:
            raise RequestRejected("the shell is gone, since the node's agent has restarted or lost touch")
        if request.action == "read":
            return await session.read(request.offset)
        if request.action == "write":
            session.write(request)
        if request.action == "close":
            session.close()
        return ShellOutput()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()


class _Session:
    def __init__(self, user: str) -> None:
        self.is_closed, self._user, self._loop = False, user, asyncio.get_running_loop()
        self._terminal, self._far_end = os.openpty()
        os.set_blocking(self._terminal, False)
        self._output, self._output_start, self._changed = bytearray(), 0, asyncio.Event()
        self._input, self._input_end = bytearray(), 0
        self._process: asyncio.subprocess.Process | None = None
        self._abandon = self._loop.call_later(ABANDONED_SECONDS, self.close)

    async def start(self, terminal: Terminal) -> None:
        account = pwd.getpwuid(os.getuid())
        shell, home = account.pw_shell or "/bin/sh", account.pw_dir if Path(account.pw_dir).is_dir() else "/"
        environment = {"TERM": terminal.type, "HOME": home, "SHELL": shell, "PATH": _PATH, "LANG": "C.UTF-8"}
        environment |= {"USER": account.pw_name, "LOGNAME": account.pw_name}
        self._resize(terminal)
        self._process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _START, "sh", shell, os.ttyname(self._far_end)),
            env=environment,
            cwd=home,
            start_new_session=True,
        )
        self._ended = asyncio.create_task(self._process.wait())
        self._ended.add_done_callback(lambda _: self._changed.set())
        logs.info("shell opened", user=self._user, pid=self._process.pid)

    async def read(self, offset: int) -> ShellOutput:
        """Output is kept until a later read shows that it has arrived."""
        self._abandon.cancel()
        self._abandon = self._loop.call_later(ABANDONED_SECONDS, self.close)
        if offset > self._output_start:
            del self._output[: offset - self._output_start]
            self._output_start = offset
        self._changed.clear()
        code = (
            self._process.returncode if self._process else None
        )  # Read first, so that no last output is missed.
        self._take_output()
        if not self._output and code is None:
            self._loop.add_reader(self._terminal, self._changed.set)
            try:
                await pause(self._changed, READ_SECONDS)
            finally:
                if not self.is_closed:
                    self._loop.remove_reader(self._terminal)
            self._take_output()
        if self._output or code is None:
            return ShellOutput(bytes(self._output))
        return ShellOutput(status=code if code >= 0 else 128 - code)

    def write(self, request: ShellRequest) -> None:
        if request.terminal:
            self._resize(request.terminal)
        if request.offset == self._input_end:  # Otherwise it is a repeat.
            if len(self._input) > MAX_BUFFER_BYTES:
                raise RequestRejected("the shell is not reading its input", reason=reasons.TRY_AGAIN)
            self._input += request.data
            self._input_end += len(request.data)
            self._give_input()

    def close(self) -> None:
        """Hangs up, as when a connection by ssh ends."""
        if self.is_closed:
            return
        self.is_closed = True
        self._abandon.cancel()
        self._changed.set()
        self._loop.remove_reader(self._terminal)
        self._loop.remove_writer(self._terminal)
        os.close(self._terminal)
        os.close(self._far_end)
        if self._process and self._process.returncode is None:
            self._process.send_signal(signal.SIGHUP)
        logs.info("shell closed", user=self._user)

    def _take_output(self) -> None:
        with suppress(OSError):
            while (
                not self.is_closed
                and len(self._output) < MAX_BUFFER_BYTES
                and (data := os.read(self._terminal, 1 << 16))
            ):
                self._output += data

    def _give_input(self) -> None:
        with suppress(BlockingIOError):
            del self._input[: os.write(self._terminal, self._input)]
        if self._input:
            self._loop.add_writer(self._terminal, self._give_input)
        else:
            self._loop.remove_writer(self._terminal)

    def _resize(self, terminal: Terminal) -> None:
        fcntl.ioctl(
            self._terminal, termios.TIOCSWINSZ, struct.pack("HHHH", terminal.rows, terminal.columns, 0, 0)
        )
