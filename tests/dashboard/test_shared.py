"""The shared dashboard as its own process, with a real OpenID provider, in Chromium."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from muster.api.builtin import CLUSTER_ROLE_BINDINGS
from muster.api.cluster import HUB_NAMESPACE
from muster.api.gateway import TUNNEL_CONNECTED
from muster.install.accounts import request_token
from muster.install.gateway import dashboard_access
from muster.install.objects import apply_all
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.local.children import Child
from muster.local.ports import free_port
from muster.pki.authority import issue, new_authority
from tests.dashboard.client import OVERFLOW, confirm, row
from tests.gateway.conftest import binding, hub_groups, new_app, new_replica, new_team, replica  # noqa: F401
from tests.support.cache import cached
from tests.support.needs import need
from tests.support.objects import config_map, deployment
from tests.support.waiting import eventually, unique

# ruff: noqa: F811
pytestmark = pytest.mark.slow


def provider_modules():
    need(shutil.which("npm"), "node and npm")
    install = "npm", "install", "--ignore-scripts", "--no-audit", "--prefix=.", "oidc-provider@8.8.1"
    return cached("oidc-provider-8", lambda folder: subprocess.run(install, cwd=folder, check=True))


@pytest.fixture
async def shared(hub, tmp_path):
    """Its address."""
    port, authority = free_port(), new_authority("company")
    url, provider_port, pair = (
        f"https://127.0.0.1:{port}",
        free_port([port]),
        issue(authority, "server", hosts=["127.0.0.1"]),
    )
    account = Account("dashboard", HUB_NAMESPACE)
    await apply_all(hub, dashboard_access(account))
    files = {
        "tls.crt": pair.certificate,
        "tls.key": pair.key,
        "issuer-ca.crt": authority.certificate,
        "issuer": f"https://127.0.0.1:{provider_port}\r\n".encode(),
        "client-id": b"\xef\xbb\xbfmuster",
        "client-secret": b"a secret/with+signs\n",
        "kubeconfig": kubeconfig.render(
            hub.transport.connection, {"token": (await request_token(hub, account, 3600))[0]}
        ),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    script, modules = Path(__file__).with_name("provider.mjs"), await asyncio.to_thread(provider_modules)
    provider = [
        "node",
        script,
        modules,
        str(provider_port),
        f"{url}/callback",
        tmp_path / "tls.crt",
        tmp_path / "tls.key",
    ]
    options = (
        f"--url={url}",
        f"--listen-address=:{port}",
        f"--login-folder={tmp_path}",
        f"--kubeconfig={tmp_path}/kubeconfig",
    )
    children = [
        Child("provider", provider, tmp_path / "provider.log"),
        Child(
            "dashboard", [sys.executable, "-m", "muster", "dashboard", *options], tmp_path / "dashboard.log"
        ),
    ]
    try:
        for child, line in zip(children, ("listening", "dashboard is running"), strict=True):
            child.start()
            await eventually(lambda: line in child.log.read_text() or not child.alive)  # noqa: B023
            assert child.alive, child.log.read_text()
        yield url
    finally:
        for child in children:
            child.kill()


@pytest.fixture
async def log_in(shared, browser_options):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**browser_options)

        async def log_in(name, at=""):
            context = await browser.new_context(
                ignore_https_errors=True, viewport={"width": 1024, "height": 768}
            )
            await context.route(
                re.compile(r"^(?!https://127\.0\.0\.1:)"), lambda route: route.abort()
            )  # Its web font.
            page = await context.new_page()
            await page.goto(f"{shared}/#/{at}")
            await page.locator("[name=login]").fill(name)
            await page.locator("[name=password]").fill("any")
            await page.keyboard.press("Enter")
            await page.get_by_role("button", name="Continue").click()
            await expect(page.locator("#user")).to_have_text(f"as oidc:{name}@example.com")
            return page

        yield log_in
        await browser.close()


async def test_each_user_has_their_own_rights_down_to_the_pod(
    log_in, shared, replica, member, new_team, new_app, hub, cluster, namespace
):
    await member.reaches(TUNNEL_CONNECTED)
    team = await new_team().create(member, options=["--groups", f"oidc:{(group := unique('group'))}"])
    own, other = team.app(), new_app(targets=["--clusters", member.name])
    await own.apply([deployment("web", team.namespace, "shop/web:1.2")])
    await other.apply([config_map("private", namespace)])

    page = await log_in(f"dev+{group}", "releases")
    await expect(row(page, own.name)).to_be_visible()
    await expect(page.get_by_role("main")).not_to_contain_text(other.name)
    await page.get_by_role("link", name=own.name).click()
    await confirm(page, "Pause")
    await own.says("Paused")
    await page.get_by_role("link", name="Pods").click()
    await expect(page.get_by_role("region", name="Events")).to_contain_text("ScalingReplicaSet")
    assert await page.evaluate(OVERFLOW) == []
    await page.get_by_role("region", name="Pods").get_by_role("link", name=re.compile("^web-")).click()
    await expect(page.get_by_role("region", name="Containers")).to_contain_text("shop/web:1.2")
    await page.get_by_role("link", name="Search").click()
    await page.get_by_label("Kind").fill("pods")
    await page.get_by_label("Image").fill("web:1")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("region", name="Results")).to_contain_text("1 on 1 of 1 cluster")
    assert {(x["user"], x["team"]) for x in replica.audit()} == {(f"oidc:dev+{group}@example.com", team.name)}

    stranger = await log_in("stranger+system:masters", "releases")
    await expect(stranger.get_by_role("main")).to_contain_text("You may not list Releases")
    pause = {
        "action": "pause",
        "name": other.name,
        "uid": (await other.get()).metadata.uid,
        "namespace": "muster",
    }

    async def status(tab, **headers):
        return (
            await tab.request.post(
                f"{shared}/api/actions",
                data=pause,
                headers={"Authorization": "x", "Origin": shared} | headers,
            )
        ).status

    assert [await status(stranger), await status(page)] == [403, 403]
    admin = await log_in(name := unique("admin"))
    granted = await hub.create(CLUSTER_ROLE_BINDINGS, binding("cluster-admin", f"oidc:{name}@example.com"))
    await expect(admin.get_by_role("main")).to_contain_text(other.name)
    assert [await status(admin, Origin="https://example.com"), await status(admin)] == [403, 200]
    await hub.delete(CLUSTER_ROLE_BINDINGS, granted)
    await expect(admin.get_by_role("main")).not_to_contain_text(other.name)

    cookies = await admin.context.cookies()
    await admin.get_by_role("button", name="Log out").click()
    await expect(admin.locator("body")).to_contain_text("You are logged out")
    await admin.context.add_cookies(cookies)
    assert await status(admin) == 401
    assert (await admin.request.get(f"{shared}/callback?code=a&state=b")).status == 403
