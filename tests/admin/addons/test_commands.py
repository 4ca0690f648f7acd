"""The addon commands and the migration forecast, against a real hub and agent."""

import json

import pytest

from muster.admin.migrate.forecast import forecast
from tests.support.commands import muster
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import gone


@pytest.mark.slow
async def test_an_add_on_is_created_enabled_shown_and_disabled(
    addon, member, hub, hub_plane, cluster, namespace, tmp_path
):
    def run(*arguments, **options):
        return muster("addon", *arguments, "--kubeconfig", hub_plane.kubeconfig, **options)

    path = tmp_path / "app.json"
    path.write_text(json.dumps(config_map("app", namespace, value="{{VALUE}}")))
    await addon.config("default", VALUE="default")
    await addon.config("own", VALUE="own")
    default, own = f"{addon.namespace}/default", f"{addon.namespace}/own"

    created = await run("create", addon.name, "-f", path, "--version", "1", "--config", default)
    assert f"{addon.name}-1 (1 object)" in created
    assert f"{member.name}: applied" in await run(
        "enable", addon.name, "--clusters", member.name, "--config", own
    )
    assert (await cluster.get(CONFIG_MAPS, "app", namespace)).json()["data"] == {"value": "own"}

    await addon.wait_for_condition(member.name, "Progressing", "False Completed")
    listed = [line.split() for line in (await run("list")).splitlines()]
    assert [addon.name, "by", "hand", f"{addon.name}-1", "1", "1"] in listed
    status = [line.split() for line in (await run("status", addon.name)).splitlines()]
    assert [member.name, "True", "Completed", f"{addon.name}-1"] in status

    assert "--all is required" in await run("disable", addon.name, status=2)
    assert f"{member.name}: disabled" in await run("disable", addon.name, "--all")
    await gone(cluster, CONFIG_MAPS, "app", namespace)


@pytest.mark.slow
async def test_the_forecast_names_the_objects_that_an_add_on_would_change(
    addon, member, running_hub, hub, background, namespace
):
    async def changes():
        return [change for change in await forecast(hub) if addon.name in change]

    await addon.template(config_map("app", namespace, value="{{VALUE}}"))
    await addon.config(VALUE="1")
    await addon.define(config="config")
    await addon.enable(member.name)
    await addon.wait_for_condition(member.name, "Progressing", "False Completed")
    assert await changes() == []

    await background.stop(running_hub)
    await addon.config(VALUE="2")
    assert await changes() == [f"add-on {addon.name} would change ConfigMap app on {member.name}"]
