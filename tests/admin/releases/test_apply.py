"""What `apply` keeps, stores and leaves behind, on a real hub. The test plays the agents."""

import asyncio
import json

import pytest

from muster.admin.releases import record
from muster.api.builtin import SECRETS
from muster.api.release import RELEASE_LABEL, RELEASES
from muster.releases import store
from tests.hub.releases.shipping import refusal
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import eventually

TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: app, namespace: {{ .Release.Namespace }}}
data: {version: "{{ .Values.a }} {{ .Values.b }} {{ .Chart.Version }}"}
"""


def bare(version, name="app"):
    return CONFIG_MAPS.body(name, data={"version": version})


def secrets(app):
    return app.hub.list(SECRETS, app.namespace, labels=f"{RELEASE_LABEL}={app.name}")


async def content(app):
    digest = (await app.get()).spec.content.digest
    return (await store.load(app.hub, app.name, app.namespace, digest)).open()


async def forget_inputs(app):
    """Leaves the release as format 1 stored it."""
    for secret in await secrets(app):
        if "inputs" in secret.data:
            await app.hub.delete(SECRETS, secret)


@pytest.fixture
def apply_chart(rig, tmp_path, programs):
    (chart := tmp_path / "chart" / "templates").mkdir(parents=True)
    (chart / "app.yaml").write_text(TEMPLATE)
    (chart.parent / "values.yaml").write_text("{a: none, b: none}")

    def apply(version, *arguments):
        (chart.parent / "Chart.yaml").write_text(f"{{apiVersion: v2, name: app, version: {version}.0.0}}")
        return rig.app.run("apply", "--chart", chart.parent, "--no-wait", *arguments)

    return apply


async def test_targets_namespace_and_patches_are_kept_until_they_are_changed_by_name(rig):
    (a, b), (c,), app = await rig.join(2, env="dev"), await rig.join(1), rig.app
    patch = app.file(
        [{"target": {"kind": "ConfigMap", "name": "app"}, "merge": {"data": {"patched": "yes"}}}]
    )
    await app.apply(
        [bare("1")], "-l", "env=dev", "-n", "shop", "--create-namespace", "--patch", patch, "--no-wait"
    )
    await app.says("Progressing", "0 of 2")

    async def is_on_both():
        return (await app.works()).keys() == {a, b}

    await eventually(is_on_both)
    await app.run("delete", "--clusters", b)

    kept = f"Keeping -l env=dev, the exclusion of {b}, -n shop, --create-namespace, 1 patch.\n"
    assert kept in await app.apply([bare("2")], "--no-wait")
    assert [cluster.name for cluster in (await app.says("Progressing", "Revision 2")).clusters] == [a]
    stored = await content(app)
    assert (stored.made_namespace, stored.manifests[1]["metadata"]["namespace"]) == ("shop", "shop")
    assert stored.patches[0].merge == {"data": {"patched": "yes"}}

    cause = await refusal(app.apply([bare("3", "renamed")], "--no-wait"))
    assert "the kept patch 1, for ConfigMap app, matches no object" in cause
    assert "Keeping" not in await app.apply(
        [bare("3")], "--no-patches", "--all-clusters", "-n", "b", "--no-wait"
    )
    assert [cluster.name for cluster in (await app.says("Progressing", "Revision 3")).clusters] == [a, b, c]
    assert ((await content(app)).patches, (await content(app)).made_namespace) == ([], "")


@pytest.mark.slow
async def test_values_are_kept_replaced_forgotten_and_rolled_back(rig, apply_chart, tmp_path):
    (a,) = await rig.join_with_version(1)

    async def ships(version, *, healthy=True):
        await rig.has({a: version})
        await (rig.report(a) if healthy else rig.fail(a))
        await rig.app.says("Healthy" if healthy else "RollingBack")

    (values := tmp_path / "values.yaml").write_text("a: swordfish")
    await apply_chart(1, "--values", values, "--set", "b=1", "-n", "shop")
    await ships("swordfish 1 1.0.0")
    values.unlink()
    assert "Keeping -n shop, the chart's values." in await apply_chart(2)
    await ships("swordfish 1 2.0.0")
    assert b"swordfish" not in await rig.hub.request("GET", RELEASES.path(rig.app.name, rig.app.namespace))

    await apply_chart(2, "--set", "b=2")
    await ships("none 2 2.0.0")
    await rig.app.run("rollback", "--no-wait")
    await ships("swordfish 1 2.0.0")
    await apply_chart(2, "--set", "b=bad")
    await ships("none bad 2.0.0", healthy=False)
    await apply_chart(3)
    await ships("swordfish 1 3.0.0")
    await apply_chart(3, "--reset-values")
    await ships("none none 3.0.0")


async def test_a_revision_without_recorded_inputs_loses_neither_namespace_nor_values(rig, apply_chart):
    (a,) = await rig.join_with_version(1)
    await apply_chart(1, "--set", "a=1", "-n", "shop")
    await rig.has({a: "1 none 1.0.0"})
    await forget_inputs(rig.app)
    assert "no record of its chart values" in await refusal(apply_chart(1))
    digest = (await rig.app.get()).spec.content.digest
    assert "Keeping -n shop." in await apply_chart(1, "--set", "a=1")
    assert (await rig.app.get()).spec.content.digest == digest
    assert "the chart's values" in await apply_chart(2)

    await rig.app.apply([bare("1"), config_map("other", "system")], "--no-wait")
    await forget_inputs(rig.app)
    assert "name it once with -n" in await refusal(
        rig.app.apply([bare("2"), bare("2", "other")], "--no-wait")
    )
    assert "Keeping -n shop." in await rig.app.apply([bare("2"), config_map("other", "system")], "--no-wait")


async def test_a_release_in_yaml_has_its_settings_in_its_spec(rig):
    a, _ = await rig.join(2)
    spec = {"manifests": [bare("1")], "defaultNamespace": "shop", "targets": {"clusters": [a]}}
    spec["patches"] = [{"target": {"kind": "ConfigMap"}, "merge": {"data": {"patched": "yes"}}}]
    await rig.hub.create(RELEASES, RELEASES.body(rig.app.name, rig.app.namespace, spec=spec))
    assert f"Keeping --clusters {a}, -n shop, 1 patch." in await rig.app.apply([bare("2")], "--no-wait")
    await rig.has({a: "2"})
    manifest = json.loads(bytes((await rig.app.works())[a][0].spec.workload.manifests[0]))
    assert (manifest["metadata"]["namespace"], manifest["data"]["patched"]) == ("shop", "yes")


async def test_health_rules_are_checked_first_and_remembered(rig):
    await rig.join(1)
    assert "not valid CEL" in await refusal(rig.apply("1", "--health-rule", "ConfigMap=a =="))
    assert not await secrets(rig.app)
    await rig.apply("1", "--health-rule", "ConfigMap=object.data.version == '1'")
    await rig.apply("2", "--failure-rule", "ConfigMap=false")
    (rule,) = (await rig.app.get()).spec.health_rules
    assert (rule.kind, rule.healthy_when, rule.failed_when) == (
        "ConfigMap",
        "object.data.version == '1'",
        "false",
    )
    await rig.apply("2", "--no-health-rules")
    assert (await rig.app.get()).spec.health_rules == []


async def test_an_interrupted_apply_leaves_no_secret(rig, monkeypatch):
    await rig.join(1)
    save_inputs, stored = record.save_inputs, []

    async def then_interrupt(*arguments):
        await save_inputs(*arguments)
        stored.extend(await secrets(rig.app))
        applying.cancel()

    monkeypatch.setattr(record, "save_inputs", then_interrupt)
    applying = asyncio.ensure_future(rig.apply("1"))
    await asyncio.wait([applying])
    assert (applying.cancelled(), len(stored)) == (True, 2)
    assert not await secrets(rig.app)
    assert not await rig.hub.find(RELEASES, rig.app.name, rig.app.namespace)


async def test_an_apply_that_is_overtaken_restores_no_old_targets_and_leaves_no_secret(rig, monkeypatch):
    a, b = await rig.join(2)
    await rig.apply("1", where=["--clusters", a])
    before, save_inputs = {secret.name for secret in await secrets(rig.app)}, record.save_inputs

    async def then_retarget(hub, *arguments):
        await save_inputs(hub, *arguments)
        await hub.patch(RELEASES, rig.app.name, rig.app.namespace, {"spec": {"targets": {"clusters": [b]}}})

    monkeypatch.setattr(record, "save_inputs", then_retarget)
    assert "so nothing was done" in await refusal(rig.apply("2", where=[]))
    assert (await rig.app.get()).spec.targets.clusters == [b]
    assert {secret.name for secret in await secrets(rig.app)} == before
