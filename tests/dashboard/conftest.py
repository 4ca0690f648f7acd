import asyncio

import pytest
from playwright.async_api import async_playwright, expect

from muster.dashboard.server import Dashboard
from muster.kube.client import Client
from tests.dashboard.client import DashboardClient
from tests.support.browser import chromium

TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture
async def new_dashboard(hub_plane, background):
    """`await new_dashboard(connection)` serves one until the test ends, or until its `stop`."""

    async def start(connection=None, namespace="", port=0):
        address = asyncio.Future()

        async def serve():
            async with Client(connection or hub_plane.connection) as client:
                await Dashboard(client, namespace).run(port, address.set_result)

        task = background.start(serve())
        await asyncio.wait([address, task], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            await background.stop(task)
        dashboard_client = DashboardClient(address.result())
        dashboard_client.stop = lambda: background.stop(task)
        return dashboard_client

    return start


@pytest.fixture
async def dashboard(new_dashboard):
    return await new_dashboard()


@pytest.fixture
def site(idle_site):
    return idle_site


@pytest.fixture(scope="session")
def browser_options():
    return chromium()


@pytest.fixture
async def page(browser_options, dashboard):
    """A tab in Chromium. A script error, a CSP violation or a request to another site fails the test."""
    errors, requests = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**browser_options)
        tab = await browser.new_page()
        tab.set_default_timeout(TIMEOUT_MS)
        tab.on("pageerror", errors.append)
        tab.on(
            "console",
            lambda message: "Failed to load resource" in message.text or errors.append(message.text),
        )
        tab.on("request", lambda request: requests.append(request.url))
        tab.visit = lambda at: tab.goto(f"{dashboard.address}#/{at}")
        yield tab
        await browser.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(f"{dashboard.origin}/")] == []
