import asyncio
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from muster.dashboard.server import Dashboard
from muster.kube.client import Client
from tests.dashboard.reading import Reader
from tests.hub.placement.sites import Site

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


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
        reader = Reader(address.result())
        reader.stop = lambda: background.stop(task)
        return reader

    return start


@pytest.fixture
async def dashboard(new_dashboard):
    return await new_dashboard()


@pytest.fixture
async def site(hub, hub_namespace):
    site = Site(hub, hub_namespace)
    await site.bind(hub_namespace)
    yield site
    await site.clean_up()


@pytest.fixture
async def page(dashboard):
    """A tab in Chromium. A script error, a breach of the policy or a request to elsewhere fails the test."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need chromium on PATH"
    faults, requests = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        tab = await browser.new_page()
        tab.set_default_timeout(PATIENCE_MS)
        tab.on("pageerror", faults.append)
        tab.on("console", lambda x: "Failed to load resource" in x.text or faults.append(x.text))
        tab.on("request", lambda request: requests.append(request.url))
        tab.visit = lambda at: tab.goto(f"{dashboard.address}#/{at}")
        yield tab
        await browser.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(f"{dashboard.origin}/")] == []
