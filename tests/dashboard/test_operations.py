"""Nodes and operations in Chromium, with a real node agent and NATS."""

import re

import pytest
from playwright.async_api import expect

from muster.dashboard.log_tail import MAX_BYTES
from tests.dashboard.client import row
from tests.hub.nodes.conftest import bare_site, gate, nats_site  # noqa: F401
from tests.support.nodes import shell


@pytest.fixture
async def machines(nats_site):  # noqa: F811
    await nats_site.start_hub()
    await nats_site.admits_nodes()
    return nats_site


@pytest.mark.slow
async def test_a_log_grows_as_it_is_written_and_moves_on_to_the_step_that_fails(machines, gate, page):  # noqa: F811
    node = await machines.node()
    await page.visit("nodes")
    await expect(row(page, node.name)).to_contain_text("Ready")
    await page.get_by_role("link", name=node.name).click()
    # Quotes keep each word of the output out of the command, which the log also shows.
    first = shell("first", [node], f"printf '\\033[1m<b>be''fore</b>\\n'; {gate.script}; echo af''ter")
    second = shell("second", [node], "seq 60000; echo the e''nd >&2; exit 3")
    operation = await machines.begin(first, second)
    await page.get_by_role("region", name="Operations").get_by_role("link", name=operation.name).click()

    log = page.get_by_role("log")
    await expect(log).to_contain_text("<b>before</b>")
    assert not re.search("after|\x1b", await log.text_content())
    await page.get_by_role("link", name=f"Log of first on {node.name}").click()
    await expect(page.get_by_role("link", name="Follow the operation")).to_be_visible()
    gate.open()
    await expect(log).to_contain_text("after")

    await page.get_by_role("link", name="Follow the operation").click()
    await expect(log).to_contain_text("the end")
    await expect(page.get_by_role("listitem").filter(has_text="second")).to_contain_text("Failed")
    await expect(page.get_by_text(f"muster operation logs {operation.name} --step second")).to_be_visible()
    assert len(await log.text_content()) <= MAX_BYTES
    assert await log.evaluate("x => x.scrollTop > 0 && x.scrollHeight - x.scrollTop - x.clientHeight < 8")

    await node.stop()
    await page.reload()
    await expect(page.get_by_role("region", name="Log")).to_contain_text(
        f"cannot read the log on {node.name}"
    )
