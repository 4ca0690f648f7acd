"""Many streams on one WebSocket. Each has its own window, so one that is not read stalls no other.

A WebSocket message is one frame: its type, its stream's number, and its payload. Only one side opens streams.
"""

import asyncio
import struct
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from enum import IntEnum
from typing import Protocol, Self

from aiohttp import WSMessage, WSMsgType

from muster.errors import MusterError
from muster.runtime import logs

WINDOW_BYTES = 1 << 20  # What one direction of a stream may have on the way, or unread.
FRAME_BYTES = 128 << 10
MAX_MESSAGE_BYTES = FRAME_BYTES + 64
PING_SECONDS = 20  # Also keeps a load balancer from cutting an idle tunnel.
_MIN_COST = 256  # Of a frame, against the window. Keeping a tiny one takes more memory than its size.
_HEADER = struct.Struct(">BI")


class Frame(IntEnum):
    OPEN = 1
    DATA = 2
    LAST = 3  # Data, after which its sender sends no more.
    RESET = 4  # Ends both directions. The payload is the cause.
    CREDIT = 5
    NOTE = 6  # Belongs to no stream.


class Socket(Protocol):
    async def send_bytes(self, data: bytes) -> None: ...
    def __aiter__(self) -> AsyncIterator[WSMessage]: ...


class StreamReset(MusterError):
    pass


class Stream:
    """Use with `async with`, which resets it unless both sides have finished."""

    def __init__(self, tunnel: "Tunnel", number: int) -> None:
        self._tunnel, self._number = tunnel, number
        self._received: deque[bytes] = deque()
        self._credit = self._room = WINDOW_BYTES  # What this side may send, and what the other may.
        self._consumed, self._sent_last, self._got_last = 0, False, False
        self._reset: str | None = None
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self.on_reset: Callable[[], object] = lambda: None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @property
    def is_read(self) -> bool:
        return self._got_last and not self._received

    def sends_nothing(self) -> None:
        """Where the request tells both sides so. It spares each of them a frame."""
        self._sent_last = True

    def receives_nothing(self) -> None:
        self._got_last = True

    async def read(self) -> bytes:
        """The next frame's data. Empty at the end."""
        while not self._received:
            if self._got_last:
                return b""
            self._check()
            self._readable.clear()
            await self._readable.wait()
        data = self._received.popleft()
        self._consumed += max(len(data), _MIN_COST)
        if self._consumed >= WINDOW_BYTES // 4 and not self._got_last and self._reset is None:
            credit, self._consumed = self._consumed, 0
            self._room += credit
            await self._tunnel.send(Frame.CREDIT, self._number, credit.to_bytes(4))
        return data

    async def chunks(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data

    async def write(self, data: bytes, *, last: bool = False) -> None:
        view = memoryview(data)
        for start in range(0, max(len(data), last), FRAME_BYTES):
            piece = view[start : start + FRAME_BYTES]
            while self._credit < (cost := max(len(piece), _MIN_COST)) and self._reset is None:
                self._writable.clear()
                await self._writable.wait()
            self._check()
            self._credit -= cost
            self._sent_last = last and start + FRAME_BYTES >= len(data)
            await self._tunnel.send(Frame.LAST if self._sent_last else Frame.DATA, self._number, piece)

    def close(self, cause: str = "") -> None:
        is_open = self._tunnel.streams.pop(self._number, None) is not None
        if is_open and self._reset is None and not (self._sent_last and self._got_last):
            self._tunnel.send_later(Frame.RESET, self._number, cause.encode()[:2000])
        self._end(cause)

    def take(self, type: int, payload: bytes) -> None:
        if type == Frame.CREDIT:
            self._credit = min(self._credit + int.from_bytes(payload[:4]), WINDOW_BYTES)
            self._writable.set()
        elif type == Frame.RESET:
            self._end(payload[:2000].decode(errors="replace"))
            self.on_reset()
        else:
            self._room -= max(len(payload), _MIN_COST)
            if self._room < 0 or self._got_last:
                raise StreamReset("the other end has sent more than it may")
            self._received.extend([payload] if payload else ())
            self._got_last = type == Frame.LAST
            self._readable.set()

    def _end(self, cause: str) -> None:
        self._reset = cause if self._reset is None else self._reset
        self._readable.set()
        self._writable.set()

    def _check(self) -> None:
        if self._reset is not None:
            raise StreamReset(self._reset or "the other end has closed the stream")


Server = Callable[[Stream, bytes], Awaitable[None]]


class Tunnel:
    """`serve` gets each stream that the other side opens, with its request. A reset cancels it."""

    def __init__(
        self,
        socket: Socket,
        serve: Server | None = None,
        on_note: Callable[[bytes], None] = lambda _: None,
        max_streams: int = 0,
    ) -> None:
        self._socket, self._serve, self._on_note, self._max_streams = socket, serve, on_note, max_streams
        self.streams: dict[int, Stream] = {}
        self._opened, self._is_closed = 0, False
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()  # It is fair, so streams that have data take turns by the frame.

    async def run(self) -> None:
        """Returns when the socket closes, or the other side breaks the protocol. Every stream is then reset."""
        try:
            async for message in self._socket:
                if message.type is not WSMsgType.BINARY or len(message.data) < _HEADER.size:
                    return
                type, number = _HEADER.unpack_from(message.data)
                self._take(type, number, message.data[_HEADER.size :])
        except StreamReset as error:
            logs.failure("tunnel closed", error)
        finally:
            self._is_closed = True
            for stream in list(self.streams.values()):
                stream.take(Frame.RESET, b"the tunnel has closed")
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def open(self, request: bytes) -> Stream:
        if len(request) > FRAME_BYTES:
            raise StreamReset("the request's headers and groups are too large")
        self._opened = self._opened % 0xFFFFFFFF + 1
        stream = self.streams[self._opened] = Stream(self, self._opened)
        try:
            await self.send(Frame.OPEN, self._opened, request)
        except BaseException:
            stream.close()
            raise
        return stream

    async def send(self, type: Frame, number: int, payload: bytes | memoryview) -> None:
        async with self._turn:
            try:
                if self._is_closed:
                    raise ConnectionError
                await self._socket.send_bytes(_HEADER.pack(type, number) + payload)
            except OSError:
                raise StreamReset("the tunnel has closed") from None

    def send_later(self, type: Frame, number: int, payload: bytes) -> None:
        async def send() -> None:
            with suppress(StreamReset):
                await self.send(type, number, payload)

        if not self._is_closed:
            self._keep(asyncio.create_task(send()))

    def _take(self, type: int, number: int, payload: bytes) -> None:
        if type == Frame.NOTE:
            self._on_note(payload)
        elif type != Frame.OPEN:
            if stream := self.streams.get(number):
                stream.take(type, payload)
        elif self._serve is None or number in self.streams:
            raise StreamReset("the other end may not open this stream")
        elif 0 < self._max_streams <= len(self.streams):
            self.send_later(
                Frame.RESET, number, f"it has {self._max_streams} streams open, which is the limit".encode()
            )
        else:
            stream = self.streams[number] = Stream(self, number)
            task = self._keep(asyncio.create_task(_serve(self._serve, stream, payload)))
            stream.on_reset = task.cancel
            task.add_done_callback(lambda _: stream.close())

    def _keep(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _serve(serve: Server, stream: Stream, request: bytes) -> None:
    try:
        await serve(stream, request)
    except MusterError as error:
        stream.close(str(error))
    except Exception as error:
        logs.failure("a stream has failed", error)
