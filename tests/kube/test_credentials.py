"""Every way of authenticating, from a kubeconfig on disk to the name that a real server gives the caller."""

import asyncio
import json
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from muster.api.builtin import SERVICE_ACCOUNTS
from muster.api.times import timestamp
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.credentials import PLUGIN_TIMEOUT_SECONDS, REREAD_SECONDS, RETRY_SECONDS, Credentials
from muster.kube.errors import ConfigError, Unauthorized, Unreachable
from muster.kube.kubeconfig import Connection, Plugin
from muster.local.ports import free_port
from muster.pki.authority import issue, new_authority
from tests.support.proxy import ConnectProxy

SECRET = "hunter2"
FILES = {"client-certificate": "me.crt", "client-key": "me.key"}
PLUGIN = {"exec": {"command": "./login", "args": ["-n"], "env": [{"name": "TEAM", "value": "blue"}]}}


async def user_info(client):
    answer = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(answer)["status"]["userInfo"]


async def whoami(client):
    return (await user_info(client))["username"].rpartition(":")[2]


@pytest.fixture
def client_for(hub_plane, tmp_path):
    def make(user, **cluster):
        path = tmp_path / "config"
        path.write_bytes(kubeconfig.render(replace(hub_plane.connection, **cluster), user))
        return Client(kubeconfig.load([path]))

    return make


@pytest.fixture
def token_of(hub, hub_namespace):
    async def make(name):
        await hub.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.body(name, hub_namespace))
        answer = await hub.request("POST", SERVICE_ACCOUNTS.path(name, hub_namespace, "token"), {})
        return json.loads(answer)["status"]["token"]

    return make


@pytest.fixture
def admin(hub_plane):
    given = hub_plane.connection
    return {
        "client-certificate-data": kubeconfig.encode(given.certificate),
        "client-key-data": kubeconfig.encode(given.key),
    }


def save(folder, pair):
    (folder / "me.crt").write_bytes(pair.certificate)
    (folder / "me.key").write_bytes(pair.key)


def plugin_prints(folder, **status):
    """The plugin logs each of its runs in the file `runs`."""
    script = f"""#!/bin/sh
echo "$1 $TEAM $KUBERNETES_EXEC_INFO" >> {folder}/runs
printf %s '{json.dumps({"status": status})}'
"""
    (folder / "login").write_text(script)
    (folder / "login").chmod(0o700)


async def test_a_rotated_certificate_is_used_once_its_key_is_there_too(
    client_for, hub_plane, tmp_path, clock
):
    save(tmp_path, hub_plane.connection_as("old"))
    new = hub_plane.connection_as("new")
    async with client_for(FILES) as client:
        assert await whoami(client) == "old"
        (tmp_path / "me.crt").write_bytes(new.certificate)
        clock.advance(REREAD_SECONDS)
        assert await whoami(client) == "old"
        (tmp_path / "me.key").write_bytes(new.key)
        clock.advance(RETRY_SECONDS)
        assert await whoami(client) == "new"


async def test_an_expired_certificate_is_read_again_at_once(client_for, hub_plane, tmp_path):
    save(tmp_path, issue(hub_plane.certificates.authority, "expired", seconds=-60))
    async with client_for(FILES) as client:
        with pytest.raises(Unauthorized, match="may have expired"):
            await whoami(client)
        save(tmp_path, hub_plane.connection_as("new"))
        assert await whoami(client) == "new"


async def test_a_token(client_for, token_of):
    async with client_for({"token": await token_of("robot")}) as client:
        assert await whoami(client) == "robot"


async def test_a_token_file_that_is_being_rewritten_never_makes_us_anonymous(
    client_for, token_of, tmp_path, clock
):
    steps = [(f"\ufeff{await token_of('old')}\r\n", "old"), ("", "old"), (await token_of("new"), "new")]
    async with client_for({"tokenFile": "token"}) as client:
        for content, name in steps:
            (tmp_path / "token").write_text(content)
            clock.advance(REREAD_SECONDS)
            assert await whoami(client) == name


async def test_in_cluster(hub_plane, token_of, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(await token_of("pod"))
    (tmp_path / "ca.crt").write_bytes(hub_plane.connection.ca)
    monkeypatch.setattr(kubeconfig, "IN_CLUSTER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(hub_plane.connection.server).port))
    async with Client(kubeconfig.in_cluster()) as client:
        assert await whoami(client) == "pod"


async def test_a_plugin_runs_again_only_when_its_credential_expires(
    client_for, hub_plane, token_of, tmp_path
):
    plugin_prints(tmp_path, token=await token_of("brief"), expirationTimestamp=timestamp())
    pair = hub_plane.connection_as("lasting")
    async with client_for(PLUGIN) as client:
        assert await whoami(client) == "brief"
        plugin_prints(
            tmp_path, clientCertificateData=pair.certificate.decode(), clientKeyData=pair.key.decode()
        )
        assert [await whoami(client), await whoami(client)] == ["lasting", "lasting"]
    runs = (tmp_path / "runs").read_text().splitlines()
    assert len(runs) == 2
    assert json.loads(runs[0].removeprefix("-n blue "))["kind"] == "ExecCredential"


async def test_a_plugin_whose_token_is_rejected_is_run_once_more(client_for, tmp_path):
    plugin_prints(tmp_path, token=SECRET)
    async with client_for(PLUGIN) as client:
        with pytest.raises(Unauthorized) as raised:
            await whoami(client)
    assert len((tmp_path / "runs").read_text().splitlines()) == 2
    assert SECRET not in str(raised.value)


async def test_impersonation(client_for, admin):
    other = {"as": "jo", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/y": ["1", "2"]}}
    async with client_for(admin | other) as client:
        assert await user_info(client) == {
            "username": "jo",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"x.io/y": ["1", "2"]},
        }


async def test_a_proxy_reaches_an_address_that_only_tls_server_name_makes_valid(client_for, hub_plane, admin):
    async with ConnectProxy(hub_plane.connection.server, f"me:{SECRET}@") as proxy:
        route = {
            "server": "https://hub.test:6443",
            "proxy_url": f"http://me:{SECRET}%40@127.0.0.1:{proxy.port}",
        }
        async with client_for(admin, **route, tls_server_name="localhost") as client:
            assert await whoami(client) == "muster-admin"
        assert proxy.requests == ["CONNECT hub.test:6443"]
        async with client_for(admin, **route) as client:
            with pytest.raises(Unreachable, match=r"does not verify .*hub\.test"):
                await whoami(client)


async def test_connection_errors_name_the_cause_but_no_secret(client_for, hub_plane):
    server, closed = hub_plane.connection.server, free_port()
    async with ConnectProxy(server, "me:other") as proxy:
        for cluster, cause in [
            ({"ca": new_authority("other").certificate}, "certificate does not verify"),
            ({"tls_server_name": "other.test"}, "certificate does not verify"),
            ({"server": f"https://127.0.0.1:{closed}"}, "connection refused"),
            ({"proxy_url": f"http://me:{SECRET}@127.0.0.1:{proxy.port}"}, "the proxy answered 407"),
            ({"proxy_url": f"http://me:{SECRET}@127.0.0.1:{closed}"}, "does not answer"),
        ]:
            async with client_for({"token": SECRET}, **cluster) as client:
                with pytest.raises(Unreachable, match=cause) as raised:
                    await whoami(client)
            assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"ca": b"text"}, "not a PEM certificate"),
        ({"certificate": new_authority("a").certificate, "key": new_authority("b").key}, "not a PEM pair"),
        ({"token": f"{SECRET}\nmore"}, "single line"),
        ({"plugin": Plugin("/absent/login", install_hint="Install it.")}, "cannot run .* Install it."),
        ({"plugin": Plugin("sh", args=["-c", f"echo {SECRET}; exit 3"])}, "exited with 3"),
        ({"plugin": Plugin("echo", args=[SECRET])}, "did not print an ExecCredential"),
        ({"plugin": Plugin("echo", args=['{"status": {}}'])}, "neither a token nor a certificate"),
    ],
)
async def test_unusable_credentials(source, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        await Credentials(Connection("https://c.test", **source)).current()
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(("content", "cause"), [(b"\n", "is empty"), ("abc".encode("utf-16"), "not UTF-8")])
async def test_unusable_token_files(tmp_path, content, cause):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        await Credentials(Connection("https://c.test", token=tmp_path / "token")).current()


async def test_a_plugin_that_hangs_times_out(clock):
    connection = Connection("https://c.test", plugin=Plugin("sleep", args=["600"]))
    loading = asyncio.create_task(Credentials(connection).current())
    await clock.advance_until(loading.done, PLUGIN_TIMEOUT_SECONDS, timeout=20)
    with pytest.raises(ConfigError, match="timed out after 120 s"):
        await loading
