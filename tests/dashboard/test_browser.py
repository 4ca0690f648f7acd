"""The page in real Chromium, on a real hub."""

import os
import re
import signal

import pytest
from playwright.async_api import expect
from yarl import URL

from muster.admin.membership.acceptance import pending_requests
from muster.api.builtin import LEASES
from muster.api.cluster import AVAILABLE, CLUSTERS, HUB_NAMESPACE
from muster.api.conditions import condition, merged
from muster.api.work import WORKS
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from tests.dashboard.client import OVERFLOW, confirm, row
from tests.hub.placement.sites import run_scheduler
from tests.hub.releases.conftest import new_app  # noqa: F401
from tests.support.objects import config_map, work
from tests.support.waiting import eventually

MARKUP = '<img src="/static/icon.svg" onload="document.title=1"><b id=made>&amp;</b>'

# The lowest contrast between any visible text and what is behind it, as WCAG computes it.
CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const light = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((x) => ((x / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  const written = [...document.querySelectorAll("body *")].filter((node) =>
    node.checkVisibility() && [...node.childNodes].some((x) => x.nodeType === 3 && x.data.trim()));
  const ratios = written.map((node) => light([getComputedStyle(node).color]) / light(behind(node)));
  return [Math.min(...ratios.map((x) => Math.max(x, 1 / x))), light(behind(document.body))];
}"""


async def test_a_cluster_is_accepted_and_its_works_and_add_ons_appear(
    page, running_hub, new_member, hub, namespace, addon
):
    member = new_member()
    await page.visit(f"clusters?q={member.name}")
    await expect(page.get_by_role("heading", name="Clusters")).to_be_visible()
    await member.start()
    # The hub adds the label of the default set, and Accept is refused if the labels change after they were shown.
    await expect(row(page, member.name)).to_contain_text(re.compile("Awaiting acceptance.*default"))
    await eventually(lambda: pending_requests(hub, member.name))

    await page.get_by_role("button", name="Accept").click()
    await page.get_by_role("button", name="Cancel").click()
    assert not (await hub.get(CLUSTERS, member.name)).spec.hub_accepts_client
    await confirm(page, "Accept")
    await expect(row(page, member.name)).to_contain_text("Available")

    await page.get_by_role("link", name=member.name).click()
    await expect(page.get_by_role("region", name="Details")).to_contain_text("v1.")
    await member.send("good", [config_map("good", namespace, greeting="hello")])
    await member.send("bad", [config_map("bad", "no-such-namespace")])
    await expect(row(page, "good")).to_contain_text("Healthy")
    await expect(row(page, "bad")).to_contain_text(re.compile("Failed.*no-such-namespace"))
    await addon.enable(member.name)
    await expect(page.get_by_role("region", name="Add-ons")).to_contain_text(addon.name)

    await page.get_by_role("link", name="good").click()
    await page.get_by_role("region", name="Objects").get_by_role("link", name="good").click()
    await expect(page.get_by_role("region", name="YAML")).to_contain_text("greeting: hello")
    await member.withdraw("good")
    await expect(page.get_by_role("main")).to_contain_text("There is no ManifestWork")
    await member.withdraw("bad")
    await page.visit(f"addons/{addon.name}")
    await expect(row(page, member.name)).to_be_visible()


async def test_a_placement_says_why_and_follows_the_labels(page, site, hub_plane, background):
    task = background.start(run_scheduler(hub_plane))
    await site.join("a", "b", env="prod")
    await site.join("c", env="test")
    await site.scheduler_sees("abc")
    selector = {"requiredClusterSelector": {"labelSelector": {"matchLabels": {"env": "prod"}}}}
    await site.place(numberOfClusters=1, predicates=[selector])
    await page.visit(f"placements?q={site.namespace}")
    await page.get_by_role("link", name="p", exact=True).click()
    await page.get_by_role("searchbox", name="Search clusters").fill(site.full(""))  # Reasons name the set.
    await expect(row(page, site.full("a"))).to_contain_text("Chosen")
    await expect(row(page, site.full("b"))).to_contain_text(re.compile("Passed over.*numberOfClusters is 1"))
    await expect(row(page, site.full("c"))).to_contain_text("label env is 'test', but must be 'prod'")
    await site.label("a", env="test")
    await expect(row(page, site.full("b"))).to_contain_text("Chosen")
    await background.stop(task)


async def test_text_stays_text_and_is_legible_in_light_and_dark(page, site, hub):
    (cluster,) = await site.join("a")
    await site.change("a", {"spec": {"hubAcceptsClient": True}})
    status = {
        "conditions": merged([], condition(AVAILABLE, False, "Down", MARKUP)),
        "clusterClaims": [{"name": MARKUP, "value": MARKUP}],
        "version": {"kubernetes": MARKUP},
    }
    await site.change("a", {"status": status}, "status")
    sent = await hub.create(
        WORKS, work("w", site.namespace, [config_map("<img id=made>", "default", key=MARKUP)])
    )
    encoded = URL.build(query={"q": "</b>"}).raw_query_string
    for at, title in (
        (f"works/{site.namespace}/w?manifest=0", "w"),
        (f"clusters?{encoded}", "Clusters"),
        (f"clusters/{cluster.name}", cluster.name),
    ):
        await page.visit(at)
        await expect(page.locator("h1")).to_have_text(title)
        await expect(page.get_by_role("main")).to_contain_text(MARKUP)
        await expect(page.locator("main img, #made")).to_have_count(0)
    await hub.delete(WORKS, sent)

    for system, chosen, dark in (("light", "", False), ("dark", "", True), ("light", "dark", True)):
        await page.emulate_media(color_scheme=system)
        await page.get_by_label("Theme").select_option(chosen)
        for at, title in ((f"clusters/{cluster.name}", cluster.name), ("", "Overview")):
            await page.visit(at)
            await expect(page.locator("h1")).to_have_text(title)
            contrast, background = await page.evaluate(CONTRAST)
            assert (contrast >= 4.5, background < 0.2) == (True, dark), (system, chosen, at, contrast)
    await page.reload()
    await expect(page.get_by_label("Theme")).to_have_value("dark")


async def test_the_keyboard_alone_is_enough_and_updates_keep_the_focus(
    page, dashboard, new_dashboard, site, hub
):
    async def tab_to(target):
        for _ in range(40):
            await page.keyboard.press("Tab")
            if await target.evaluate("node => node === document.activeElement"):
                return
        raise AssertionError(f"Tab never reaches {target}")

    await site.join("b", "c")
    await page.visit("")
    await tab_to(page.get_by_role("navigation", name="Sections").get_by_role("link", name="Clusters"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Clusters", level=1)).to_be_focused()
    await page.keyboard.type(f"/{site.namespace}")
    await expect(page).to_have_url(re.compile(f"q={site.namespace}$"))
    await expect(page.locator("tbody tr")).to_have_count(2)
    await expect(page.get_by_role("searchbox")).to_be_focused()

    button = row(page, site.full("c")).get_by_role("button")
    await tab_to(button)
    await site.join("a")
    await expect(page.locator("tbody tr")).to_have_count(3)
    await expect(button).to_be_focused()
    await page.keyboard.press("Enter")
    await page.keyboard.press("Escape")
    await expect(button).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_contain_text(f"Accept {site.full('c')}?")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text(f"{site.full('c')} is accepted.")).to_be_visible()
    accepted = [(await hub.get(CLUSTERS, site.full(name))).spec.hub_accepts_client for name in "abc"]
    assert accepted == [False, False, True]

    await dashboard.stop()
    await expect(page.get_by_role("alert")).to_contain_text("this page is out of date")
    await new_dashboard(port=URL(dashboard.origin).port)
    await expect(page.get_by_role("alert")).to_contain_text("Its token is new at each start")


async def test_a_long_list_fits_1024_pixels_and_back_returns_to_the_place(page, site, new_app):  # noqa: F811
    names = [f"{'long' * 10}-{number:02}" for number in range(20)]
    await site.join(*names, region="europe-west-production", tier="gold")
    await page.set_viewport_size({"width": 1024, "height": 500})
    await page.visit(f"clusters?q={site.namespace} europe-west awaiting tier=gold,region!=asia")
    await expect(page.locator("tbody tr")).to_have_count(20)
    assert await page.evaluate(OVERFLOW) == []
    last = page.get_by_role("link", name=site.full(names[-1]))
    await last.click()
    await expect(page.locator("h1")).to_have_text(site.full(names[-1]))
    await page.go_back()
    await expect(last).to_be_focused()
    await expect(last).to_be_in_viewport()

    await new_app().muster("deny", site.full(names[0]))
    await page.visit(f"clusters/{site.full(names[0])}")
    await expect(page.get_by_role("main")).to_contain_text("has been refused")
    await expect(page.get_by_role("button", name="Accept")).to_have_count(0)


@pytest.mark.slow
async def test_the_page_says_when_no_hub_process_runs_or_the_server_hangs(
    page, as_hub, hub_plane, background
):
    task = background.start(Hub(as_hub, HubSettings(controllers=("registration",))).run())
    await page.visit("")
    async with Client(hub_plane.connection) as hub:

        async def leads():
            return (await hub.get(LEASES, "muster-hub-registration", HUB_NAMESPACE)).spec.holder_identity

        await eventually(leads)
        await expect(page.locator("#live")).to_have_text("Live")
        await background.stop(task)
        await expect(page.get_by_role("alert")).to_contain_text("No hub process is running")
        await hub.request("DELETE", LEASES.path("muster-hub-registration", HUB_NAMESPACE))
    os.kill(hub_plane.api_server.pid, signal.SIGSTOP)
    try:
        await expect(page.get_by_role("alert")).to_contain_text("does not answer", timeout=20_000)
    finally:
        os.kill(hub_plane.api_server.pid, signal.SIGCONT)
    await expect(page.locator("#live")).to_have_text("Live")
