"""`token` and `join` on real networks: behind a balancer that ends TLS, through a proxy, and with a second hub."""

import asyncio
import base64
import ssl
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from muster.admin.membership import tokens
from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.klusterlet import KLUSTERLETS
from muster.cli.main import run
from muster.formats import yaml
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection
from muster.local.controlplane import CertificateFolder
from muster.local.ports import free_port
from muster.pki.identity import SECRET, Identity
from tests.support.proxy import ConnectProxy
from tests.support.waiting import unique

IMAGE = "--image=images.test/muster:1"


@pytest.fixture
def muster(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_DIR", str(tmp_path / "fleet"))

    async def call(*arguments, status=0):
        exit_status = await asyncio.to_thread(run, list(map(str, arguments)))
        output = capsys.readouterr()
        assert exit_status == status, output
        return output.err if status else output.out

    return call


@pytest.fixture
async def balancer(hub_plane, tmp_path):
    """Ends TLS with a CA of its own, so no client certificate gets through. Its value is its URL and that CA."""
    certificates, target, links = (
        CertificateFolder(tmp_path / "balancer"),
        urlsplit(hub_plane.connection.server),
        [],
    )
    front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    front.load_cert_chain(*certificates.issue("server", ["127.0.0.1"]))
    back = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    back.load_verify_locations(hub_plane.certificates.ca_file)

    async def copy(source, sink):
        try:
            while data := await source.read(65536):
                sink.write(data)
        finally:
            sink.transport.abort()

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(target.hostname, target.port, ssl=back)
        links.extend([writer, far_writer])
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=front)
    yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", certificates.ca_file
    server.close()
    for link in links:
        link.transport.abort()


async def test_a_cluster_joins_through_a_proxy_and_a_balancer_that_ends_tls(
    muster, balancer, hub_plane, running_hub, new_member, background
):
    url, ca = balancer
    token = "token", "--kubeconfig", hub_plane.kubeconfig, "--server", url, "--driver=token"
    assert "with --ca or --system-ca" in await muster(*token, status=1)
    assert await muster(*token, "--no-check")
    config = tokens.unpack(await muster(*token, "--ca", ca))
    async with ConnectProxy(url, "me:secret") as proxy:
        member = new_member()
        member.bootstrap.write_bytes(
            tokens.through_proxy(config, f"http://me:secret@127.0.0.1:{proxy.port}", b"")
        )
        await (await member.join()).catch_up()
        assert set(proxy.requests) == {f"CONNECT {urlsplit(url).netloc}"}
        await member.stop()


async def test_a_token_is_refused_only_if_it_is_known_not_to_work(muster, hub_plane, cluster_plane, tmp_path):
    token = "token", "--kubeconfig", hub_plane.kubeconfig
    other = "--server", cluster_plane.connection.server, "--ca", cluster_plane.certificates.ca_file
    assert "does not accept the hub's tokens" in await muster(*token, *other, status=1)
    printed = await muster(*token, f"--server=https://127.0.0.1:{free_port()}", "--system-ca")
    assert kubeconfig.parse(tokens.unpack(printed), "token").ca == b""
    assert "holds no certificate" in await muster(
        *token, "--ca", hub_plane.certificates.ca_key_file, status=2
    )


async def test_join_writes_the_proxy_and_its_ca_into_the_bootstrap_kubeconfig(muster, tmp_path):
    hub_ca, proxy = (
        CertificateFolder(tmp_path / "hub").ca_file.read_bytes(),
        CertificateFolder(tmp_path / "proxy"),
    )
    bundle = tmp_path / "bundle.pem"
    bundle.write_bytes(proxy.ca_file.read_bytes() + proxy.ca_key_file.read_bytes())
    hub = Connection("https://hub.test", hub_ca, token="t", driver="token")
    join = (
        "join",
        "edge1",
        IMAGE,
        f"--token={tokens.pack(kubeconfig.render(hub, {'token': 't'}))}",
        "-o",
        "yaml",
    )
    printed = await muster(*join, "--proxy=https://proxy.test:3129", "--ca", bundle)
    (secret,) = (item for _, item in yaml.load_all(printed.encode(), "output") if item["kind"] == "Secret")
    written = kubeconfig.parse(base64.b64decode(secret["data"]["kubeconfig"]), "output")
    assert written == replace(
        hub, proxy_url="https://proxy.test:3129", ca=hub_ca + proxy.ca_file.read_bytes()
    )
    assert "must be an http or https proxy" in await muster(*join, "--proxy=socks5://proxy.test", status=2)


async def test_join_does_not_move_an_operators_agent_to_a_second_hub(
    muster, cluster, cluster_plane, tmp_path
):
    name, managed = unique("c"), tmp_path / "managed"
    managed.write_bytes(kubeconfig.render(Connection("https://managed.test"), {"token": "t"}))
    joined = Identity(name, "agent").with_certificate(b"", b"", Connection("https://first.test"))
    await cluster.create(NAMESPACES, NAMESPACES.body(f"klusterlet-{name}"))
    await cluster.create(
        SECRETS, SECRETS.body(SECRET, f"klusterlet-{name}", data={"kubeconfig": joined.kubeconfig})
    )
    second = tokens.pack(kubeconfig.render(Connection("https://second.test"), {"token": "t"}))
    error = await muster(
        *("join", name, IMAGE, "--kubeconfig", cluster_plane.kubeconfig, "--managed-kubeconfig", managed),
        f"--token={second}",
        status=1,
    )
    assert "has joined the hub https://first.test" in error
    assert "--switch-hub" in error
    assert await cluster.find(KLUSTERLETS, f"klusterlet-{name}") is None
