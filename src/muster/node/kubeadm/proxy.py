"""Forwards a node's connections from a loopback port to a healthy API server.

Usage: proxy.py PORT BACKENDS_FILE CA_FILE. It has a unit and a copy of its own, and uses the standard library
alone, so that the cluster keeps working while the agent is stopped or upgraded.
"""

import asyncio
import ssl
import sys
from contextlib import suppress
from pathlib import Path

CONNECT_SECONDS = 2
PROBE_SECONDS = 2
MAX_FAILED_PROBES = (
    3  # Failed probes in a row, after which a backend's connections are cut if another is healthy.
)


async def is_ready(backend: str, ca: Path) -> bool:
    """Probes /readyz. A 401 counts as ready, since the server may not accept anonymous requests."""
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
        """In the file's order, healthy ones first. Unhealthy ones stay as a last resort."""
        return sorted(self._file.read_text().split(), key=lambda backend: self._failures.get(backend, 0) > 0)

    async def _probe(self) -> None:
        if not self._ca.exists():  # The node has yet to join.
            return
        backends = self._backends()
        ready = await asyncio.gather(*(is_ready(backend, self._ca) for backend in backends))
        self._failures = {
            backend: 0 if is_up else self._failures.get(backend, 0) + 1
            for backend, is_up in zip(backends, ready, strict=True)
        }
        for writer, backend in list(self._open.items()) if any(ready) else ():
            if self._failures.get(backend, MAX_FAILED_PROBES) >= MAX_FAILED_PROBES:
                writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            for backend in self._backends():
                host, _, port = backend.rpartition(":")
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        backend_reader, backend_writer = await asyncio.open_connection(host, port)
                except OSError:
                    self._failures[backend] = self._failures.get(backend) or 1
                    continue
                self._open[backend_writer] = backend
                try:
                    await asyncio.gather(_copy(reader, backend_writer), _copy(backend_reader, writer))
                finally:
                    del self._open[backend_writer]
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
