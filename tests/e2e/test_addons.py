"""The addon commands and the examples in the manuals, on a local fleet."""

from pathlib import Path

import pytest

from muster.api.addon import DEFAULT_NAMESPACE
from muster.api.builtin import NODES, SECRETS
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, SCORES
from tests.support.objects import CONFIG_MAPS, JOBS
from tests.support.waiting import eventually, gone

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples" / "addons"


def apply(fleet, *names):
    fleet.kubectl("hub", "apply", *(f"--filename={EXAMPLES / name}" for name in names))


async def greets(fleet, name, namespace, greeting):
    async with fleet.client(name) as cluster:

        async def check():
            return (await cluster.get(CONFIG_MAPS, "hello", namespace)).json()["data"] == {
                "greeting": greeting
            }

        await eventually(check)


async def test_by_hand_and_then_by_placement(fleet):
    assert "no add-ons" in fleet.run("addon", "list").stderr
    create = "addon", "create", "hello", "-f", EXAMPLES / "hello"
    assert "hello-0 (3 objects)" in fleet.run(*create, EXAMPLES / "goodbye.yaml", "--version", "0").stdout
    assert "exists with other contents" in fleet.run(*create, "--version", "0", status=1).stderr
    assert "cluster1: applied" in fleet.run("addon", "enable", "hello", "--clusters", "cluster1").stdout
    await greets(fleet, "cluster1", DEFAULT_NAMESPACE, " from cluster1")
    assert fleet.run("addon", "list").stdout.split()[5:] == ["hello", "by", "hand", "hello-0", "1", "0"]

    assert "enabled by hand" in fleet.run(*create, "--placement", "default/everywhere", status=1).stderr

    # No pod runs on a local cluster, so the hook never ends.
    assert (
        "--skip-hooks" in fleet.run("addon", "disable", "hello", "--all", "--timeout", "3s", status=1).stderr
    )
    async with fleet.client("cluster1") as cluster:
        await eventually(lambda: cluster.find(JOBS, "goodbye", DEFAULT_NAMESPACE))
        assert "cluster1: disabled" in fleet.run("addon", "disable", "hello", "--all", "--skip-hooks").stdout
        await gone(cluster, CONFIG_MAPS, "hello", DEFAULT_NAMESPACE)

    fleet.run(*create, "--version", "1")
    apply(fleet, "everywhere.yaml", "staged.yaml")
    for name in "cluster1", "cluster2":
        await greets(fleet, name, "hello", f"Good morning from {name}")
    await eventually(lambda: "2/2 completed with no errors" in fleet.run("addon", "status", "hello").stdout)
    assert "no Placement default/more yet" in fleet.run(*create, "--placement", "default/more").stderr
    assert "default/everywhere,default/more" in fleet.run("addon", "list").stdout
    assert "installed by placement" in fleet.run("addon", "disable", "hello", "--all", status=1).stderr


def test_mistakes_are_reported(fleet):
    unclosed = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key: '{{OPEN'}}"
    for arguments, status, cause in [
        (["create", "odd", "-f", "-"], 1, "<stdin>:1: '{{OPEN' has no closing }}"),
        (["create", "Odd", "-f", EXAMPLES / "hello"], 2, "not a valid add-on name"),
        (["create", "odd", "-f", EXAMPLES / "hello", "--config", "a/b"], 1, "no AddOnDeploymentConfig a/b"),
        (["create", "odd", "-f", EXAMPLES / "hello", "--placement", "b"], 2, "is not NAMESPACE/NAME"),
        (["enable", "odd"], 1, "there is no add-on 'odd'"),
        (["status", "odd"], 1, "there is no add-on 'odd'"),
        (["disable", "odd"], 2, "--all is required"),
        (["run", "resource-usage"], 2, "give --cluster-name and --hub-kubeconfig"),
    ]:
        assert cause in fleet.run("addon", *arguments, status=status, stdin=unclosed).stderr


async def test_a_placement_follows_the_scores_of_resource_usage(fleet, tmp_path):
    """The test stands in for the kubelet: it mounts the Secret and starts the command."""
    apply(fleet, "everywhere.yaml", "resource-usage.yaml", "most-free.yaml")
    fleet.run("addon", "enable", "resource-usage")
    processes = []

    async def add_node(cluster, name, cpu, memory):
        status = {
            "allocatable": {"cpu": cpu, "memory": memory},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        await cluster.create(NODES, NODES.body(name, status=status))

    async def start(name, cluster):
        secret = await eventually(
            lambda: cluster.find(SECRETS, "resource-usage-hub-kubeconfig", DEFAULT_NAMESPACE)
        )
        (tmp_path / name).mkdir()
        for file, content in secret.data.items():
            (tmp_path / name / file).write_bytes(content)
        flags = f"--hub-kubeconfig={tmp_path / name / 'kubeconfig'}", f"--kubeconfig={fleet.kubeconfig(name)}"
        processes.append(fleet.start("addon", "run", "resource-usage", f"--cluster-name={name}", *flags))

    async def selects(name):
        pages = await hub.list(DECISIONS, "default", labels=f"{PLACEMENT_LABEL}=most-free")
        return [decision.cluster_name for page in pages for decision in page.status.decisions] == [name]

    async def is_scored():
        scored = (await hub.get(SCORES, "resource-usage-score", "cluster2")).status
        assert [condition.message for condition in scored.conditions[:1]] == [
            "4.0 cores and 8.0 GiB are free"
        ]
        return True

    async with (
        fleet.client("hub") as hub,
        fleet.client("cluster1") as first,
        fleet.client("cluster2") as second,
    ):
        try:
            await add_node(second, "small", "4", "8Gi")
            await start("cluster1", first)
            await start("cluster2", second)
            await eventually(lambda: selects("cluster2"))
            await eventually(is_scored)  # The other cluster's low score alone can decide it.
            await add_node(first, "large", "32", "64Gi")
            await eventually(lambda: selects("cluster1"))
        finally:
            for process in processes:
                process.terminate()
                process.communicate()
