"""Copies bytes between a stream and a connection that has been upgraded."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from muster.runtime.tasks import race
from muster.tunnel.streams import FRAME_BYTES, Stream


async def relay(
    stream: Stream, received: AsyncIterator[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """`received` is what the stream brings. It ends when either side does, since TLS has no half-close."""

    async def send() -> None:
        with suppress(OSError):
            while data := await reader.read(FRAME_BYTES):
                await stream.write(data)
        await stream.write(b"", last=True)

    async def receive() -> None:
        with suppress(OSError):
            async for data in received:
                writer.write(data)
                await writer.drain()

    await race(send(), receive())
