"""A real gateway between a real hub, a real agent and kubectl."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import replace

import pytest

from muster.admin.access.gateway import cluster_access
from muster.admin.membership import acceptance
from muster.agent.gateway.connection import run_tunnel
from muster.api import gateway
from muster.api.builtin import CLUSTER_ROLE_BINDINGS, SECRETS, SELF_SUBJECT_REVIEWS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.gateway import TUNNEL_CONNECTED
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden, Unauthorized, Unreachable
from muster.kube.gateway import through_gateway
from muster.pki.identity import SECRET, stored_identity
from muster.sources.tools import pinned
from tests.gitops.test_sources import chart
from tests.hub.releases.shipping import refusal
from tests.support.commands import muster
from tests.support.objects import CONFIG_MAPS, config_map, deployment
from tests.support.waiting import eventually, unique


async def open_watch(client, namespace):
    """Returns a task that ends when the watch does."""
    opened = asyncio.Event()
    params = {"watch": "true", "resourceVersion": await client.version(CONFIG_MAPS, namespace)}

    async def watch():
        async with aclosing(
            client.transport.chunks(CONFIG_MAPS.path(None, namespace), params, (), 600, opened.set)
        ) as chunks:
            async for _ in chunks:
                pass

    task = asyncio.create_task(watch())
    await opened.wait()
    return task


async def test_kubectl_and_helm_work_as_the_user_and_are_audited(edge, person, replica, namespace, tmp_path):
    await person.grant(edge)
    who = json.loads(await person.run("auth", "whoami", "-ojson"))["status"]["userInfo"]
    assert (who["username"], who["groups"][0]) == (f"muster:{person.name}", "muster:staff")
    watch = await person.start("get", "configmaps", "-n", namespace, "--watch", "-oname")
    large = config_map("large", namespace, text="x" * 900_000)
    await person.run("apply", "--server-side", "-f-", stdin=json.dumps(large))
    while b"large" not in (line := await watch.stdout.readline()):
        assert line
    watch.kill()
    await watch.wait()
    assert (
        json.loads(await person.run("get", "cm", "large", "-n", namespace, "-ojson"))["data"] == large["data"]
    )
    for path, text in chart("charted", folder="chart").items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text if isinstance(text, str) else json.dumps(text))
    await person.run("install", "app", tmp_path / "chart", "-n", namespace, program=pinned("helm"))
    run = "kubectl", edge.name, f"--kubeconfig={person.kubeconfig}", "--", "get", "cm", "-n", namespace
    assert "charted" in await muster(*run)
    assert "not found" in await muster(*run, "missing", status=1)

    (write,) = [x for x in replica.audit() if (x["method"], x["stage"]) == ("PATCH", "ended")][:1]
    assert (write["user"], write["cluster"], write["status"]) == (person.name, edge.name, 201)
    assert f"/namespaces/{namespace}/configmaps/large" in write["uri"]


async def test_strangers_and_forged_headers_get_nothing(edge, person, replica, hub, namespace):
    async def whoami(*headers, connection=person.connection):
        address = (await hub.get(gateway.PUBLISHED, gateway.NAME, HUB_NAMESPACE)).data
        async with Client(through_gateway(connection, address)) as client:
            path = gateway.cluster_path(edge.name) + SELF_SUBJECT_REVIEWS.path()
            return json.loads(await client.request("POST", path, {}, headers=headers))["status"]["userInfo"]

    with pytest.raises(Unauthorized):
        await whoami(("Authorization", "Bearer wrong"), connection=person.connection.anonymous())
    with pytest.raises(Forbidden, match="may not reach"):
        await whoami()
    await person.grant(edge)
    for forged in [("Impersonate-User", "admin")], [("Impersonate-Group", "system:masters")]:
        with pytest.raises(Forbidden, match="impersonate"):
            await whoami(*forged)
    dropped = ("Connection", "Impersonate-User, Impersonate-Group"), ("X-Remote-User", "admin")
    assert (await whoami(*dropped))["username"] == f"muster:{person.name}"
    assert [x["status"] for x in replica.audit() if x.get("error")][:2] == [401, 403]

    # The hub's administrator gets through, and has only what the cluster grants.
    async with cluster_access(hub) as access:
        with pytest.raises(Forbidden, match="muster:muster-admin"):
            await access.client(edge.name).list(SECRETS, namespace)


async def test_revoked_access_ends_open_streams(edge, person, hub, cluster, namespace):
    for server, binding in (cluster, "on_cluster"), (hub, "on_hub"):
        await person.grant(edge) if binding == "on_cluster" else await cluster.create(
            CLUSTER_ROLE_BINDINGS, again(person)
        )
        async with Client(person.connection) as own, cluster_access(own) as access:
            await eventually(lambda: access.client(edge.name).version(CONFIG_MAPS, namespace))
            watch = await open_watch(access.client(edge.name), namespace)
            await server.delete(CLUSTER_ROLE_BINDINGS, getattr(person, binding))
            await eventually(lambda: watch.done())  # noqa: B023
            assert isinstance(watch.exception(), Unreachable)


def again(person):
    binding = person.on_cluster
    return CLUSTER_ROLE_BINDINGS.body(unique("again"), roleRef=binding.role_ref, subjects=binding.subjects)


async def test_a_team_reaches_its_own_namespaces_only(edge, new_team, new_member, namespace):
    team, other = await new_team().create(edge), await new_team().create()
    app = team.app()
    await app.apply([deployment("web", team.namespace, "shop/web:1.2")])
    found = await eventually(lambda: app.muster("find", "deploy", "--image", "web:1"))
    assert found.splitlines()[1].split()[:3] == [edge.name, team.namespace, "web"]
    assert "ScalingReplicaSet" in await eventually(lambda: events_of(app))
    async with team.client() as hub, cluster_access(hub) as access:
        with pytest.raises(Forbidden):
            await access.client(edge.name).list(CONFIG_MAPS, namespace)
        watch = await open_watch(access.client(edge.name), team.namespace)
        for access.team in "", other.name:
            with pytest.raises(Forbidden, match="may not"):
                await access.client(edge.name).list(CONFIG_MAPS, team.namespace)
        await team.command("update", "--namespaces", other.namespace)
        await eventually(watch.done)
        assert watch.exception()
    assert "does not have the cluster" in await refusal(other.app().muster("kubeconfig", edge.name))


async def events_of(app):
    return "ScalingReplicaSet" in (printed := await app.run("events")) and printed


async def test_a_denied_or_replaced_agent_has_no_tunnel(edge, person, hub, cluster, new_member, new_app):
    await person.grant(edge)
    identity = stored_identity(await cluster.get(SECRETS, SECRET, edge.settings.namespace))
    address = (await hub.get(gateway.PUBLISHED, gateway.NAME, HUB_NAMESPACE)).data
    await acceptance.deny(hub, edge.name)
    assert "the hub does not accept it" in await person.run("get", "--raw", "/version", status=1)
    await edge.stop()
    await new_app().muster("unjoin", edge.name, "--yes", "--force")
    successor = await new_member(name=edge.name, driver="token").join()
    await successor.reaches(TUNNEL_CONNECTED)
    with pytest.raises(Unreachable, match="403"):
        await run_tunnel(through_gateway(identity.connection(), address), None, lambda: None)
    assert "gitVersion" in await person.run("get", "--raw", "/version")


@pytest.mark.slow
async def test_any_replica_serves_and_all_heals(edge, person, replica, new_replica, new_app, namespace, hub):
    second = await new_replica(url=replica.url)
    await person.grant(edge)
    own = kubeconfig.load([person.cluster_kubeconfig])
    async with Client(replace(own, server=own.server.replace(replica.url, second.url))) as client:
        await eventually(lambda: client.create(CONFIG_MAPS, config_map("a", namespace, text="x" * 900_000)))
        assert len((await client.get(CONFIG_MAPS, "a", namespace)).text) > 900_000
        await replica.stop()
        await edge.reaches(TUNNEL_CONNECTED, "False", "TunnelDown")
        with pytest.raises(ApiError, match="has no tunnel"):
            await client.get(CONFIG_MAPS, "a", namespace)
        await edge.deliver("meanwhile", [config_map("b", namespace)])
        await replica.start()
        await edge.reaches(TUNNEL_CONNECTED)
        await eventually(lambda: client.get(CONFIG_MAPS, "b", namespace))

    await edge.stop()
    await edge.reaches(TUNNEL_CONNECTED, "False", "TunnelDown")
    await edge.start(tunnel=False)
    await edge.reaches(TUNNEL_CONNECTED, "False", "TunnelDisabled")
    printed = await muster(
        "find", "pods", "--clusters", edge.name, f"--kubeconfig={person.kubeconfig}", status=1
    )
    assert f"No answer from {edge.name}: it has no tunnel: its owner has turned the tunnel off" in printed


async def test_one_user_has_only_so_many_streams(new_replica, member, person, namespace):
    await new_replica(user_streams=2)
    await member.reaches(TUNNEL_CONNECTED)
    await person.grant(member)
    async with Client(kubeconfig.load([person.cluster_kubeconfig])) as client:
        watches = [await open_watch(client, namespace) for _ in range(2)]
        async with await client.transport.pass_on("GET", "/version", (), None) as response:
            assert (response.status, "2 requests open" in await response.text()) == (429, True)
        watches[0].cancel()
        assert await client.get_json("/version")
        watches[1].cancel()
        await asyncio.gather(*watches, return_exceptions=True)
