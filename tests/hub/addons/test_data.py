"""An add-on's data outlives it, unless `muster addon disable` is told to delete that."""

from muster.admin.doctor import run_checks
from muster.api.addon import ADDONS, DELETE_DATA_FINALIZER
from muster.api.kept import KEPT
from tests.hub.addons.test_lifecycle import install, wait_for_no_works
from tests.hub.releases.shipping import App
from tests.support.claims import claim, remaining_claims
from tests.support.objects import CONFIG_MAPS, config_map


def disabler(hub, hub_plane, folder, addon):
    app = App(hub, hub_plane.kubeconfig, folder)
    return lambda *flags: app.muster("addon", "disable", addon.name, "--all", *flags)


async def test_data_stays_and_is_listed_until_it_is_asked_for(
    addon, member, hub, hub_plane, cluster, namespace, tmp_path
):
    disable = disabler(hub, hub_plane, tmp_path, addon)
    await install(addon, member, claim("metrics", namespace), config_map("app", namespace))
    interrupted = {"metadata": {"finalizers": [DELETE_DATA_FINALIZER]}}
    await hub.patch(ADDONS, addon.name, member.name, interrupted)
    assert f"{member.name}: PersistentVolumeClaim {namespace}/metrics" in await disable()
    assert await cluster.find(CONFIG_MAPS, "app", namespace) is None
    assert await remaining_claims(cluster, namespace) == ["metrics"]
    assert "kept objects" in [finding.check for finding in (await run_checks(hub)).findings]

    assert "No data" in await disable("--delete-data")
    assert await remaining_claims(cluster, namespace) == []
    assert await hub.list(KEPT, member.name) == []


async def test_delete_data_deletes_it_with_the_addon(
    addon, member, hub, hub_plane, cluster, namespace, tmp_path
):
    await install(addon, member, claim("metrics", namespace))
    await disabler(hub, hub_plane, tmp_path, addon)("--delete-data", "--no-wait")
    await wait_for_no_works(addon)
    assert await remaining_claims(cluster, namespace) == []
