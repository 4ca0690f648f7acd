"""Carries a node's connections from a loopback port to a healthy API server.

Usage: proxy.py PORT BACKENDS_FILE CA_FILE. It has a unit and a copy of its own, and uses the standard library
alone, so that the cluster goes on while the agent is stopped or upgraded.
"""

import asyncio
import ssl
import sys
from contextlib import suppress
from pathlib import Path

CONNECT_SECONDS = 2
PROBE_SECONDS = 2
PATIENCE = 3  # Failed probes in a row, after which a backend's connections are cut if another is healthy.


async def is_ready(backend: str, ca: Path) -> bool:
    """An API server that takes no anonymous requests is taken at its word that it is up."""
    host, _, port = backend.rpartition(":")
    try:
        async with asyncio.timeout(5):
            tls = ssl.create_default_context(cafile=ca)
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older kubeadm CAs lack what it asks for.
            reader, writer = await asyncio.open_connection(host, port, ssl=tls, server_hostname="kubernetes")
            try:
                writer.write(b"GET /readyz HTTP/1.0\r\nHost: kubernetes\r\n\r\n")
                return (await reader.readline()).split()[1:2] in ([b"200"], [b"401"])
            finally:
                writer.close()
    except OSError:
        return False


class Proxy:
    def __init__(self, backends: Path, ca: Path) -> None:
        self._file, self._ca = backends, ca
        self._failures: dict[str, int] = {}
        self._open: dict[asyncio.StreamWriter, str] = {}

    async def run(self, port: int) -> None:
        async with await asyncio.start_server(self._serve, "127.0.0.1", port):
            while True:
                await self._probe()
                await asyncio.sleep(PROBE_SECONDS)

    def _backends(self) -> list[str]:
        """In the file's order, healthy ones first. One that is not may still be all there is."""
        return sorted(self._file.read_text().split(), key=lambda each: self._failures.get(each, 0) > 0)

    async def _probe(self) -> None:
        if not self._ca.exists():  # The node has yet to join.
            return
        backends = self._backends()
        ready = await asyncio.gather(*(is_ready(each, self._ca) for each in backends))
        self._failures = {
            each: 0 if good else self._failures.get(each, 0) + 1
            for each, good in zip(backends, ready, strict=True)
        }
        for writer, backend in list(self._open.items()) if any(ready) else ():
            if self._failures.get(backend, PATIENCE) >= PATIENCE:
                writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            for backend in self._backends():
                host, _, port = backend.rpartition(":")
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        far_reader, far_writer = await asyncio.open_connection(host, port)
                except OSError:
                    self._failures[backend] = self._failures.get(backend) or 1
                    continue
                self._open[far_writer] = backend
                try:
                    await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
                finally:
                    del self._open[far_writer]
                return
        finally:
            writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()


if __name__ == "__main__":
    asyncio.run(Proxy(Path(sys.argv[2]), Path(sys.argv[3])).run(int(sys.argv[1])))
