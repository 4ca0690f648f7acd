import asyncio

import uvloop

from muster.gateway.tls import ServerTls
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.pki.authority import new_authority


def test_a_slow_reader_gets_all_that_the_server_sent_before_it_closed():
    authority, size = new_authority("test"), 3 << 20

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        plain = writer.get_extra_info("socket")
        for _ in range(size >> 15):
            writer.write(bytes(1 << 15))
            await writer.drain()
            await asyncio.sleep(0.001)
        plain.dup().shutdown(1)  # As Go does, without waiting for the other side's close_notify.

    async def read_slowly():
        tls = ServerTls(authority, ["127.0.0.1"]).context
        async with await asyncio.start_server(serve, "127.0.0.1", ssl=tls) as server:
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with Client(Connection(url, authority.certificate)) as client:
                reader, writer = await client.transport.begin_raw("GET", "/", [])
                received = 0
                while data := await reader.read(1 << 16):
                    received += len(data)
                    await asyncio.sleep(0.01)
                writer.close()
                return received

    assert uvloop.run(read_slowly()) == size
