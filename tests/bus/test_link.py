import asyncio

import pytest

from muster.bus.authority import NatsAuthority
from muster.bus.link import NatsLink, NoReply
from muster.pki.authority import new_authority


@pytest.mark.parametrize(
    "greeting",
    [b'INFO {"auth_required": true, "nonce": "n", "max_payload": 1024}\r\n', b"SSH-2.0-OpenSSH\r\n", b""],
    ids=["no TLS", "no NATS", "nothing"],
)
async def test_nothing_is_sent_to_a_server_without_tls(greeting):
    heard, ended = [], asyncio.Event()

    async def serve(reader, writer):
        writer.write(greeting)
        writer.write_eof()
        heard.append(await reader.read())
        writer.close()
        ended.set()

    authority = NatsAuthority.new(new_authority("ca").certificate.decode(), "")
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(NoReply, match=f"NATS at {address}: "):
            async with NatsLink(authority.route([address]), authority.hub_login()).connect_once():
                pass
        await ended.wait()
    assert set(heard) == {b""}
