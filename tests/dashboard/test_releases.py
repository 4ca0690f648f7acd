"""A release in Chromium, with the real controller behind it. The test plays the agents."""

import re

from playwright.async_api import expect

from tests.dashboard.client import confirm
from tests.hub.releases.conftest import new_app, rig  # noqa: F401


async def test_a_rollout_is_approved_paused_and_rolled_back_and_a_failure_shows_its_cause(page, rig):  # noqa: F811
    def stage(name):
        return page.get_by_role("listitem").filter(has=page.get_by_role("heading", name=name))

    a, b = clusters = await rig.join(2)
    await rig.ship(clusters)
    await page.visit(f"releases?q={rig.app.name}")
    await page.get_by_role("link", name=rig.app.name).click()
    await rig.apply("2", "--canary", "1", "--approval")
    await rig.has({a: "2", b: "1"})
    await expect(stage("canary")).to_contain_text("Progressing")
    await rig.report(a)
    await expect(stage("canary")).to_contain_text("Succeeded")

    await confirm(page, "Pause")
    await rig.app.says("Paused")
    await confirm(page, "Resume")
    await confirm(page, "Approve")
    await rig.has({a: "2", b: "2"})
    await rig.report(b)
    await rig.app.says("Healthy")
    await confirm(page, "Roll back")
    await rig.has({a: "1", b: "1"})
    await rig.report(a, b)
    await rig.app.says("Healthy")

    await rig.apply("3")
    await rig.has({a: "3", b: "1"})
    await rig.fail(a)
    await rig.has({a: "1", b: "1"})
    await rig.report(a)
    causes = page.get_by_role("region", name="Causes of failure")
    await expect(causes).to_contain_text(re.compile(f"{a}.*Deployment shop/web: it crashed"))
    await expect(stage("canary")).to_contain_text("Failed")
