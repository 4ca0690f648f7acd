import asyncio

import pytest

from muster.bus.authority import Authority
from muster.bus.link import Link, NoAnswer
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

    authority = Authority.new(new_authority("ca").certificate.decode(), "")
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(NoAnswer, match=f"NATS at {address}: "):
            async with Link(authority.route([address]), authority.hub_login()).once():
                pass
        await ended.wait()
    assert set(heard) == {b""}
