"""Configuration, its rollout, and the works of template add-ons. The test writes the works' statuses."""

import json

from muster.api.addon import ADDON_LABEL, ADDONS, GROUP, MANAGEMENT_ADDONS
from muster.api.addon_config import DEPLOYMENT_CONFIGS
from muster.api.conditions import condition, merged
from muster.api.placement import PLACEMENTS
from muster.api.work import WORKS
from muster.hub.addons.addon_work import CONFIG_HASHES
from muster.hub.addons.installations import RETRY_SECONDS, InstallationController
from muster.hub.addons.management import ManagementController
from muster.runtime.informer import Informer
from tests.hub.replicasets.fleet import DEGRADED, progressive
from tests.support.controllers import reconciles, wait_until_idle
from tests.support.objects import config_map, work
from tests.support.waiting import eventually, gone

OCM_HASH = "ea4e6089e8b2f584c1cd8b86e16a15df3186b30744f433ede7436091c93a4cc7"


async def test_the_highest_level_of_configuration_wins(fleet, addon, hub):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    await fleet.place([b, c], name="edge")
    await addon.template()
    await addon.config(VALUE="default")
    edge, own = await addon.config("edge", VALUE="edge"), await addon.config("own", VALUE='"own" {{x}}\n')
    await addon.define("all", {"name": "edge", "configs": [edge]}, config="config")
    await addon.enable(c, configs=[own])
    fleet.start()
    values = {a: "default", b: "edge", c: '"own" {{x}}\n'}
    works = await addon.wait_for_values("value", values)
    await addon.wait_for_progression(
        "Progressing", "selected clusters 3. configured addons 1/1 progressing..."
    )
    for name in b, c:
        await fleet.report(works[name])
    await addon.wait_for_progression("Progressing", "False Completed", index=1)

    # Without its Placement, a cluster keeps that one's settings, and the others still get changes.
    await hub.delete(PLACEMENTS, await hub.get(PLACEMENTS, "edge", fleet.namespace))
    await addon.wait_for_condition(
        b, "Configured", "False ConfigurationsNotConfigured: Placement edge does not exist"
    )
    await addon.config(VALUE="new")
    await addon.config("own", VALUE="mine")
    await addon.wait_for_values("value", {a: "new", b: "edge", c: "mine"})


async def install(fleet, addon, clusters):
    """Has the value 1 succeed everywhere, and returns the progression."""
    await fleet.place(clusters)
    await addon.template()
    await addon.config(VALUE="1")
    await addon.define("all", config="config")
    fleet.start()
    for delivered in (await addon.wait_for_values("value", dict.fromkeys(clusters, "1"))).values():
        await fleet.report(delivered)
    return await addon.wait_for_progression("Progressing", "False Completed")


async def test_a_config_follows_the_strategy_that_was_set_before_it_although_its_watch_is_ahead(
    fleet, addon, monkeypatch
):
    a, b = clusters = await fleet.join(2)
    await install(fleet, addon, clusters)
    await wait_until_idle(ManagementController)

    held, changed = [], Informer.changed

    def hold(informer, *event):
        if informer.resource == MANAGEMENT_ADDONS:
            held.append((informer, *event))
        else:
            changed(informer, *event)

    with monkeypatch.context() as patched:
        patched.setattr(Informer, "changed", hold)
        await addon.define(progressive(maxConcurrency=1), config="config")
        before = reconciles(ManagementController.name)
        await addon.config(VALUE="2")
        await eventually(lambda: reconciles(ManagementController.name) > before)
        await wait_until_idle(InstallationController)
        assert await addon.values("value") == {a: "1", b: "1"}
    for event in held:
        changed(*event)
    await addon.wait_for_condition(b, "Configured", "False ConfigurationsNotConfigured: Waiting for its turn")
    await addon.wait_for_values("value", {a: "2", b: "1"})


async def test_a_staged_rollout_halts_at_a_failure_and_resumes_when_it_recovers(fleet, addon, hub):
    a, b, c = clusters = await fleet.join(3)
    done = await install(fleet, addon, clusters)
    assert all(entry.last_known_good_config == entry.desired_config for entry in done.config_references)

    await addon.define(progressive(maxConcurrency=1), config="config")
    await addon.config(VALUE="2")  # Edited in place, so the old contents are gone.
    works = await addon.wait_for_values("value", {a: "2", b: "1", c: "1"})
    await addon.wait_for_condition(b, "Configured", "False ConfigurationsNotConfigured: Waiting for its turn")
    await fleet.report(works[a], DEGRADED)
    await addon.wait_for_condition(a, "Progressing", "False Failed")
    await addon.wait_for_progression("Stalled", "RolloutHalted: 1 failed")

    await fleet.stop()
    fleet.start()
    await hub.patch(MANAGEMENT_ADDONS, addon.name, "", {"status": {"installProgressions": []}}, "status")
    await addon.wait_for_progression(
        "Progressing", "configured addons 1/3 progressing..., 1 failed 0 timeout."
    )
    assert await addon.values("value") == {a: "2", b: "1", c: "1"}

    await fleet.report(works[a])
    works = await addon.wait_for_values("value", {a: "2", b: "2", c: "1"})
    await fleet.report(works[b], {"Applied": False})
    await addon.wait_for_condition(b, "Progressing", "False Failed")
    await fleet.report(works[b])
    await fleet.report((await addon.wait_for_values("value", dict.fromkeys(clusters, "2")))[c])
    await addon.wait_for_progression(
        "Progressing", "configured addons 3/3 completed with no errors, 0 failed 0 timeout."
    )


async def test_a_broken_template_or_missing_config_shows_and_affects_no_other(fleet, addon, new_addon, hub):
    (a,) = await fleet.join(1)
    broken, lacking = new_addon(), new_addon()
    await fleet.place([a])
    await broken.template(config_map("app", "default", value="{{OPEN"))
    await broken.define("all")
    for defined, config in (addon, "config"), (lacking, "absent"):
        await defined.template()
        await defined.define("all", config=config)
    await addon.config(VALUE="1")
    fleet.start()

    await broken.wait_for_condition(a, "ManifestApplied", "ConfigMap app: '{{OPEN' has no closing }}")
    await broken.wait_for_condition(a, "Progressing", "False Failed")
    await lacking.wait_for_condition(
        a, "Configured", f"AddOnDeploymentConfig {fleet.namespace}/absent does not exist"
    )
    await lacking.wait_for_progression("Stalled", "ConfigNotFound")
    assert await broken.works() == await lacking.works() == []
    unaffected = await addon.wait_for_values("value", {a: "1"})

    await hub.delete(DEPLOYMENT_CONFIGS, await hub.get(DEPLOYMENT_CONFIGS, "config", fleet.namespace))
    await addon.wait_for_condition(a, "Configured", "does not exist")
    assert await addon.works() == [unaffected[a]]

    await broken.template()
    await lacking.config("absent", VALUE="found")
    await fleet.report((await broken.wait_for_values("value", {a: ""}))[a])
    await broken.wait_for_condition(a, "Progressing", "False Completed")
    await lacking.wait_for_values("value", {a: "found"})


async def test_works_have_ocms_names_and_hashes_and_manual_edits_are_undone(fleet, addon, hub):
    (a,) = await fleet.join(1)
    spec = {"customizedVariables": [{"name": "test", "value": "test"}], "proxyConfig": {}}
    await hub.create(DEPLOYMENT_CONFIGS, DEPLOYMENT_CONFIGS.body("config", fleet.namespace, spec=spec))
    await addon.template()
    await addon.define(config="config")
    enabled = await addon.enable(a)
    fleet.start()
    made = (await addon.wait_for_values("version", {a: "1"}))[a]
    assert made.name == f"addon-{addon.name}-deploy-0"
    assert made.metadata.owner_references[0].uid == enabled.metadata.uid
    hashes = json.loads(made.metadata.annotations[CONFIG_HASHES])
    assert hashes[f"addondeploymentconfigs.{GROUP}/{fleet.namespace}/config"] == OCM_HASH

    edit = {"workload": {"manifests": [config_map("app", "default", version="edited")]}}
    await hub.patch(WORKS, made.name, a, {"spec": edit | {"deleteOption": {"propagationPolicy": "Orphan"}}})
    repaired = (await addon.wait_for_values("version", {a: "1"}))[a]
    assert repaired.spec.delete_option.propagation_policy == "Orphan"

    await addon.disable(a)
    await gone(hub, WORKS, made.name, a)


async def test_an_emptied_work_is_deleted_only_once_the_others_are_applied(fleet, addon, hub):
    (a,) = await fleet.join(1)
    large = [config_map(name, "default", version="1", fill="x" * 250_000) for name in ("one", "two")]
    await addon.template(*large)
    await addon.define()
    await addon.enable(a)
    fleet.start()
    second = f"addon-{addon.name}-deploy-1"
    await eventually(lambda: hub.find(WORKS, second, a))

    await addon.template(config_map("one", "default", version="2"), version="2")
    await addon.define(version="2")

    async def updated():
        first = await hub.get(WORKS, f"addon-{addon.name}-deploy-0", a)
        return first.metadata.generation == 2 and first

    first = await eventually(updated)
    assert await hub.find(WORKS, second, a)
    await fleet.report(first)
    await gone(hub, WORKS, second, a)


async def test_no_work_is_written_for_a_denied_cluster(fleet, addon):
    denied, accepted = await fleet.join(2)
    await fleet.accept(denied, False)
    await addon.template()
    await addon.define()
    fleet.start()
    for cluster in denied, accepted:
        await addon.enable(cluster)
        await addon.wait_for_condition(cluster, "Configured", "True")
    await addon.wait_for_values("version", {accepted: "1"})
    await fleet.accept(denied, True)
    await addon.wait_for_values("version", {accepted: "1", denied: "1"})


async def test_the_hashes_from_an_add_ons_own_manager_are_rolled_out(fleet, addon, hub):
    (a,) = await fleet.join(1)
    await fleet.place([a])
    await addon.config()
    await addon.define("all", version=None, config="config")
    fleet.start()
    unhashed = await addon.wait_for_condition(a, "Progressing", "WaitingForManifestApplied")
    assert unhashed.status.config_references[0].desired_config.spec_hash == ""

    desired = {"namespace": fleet.namespace, "name": "config", "specHash": "theirs"}
    default = {"group": GROUP, "resource": DEPLOYMENT_CONFIGS.plural, "desiredConfig": desired}
    await hub.patch(
        MANAGEMENT_ADDONS, addon.name, "", {"status": {"defaultconfigReferences": [default]}}, "status"
    )
    theirs = work("theirs", a, [config_map("app", "default")])
    hashes = json.dumps({f"addondeploymentconfigs.{GROUP}/{fleet.namespace}/config": "theirs"})
    theirs["metadata"] |= {"labels": {ADDON_LABEL: addon.name}, "annotations": {CONFIG_HASHES: hashes}}
    await fleet.report(await hub.create(WORKS, theirs))
    applied = merged([], condition("ManifestApplied", True, "AddonManifestApplied", ""))
    await hub.patch(ADDONS, addon.name, a, {"status": {"conditions": applied}}, "status")

    done = await addon.wait_for_condition(a, "Progressing", "False Completed")
    assert done.status.config_references[0].last_applied_config.spec_hash == "theirs"
    assert (done.status.health_check, done.status.supported_configs) == (None, [])
    await addon.wait_for_progression("Progressing", "False Completed")


async def test_a_foreign_work_of_the_same_name_is_reported_and_left_alone(fleet, addon, hub, clock):
    (a,) = await fleet.join(1)
    foreign = await hub.create(
        WORKS, work(f"addon-{addon.name}-deploy-0", a, [config_map("theirs", "default")])
    )
    await addon.template()
    await addon.define()
    await addon.enable(a)
    fleet.start()
    await addon.wait_for_condition(
        a, "ManifestApplied", f"False ManifestWorkApplyFailed: a work named {foreign.name}"
    )
    assert await hub.get(WORKS, foreign.name, a) == foreign

    await hub.delete(WORKS, foreign)
    await clock.advance_until(addon.works, RETRY_SECONDS)


async def test_a_work_whose_labels_were_removed_is_labelled_again(fleet, addon, hub):
    (a,) = await fleet.join(1)
    await addon.template()
    await addon.define()
    await addon.enable(a)
    fleet.start()
    before = (await addon.wait_for_values("version", {a: "1"}))[a].metadata
    await hub.patch(WORKS, before.name, a, {"metadata": {"labels": None}})
    after = (await addon.wait_for_values("version", {a: "1"}))[a].metadata
    assert (after.uid, after.generation) == (before.uid, 1)
