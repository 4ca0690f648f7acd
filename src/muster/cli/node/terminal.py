"""Connects this process's terminal to a node's shell."""

import asyncio
import os
import re
import shutil
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

import msgspec
from aiohttp import ClientWebSocketResponse, WSMsgType

from muster.api.gateway import ShellEnd
from muster.bus.messages import Terminal
from muster.errors import MusterError
from muster.runtime.tasks import race

_STDIN, _END_OF_INPUT = 0, b"\x04"


async def attach(socket: ClientWebSocketResponse) -> int:
    """Returns the shell's exit status."""
    loop, frames, stopped = asyncio.get_running_loop(), asyncio.Queue[bytes | None](4), asyncio.Future[int]()

    def queue(frame: bytes | None) -> None:
        asyncio.run_coroutine_threadsafe(frames.put(frame), loop).result()

    def read_input() -> None:  # In a thread, since the loop cannot wait for a regular file.
        with suppress(OSError, RuntimeError, CancelledError):
            while data := os.read(_STDIN, 1 << 14):
                queue(data)
            queue(_END_OF_INPUT)

    async def send() -> int:
        """None stands for the terminal's size."""
        frame = None
        with suppress(ConnectionError):
            while True:
                await (socket.send_bytes(frame) if frame else socket.send_str(_describe()))
                frame = await frames.get()
        return await asyncio.Future()  # The gateway's last frame says why.

    async def wait_for_signal() -> int:
        return 128 + await stopped

    loop.add_signal_handler(signal.SIGWINCH, lambda: asyncio.ensure_future(frames.put(None)))
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the terminal's settings are restored.
        loop.add_signal_handler(number, stopped.set_result, number)
    with _raw_input():
        threading.Thread(target=read_input, daemon=True).start()
        return await race(_print_output(socket), send(), wait_for_signal())


async def _print_output(socket: ClientWebSocketResponse) -> int:
    async for frame in socket:
        if frame.type == WSMsgType.BINARY:
            sys.stdout.buffer.write(frame.data)
            sys.stdout.buffer.flush()
        elif frame.type == WSMsgType.TEXT:
            end = msgspec.json.decode(frame.data, type=ShellEnd)
            if end.status is None:
                raise MusterError(end.error)
            return end.status
    raise MusterError("the connection to the gateway was lost")


def _describe() -> str:
    size = os.get_terminal_size(_STDIN) if os.isatty(_STDIN) else shutil.get_terminal_size()
    type = re.sub(r"[^-+.\w]", "", os.environ.get("TERM", ""), flags=re.ASCII)[:64] or "dumb"
    return msgspec.json.encode(Terminal(size.lines or 24, size.columns or 80, type)).decode()


@contextmanager
def _raw_input() -> Iterator[None]:
    """Passes every key on, so that Ctrl-C and Ctrl-Z act on the node."""
    saved = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
    try:
        if saved:
            tty.setraw(_STDIN, termios.TCSANOW)
        yield
    finally:
        if saved:
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, saved)
