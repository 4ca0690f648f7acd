"""Copies bytes between a stream and a connection that has been upgraded."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from muster.runtime.tasks import race
from muster.tunnel.streams import FRAME_BYTES, Stream, StreamReset

LINGER_SECONDS = 2


async def relay(
    stream: Stream, received: AsyncIterator[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """`received` is what the stream brings. It ends when either side does, since TLS has no half-close.

    A failed write ends nothing, because what that side sent before it closed may still be on its way.
    """

    async def send() -> None:
        with suppress(OSError):
            while data := await reader.read(FRAME_BYTES):
                with suppress(StreamReset):
                    await stream.write(data)
        with suppress(StreamReset):
            await stream.write(b"", last=True)

    async def receive() -> None:
        try:
            async for data in received:
                writer.write(data)
                await writer.drain()
        except (OSError, RuntimeError):  # uvloop raises the second for a closed connection.
            await asyncio.Future()
        # Closing while the other side still sends would reset the connection, and lose what it has not read yet.
        await asyncio.sleep(LINGER_SECONDS)

    await race(send(), receive())
