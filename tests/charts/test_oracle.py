"""helm is the oracle: each command gives the objects and the order of hooks that helm gives on a twin cluster."""

import os
from pathlib import Path

import pytest

from muster.api.cluster import AGENT_NAMESPACE, CLAIMS, NODELESS_CLAIM
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from muster.sources.tree import write_files
from tests.charts.twins import SHOP, Twins, run_pods
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, read
from tests.support.waiting import unique

PUBLIC = Path(folder) if (folder := os.environ.get("MUSTER_TEST_CHARTS")) else None


@pytest.fixture
async def twins(app, cluster, twin, twin_plane, background):
    namespace = unique("ns")
    for client in cluster, twin:
        background.start(run_pods(client, namespace))
    return Twins(app, cluster, twin, twin_plane.kubeconfig, namespace, SHOP)


def around(event):
    return [
        "ADDED ServiceAccount hooks",
        f"ADDED Pod {event}",
        f"DELETED Pod {event}",
        "DELETED ServiceAccount hooks",
    ]


def app_data(objects):
    return next(obj["data"] for name, obj in objects.items() if name.endswith("/app") and "data" in obj)


@pytest.mark.slow
async def test_install_upgrade_test_rollback_and_uninstall(twins):
    steps, objects, printed = await twins.apply("--set", "extra=true")
    assert steps == [
        "ADDED ServiceAccount hooks",
        "ADDED ConfigMap b-unweighted",
        "ADDED Pod pre-install",
        "ADDED ConfigMap z-second",
        "ADDED ConfigMap a-last",
        "DELETED Pod pre-install",
        "DELETED ServiceAccount hooks",
        "objects",
        *around("post-install"),
    ]
    data = app_data(objects)
    assert (data["release"], data["apis"].split()) == (
        "1 install=true upgrade=false",
        ["false", "true", "true", "true"],
    )
    assert {name.split()[0] for name in objects} == {
        "ConfigMap",
        "CustomResourceDefinition",
        "PodDisruptionBudget",
        "Secret",
    }
    assert "Version 1 is in ns-" in printed

    steps, objects, _ = await twins.apply("--set", "version=2", "--set-string", "site=007")
    assert steps[-5:] == ["objects", *around("post-upgrade")]
    assert app_data(objects)["release"] == "2 install=false upgrade=true"

    assert (await twins.test())[0] == ["ADDED Job check"]

    steps, objects, _ = await twins.roll_back(1)
    assert steps == [*around("pre-rollback"), "objects", *around("post-rollback")]
    assert app_data(objects) == data

    steps, objects, error = await twins.apply("--set", "version=4,fail=pre-upgrade", status=1)
    assert steps[-2:] == ["ADDED Pod pre-upgrade", "DELETED ServiceAccount hooks"]
    assert app_data(objects) == data
    assert "the pre-upgrade hook failed: Pod" in error
    assert "exited with 3" in error

    assert app_data((await twins.apply("--set", "version=5"))[1])["release"].startswith("5 ")

    steps, objects, _ = await twins.delete()
    assert steps == [*around("pre-delete"), "objects", *around("post-delete")]
    assert {name.split()[0] for name in objects} == {"ConfigMap", "CustomResourceDefinition", "Job"}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(PUBLIC is None, reason="set MUSTER_TEST_CHARTS to a folder of charts")
@pytest.mark.parametrize(
    "name", sorted(path.parent.name for path in PUBLIC.glob("*/Chart.yaml")) if PUBLIC else ["none"]
)
async def test_a_public_chart(name, hub, running_hub, new_plane, new_app, background, tmp_path):
    """NAME.install.yaml and NAME.upgrade.yaml beside the chart are its values."""
    ours, theirs = [
        await new_plane(lambda client: install_cluster(client, AGENT_NAMESPACE)) for _ in range(2)
    ]
    async with Client(ours.connection) as cluster, Client(theirs.connection) as twin:
        await cluster.create(CLAIMS, CLAIMS.body(NODELESS_CLAIM, spec={"value": "true"}))
        member = await Member(hub, cluster, background, tmp_path).join()
        tasks = [background.start(run_pods(client, "public")) for client in (cluster, twin)]
        twins = Twins(
            new_app(targets=["--clusters", member.name]),
            cluster,
            twin,
            theirs.kubeconfig,
            "public",
            PUBLIC / name,
        )
        install, upgrade = (["--values", PUBLIC / f"{name}.{step}.yaml"] for step in ("install", "upgrade"))
        results = [
            await twins.apply(*install),
            await twins.apply(*install, *upgrade),
            await twins.roll_back(1),
        ]
        assert results[0][1] != results[1][1]
        results.append(await twins.delete())
        print(
            f"\n{name}: {len(results[0][1])} objects, and these steps: {[len(steps) for steps, _, _ in results]}"
        )
        await member.stop()
        for task in tasks:
            await background.stop(task)


async def test_a_chart_sees_the_kinds_of_its_own_crds_at_its_install(app, cluster, namespace, tmp_path):
    """Without helm beside it, since helm does so only if the server has listed them in time."""
    group = f"{unique('g')}.example.com"
    (crd,) = (SHOP / "crds").iterdir()
    files = {
        "Chart.yaml": "{apiVersion: v2, name: own, version: 1.0.0}",
        "crds/own.yaml": crd.read_text().replace("charts.example.com", group),
        "templates/seen.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: seen}, data: {has:"
        f' "{{{{ .Capabilities.APIVersions.Has "{group}/v1/Basket" }}}}" }} }}',
    }
    write_files({path: text.encode() for path, text in files.items()}, tmp_path / "own")
    await app.run("apply", "--chart", tmp_path / "own", "-n", namespace, *app.targets)
    assert (await read(cluster, CONFIG_MAPS, "seen", namespace))["data"] == {"has": "true"}
