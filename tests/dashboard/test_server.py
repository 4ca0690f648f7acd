"""The server, on a real hub."""

import asyncio
import base64
import json
import time
from pathlib import Path

import pytest
from yarl import URL

from muster.api.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, RBAC, ROLE_BINDINGS, ROLES
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition, merged
from muster.api.placement import PLACEMENTS
from muster.api.work import WORKS
from muster.dashboard.server import MIN_GAP_SECONDS
from muster.errors import MusterError
from tests.dashboard.client import actions, text_of
from tests.support.objects import SECRETS, work
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually, unique


async def test_it_answers_only_its_own_page_with_the_token(dashboard, new_dashboard, site):
    (cluster,) = await site.join("a")
    accept = {"action": "accept", "name": cluster.name, "uid": cluster.metadata.uid, "labels": "0"}
    own, token, port = dashboard.headers, dashboard.token, URL(dashboard.origin).port
    another = await new_dashboard()
    for method, path, headers, status in [
        ("GET", f"/?token={token}", {}, 200),
        ("GET", f"/?token={token}", {"Host": "localhost:8080"}, 200),  # Through a tunnel.
        ("GET", "/static/app.js", {}, 200),
        ("GET", "/api/page", own, 200),
        ("GET", "/", {}, 401),
        ("GET", "/?token=", {}, 401),
        ("GET", "/?token=é", {}, 401),
        ("GET", f"/?token={another.token}", {}, 401),
        ("GET", f"/api/page?token={token}", {}, 401),
        ("POST", "/api/actions", {"Origin": dashboard.origin}, 401),
        ("GET", f"/?token={token}", {"Host": f"site.example:{port}"}, 403),
        ("GET", f"/?token={token}", {"Host": "localhost.site.example"}, 403),
        ("GET", "/static/app.js", {"Host": "site.example"}, 403),
        ("GET", "/api/page", own | {"Origin": "http://site.example"}, 403),
        ("POST", "/api/actions", own | {"Origin": another.origin}, 403),
        ("POST", "/api/actions", own | {"Origin": "null"}, 403),
        ("POST", "/api/actions", {"Authorization": own["Authorization"]}, 403),
        ("GET", "/api/actions", own, 405),
        ("GET", "/static/..%2Fserver.py", {}, 404),
    ]:
        body = accept if method == "POST" else None
        async with dashboard.request(method, path, headers=headers, json=body) as response:
            assert response.status == status, (method, path, headers)
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert "Set-Cookie" not in response.headers
    for body, status in ((b"", 400), (b"\xff", 400), (b'{"action": "delete"}', 400), (b" " * 9000, 413)):
        async with dashboard.request("POST", "/api/actions", data=body) as response:
            assert response.status == status
    assert "labels of" in (await dashboard.perform(accept))[1]
    assert await dashboard.perform(accept | {"uid": "of an earlier one"}) == (
        409,
        f"{cluster.name} has been replaced since you looked, so nothing was done",
    )
    assert not (await site.hub.get(CLUSTERS, cluster.name)).spec.hub_accepts_client

    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    assert [fields[1] for fields in sockets if fields[3] == "0A" and fields[1].endswith(f":{port:04X}")] == [
        f"0100007F:{port:04X}"
    ]
    with pytest.raises(MusterError, match=r"Address already in use; choose another --port"):
        await new_dashboard(port=port)


async def test_a_secrets_values_never_reach_the_browser(dashboard, hub, hub_namespace):
    encoded = base64.b64encode(b"correct horse").decode()
    secret = SECRETS.body("db", "shop", data={"key": encoded}, stringdata={"password": "hunter2"})
    secret["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": json.dumps(secret)
    }
    wrapped = work("inner", "elsewhere", [secret])
    await hub.create(WORKS, work("w", hub_namespace, [secret, wrapped]))
    reported = {
        "resourceMeta": {"ordinal": 0, "kind": "Secret", "name": "db"},
        "conditions": merged([], condition("Applied", True, "Done", "")),
        "statusFeedback": {"values": [{"name": "key", "fieldValue": {"type": "String", "string": encoded}}]},
    }
    refused = merged([], condition("Applied", False, "Refused", "a webhook finds hunter2 too short"))
    status = {"conditions": refused, "resourceStatus": {"manifests": [reported]}}
    await hub.patch(WORKS, "w", hub_namespace, {"status": status}, "status")
    for at in (0, 1):
        page = await dashboard.sees(
            f"#/works/{hub_namespace}/w?manifest={at}",
            "password: (hidden)",
            "key=(hidden)",
            "finds (hidden) too short",
        )
        assert "hunter2" not in json.dumps(page)
        assert encoded not in json.dumps(page)
    await hub.delete(WORKS, await hub.get(WORKS, "w", hub_namespace))


async def test_a_caller_sees_and_does_what_their_kubeconfig_allows(new_dashboard, hub_plane, hub, site):
    user, (cluster,) = unique("viewer"), await site.join("a")
    await site.place()

    async def allow(resource, roles, bindings, namespace=""):
        rule = {
            "apiGroups": [resource.group],
            "resources": [resource.plural],
            "verbs": ["get", "list", "watch"],
        }
        await hub.create(roles, roles.body(user, namespace, rules=[rule]))
        role, subject = {"apiGroup": RBAC, "kind": roles.kind, "name": user}, {"kind": "User", "name": user}
        await hub.create(bindings, bindings.body(user, namespace, roleRef=role, subjects=[subject]))

    await allow(PLACEMENTS, ROLES, ROLE_BINDINGS, site.namespace)
    dashboard = await new_dashboard(hub_plane.connection_as(user), site.namespace)
    for section in ("", "clusters", "releases", "works", "addons", "nodes", "operations", "clusters/x"):
        page = await dashboard.sees(f"#/{section}", "You may not list")
        assert page["outage"] == ""

    async def shows_user():
        return (await dashboard.page("#/"))["user"] == user

    await eventually(shows_user)
    await dashboard.sees("#/", "Nothing that can be seen needs attention")
    await dashboard.sees(f"#/placements/{site.namespace}/p", "Rules", "You may not list ManagedClusterSets")

    await allow(CLUSTERS, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS)
    page = await dashboard.sees(f"#/clusters/{cluster.name}", "Details", "You may not list ManifestWorks")
    status, answer = await dashboard.perform(actions(page)["Accept"])
    assert (status, user in answer) == (403, True)
    assert not (await hub.get(CLUSTERS, cluster.name)).spec.hub_accepts_client


async def test_it_keeps_the_last_state_while_the_hub_is_unreachable(new_dashboard, hub_plane, site):
    async def refuse(*_):
        return False

    async def outage():
        return (await dashboard.page(at))["outage"]

    async def recovered():
        return not await outage()

    await site.join("a")
    at = f"#/clusters?q={site.namespace}"
    async with TcpProxy(hub_plane.connection.server) as proxy:
        dashboard = await new_dashboard(proxy.route(hub_plane.connection))
        await dashboard.sees(at, site.full("a"))
        proxy.admit = refuse
        proxy.cut()
        assert "cannot reach" in await eventually(outage)
        await site.join("b")
        assert site.full("b") not in text_of((await dashboard.sees(at, site.full("a")))["body"])
        del proxy.admit
        await dashboard.sees(at, site.full("a"), site.full("b"))
        await eventually(recovered)
        await dashboard.stop()


async def test_a_burst_of_changes_is_sent_as_few_pages_and_the_last_is_never_lost(dashboard, site):
    await site.join("a")
    began, count = time.monotonic(), 0
    async with dashboard.stream(f"#/clusters/{site.full('a')}") as response, asyncio.timeout(60):
        for turn in range(1, 61):
            await site.label("a", turn=str(turn))
        while b"turn=60" not in await response.content.readline():
            count += 1
    assert count <= (time.monotonic() - began) / MIN_GAP_SECONDS + 1
