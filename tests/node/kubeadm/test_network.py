import asyncio

from muster.local.ports import free_port
from muster.node.kubeadm.network import rule_removal_script
from muster.node.kubeadm.proxy import Proxy
from tests.support.waiting import eventually

SAVED = """\
*nat
:POSTROUTING ACCEPT [0:0]
:DOCKER - [0:0]
:KUBE-SERVICES - [0:0]
-A POSTROUTING -m comment --comment "not -j KUBE-SERVICES" -j DOCKER
-A POSTROUTING -m comment --comment "service portals" -j KUBE-SERVICES
-A KUBE-SERVICES -j RETURN
COMMIT
*filter
:INPUT DROP [0:0]
-A INPUT -p tcp --dport 22 -j ACCEPT
COMMIT
"""


def test_only_the_clusters_own_rules_are_removed():
    assert rule_removal_script(SAVED).splitlines() == [
        "*nat",
        ":KUBE-SERVICES - [0:0]",
        '-D POSTROUTING -m comment --comment "service portals" -j KUBE-SERVICES',
        "-X KUBE-SERVICES",
        "COMMIT",
    ]


async def test_the_proxy_skips_a_server_that_is_down_and_rereads_its_backends(background, tmp_path):
    def named(name):
        def greet(_, writer):
            writer.write(name)
            writer.close()

        return asyncio.start_server(greet, "127.0.0.1", 0)

    async def answer():
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            return b""
        try:
            return await reader.read()
        finally:
            writer.close()

    async with await named(b"one") as one, await named(b"two") as two:
        first, second = (f"127.0.0.1:{server.sockets[0].getsockname()[1]}" for server in (one, two))
        port, backends = free_port(), tmp_path / "backends"
        backends.write_text(f"{second}\n{first}\n")
        background.start(Proxy(backends, tmp_path / "no-ca-yet").run(port))
        assert await eventually(answer) == b"two"
        backends.write_text(f"{first}\n{second}\n")
        assert await answer() == b"one"
        one.close()
        assert await answer() == b"two"
