"""A release in Chromium, with the real controller behind it. The test plays the agents."""

import re

import pytest
from playwright.async_api import expect

from muster.api.kept import KEPT
from muster.api.release import RELEASES
from muster.releases.stamps import labels_for
from tests.dashboard.client import OVERFLOW, confirm, review, row
from tests.hub.releases.conftest import new_app, rig  # noqa: F401
from tests.sources.conftest import git_server, repo  # noqa: F401
from tests.support.objects import config_map


@pytest.mark.slow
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
    await review(page, "Review…", "Approve", f"On {b}", "data.version")
    await rig.has({a: "2", b: "2"})
    await rig.report(b)
    await rig.app.says("Healthy")
    await confirm(page, "Pause")
    await rig.app.says("Paused")
    await review(page, "Roll back…", "Roll back", "This ends the pause", f"On {a}")
    await rig.has({a: "1", b: "1"})
    await rig.report(a, b)
    await rig.app.says("Healthy")

    await expect(page.get_by_role("main")).to_contain_text("restores revision 1")
    await expect(page.get_by_role("link", name="Roll back…", exact=True)).to_have_count(0)
    await rig.apply("3")
    await rig.has({a: "3", b: "1"})
    await rig.fail(a)
    await rig.has({a: "1", b: "1"})
    await rig.report(a)
    causes = page.get_by_role("region", name="Causes of failure")
    await expect(causes).to_contain_text(re.compile(f"{a}.*Deployment shop/web: it crashed"))
    await expect(stage("canary")).to_contain_text("Failed")
    await expect(page.get_by_role("listitem").filter(has_text="Not run")).to_have_count(1)
    await page.set_viewport_size({"width": 1024, "height": 700})
    assert await page.evaluate(OVERFLOW) == []


async def test_the_page_and_the_commands_show_steps_pauses_and_kept_data(page, rig, hub):  # noqa: F811
    app, (a, b) = rig.app, await rig.join(2)
    await rig.ship([a, b])
    await hub.patch(RELEASES, app.name, app.namespace, {"spec": {"pausedClusters": [b]}})
    await app.says("Healthy", "1 paused")
    await app.apply(
        [config_map("renamed", "default", version="2")], "-l", f"fleet={rig.fleet.prefix}", "--no-wait"
    )
    claim = {"version": "v1", "resource": "persistentvolumeclaims", "kind": "PersistentVolumeClaim"}
    objects = [claim | {"namespace": "shop", "name": name, "reason": "Data"} for name in ("db", "files")]
    labels = {"labels": labels_for(app.name, app.namespace)}
    await hub.create(KEPT, KEPT.body(app.name, a, labels, spec={"objects": objects}))
    command = f"muster prune {app.name} --release-namespace {app.namespace} --delete-data"

    await page.visit(f"releases/{app.namespace}/{app.name}")
    clusters, kept = (page.get_by_role("region", name=name) for name in ("Clusters", "Kept objects"))
    await expect(clusters.locator(row(page, a)).get_by_role("cell")).to_contain_text(
        ["Progressing", "2", "Applying", "1", "1 object"]
    )
    await expect(clusters.locator(row(page, b))).to_contain_text("Paused")
    await expect(page.get_by_role("listitem").filter(has_text="2 clusters")).to_contain_text("1 paused")
    await expect(page.get_by_role("main")).to_contain_text(f"It is paused on {b}. The pause is not confirmed")
    await expect(kept).to_contain_text("PersistentVolumeClaim shop/files")
    await expect(kept).to_contain_text(command)

    described = await app.muster("describe", "release", app.name)
    assert re.search(rf"{a} +Progressing +\S+ +2 +Applying +1 +1 ", described), described
    assert re.search(rf"{a} +PersistentVolumeClaim shop/db +Data", described)
    assert command in described
    listed = await app.muster("get", "kept", "--cluster", a)
    assert [line.split() for line in listed.splitlines()[:3]] == [
        ["CLUSTER", "RELEASE", "OBJECT", "REASON", "WORK"],
        *(
            [a, f"{app.namespace}/{app.name}", "PersistentVolumeClaim", f"shop/{name}", "Data", app.name]
            for name in ("db", "files")
        ),
    ]
    assert command in listed
    assert command in await app.muster("describe", "kept", app.name)


@pytest.mark.slow
async def test_a_commit_is_named_as_text_and_a_promotion_is_approved(page, rig, new_app, repo):  # noqa: F811
    (a,) = await rig.join(1)
    await rig.fleet.stop()
    rig.fleet.start("placement", "releases", "sources")
    commit = repo.commit({"a.yaml": config_map("app", "default", version="1")}, "<b>Open</b> the shop")
    own = f"--release-namespace={rig.app.namespace}"
    await rig.app.muster("source", "add", "apps", repo.url, own)
    await rig.app.run("apply", "--source=apps", "--no-wait")
    await rig.has({a: "1"})
    await rig.report(a)
    prod = new_app(namespace=rig.app.namespace)
    await prod.run("apply", "--follows", rig.app.name, "--approval", "-n", "prod", "--no-wait")

    await page.visit(f"releases/{prod.namespace}/{prod.name}")
    await review(page, "Review…", "Approve", "+ ConfigMap prod/app")
    history = page.get_by_role("region", name="History")
    await expect(history).to_contain_text(f'main@{commit[:7]} "<b>Open</b> the shop" by Test Author')
    await page.get_by_role("region", name="Origin").get_by_role("link", name=rig.app.name).click()
    await page.get_by_role("link", name="apps", exact=True).click()
    await expect(page.get_by_role("region", name="Commits")).to_contain_text(
        re.compile(f"{commit[:7]}.*{prod.name}")
    )
    await rig.app.muster("source", "remove", "apps", own)
