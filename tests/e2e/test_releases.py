"""Releases on three clusters, through the installed command."""

import asyncio
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from muster.sources import tools
from tests.support.objects import config_map, deployment
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
CLUSTERS = "cluster1", "cluster2", "cluster3"


@pytest.fixture(scope="module")
def three(fleet):
    fleet.run("up", "--detach", "--clusters", "3")
    return fleet


def live(fleet, cluster, *what):
    return json.loads(fleet.kubectl(cluster, "get", *what, "-o", "json"))


def test_the_tutorial_does_what_it_says(three, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = three.environment | {"PATH": f"{Path(three.command).parent}:{os.environ['PATH']}"}
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    assert len(blocks) > 5
    for block in blocks:
        done = subprocess.run(
            ["sh", "-ec", f"exec 2>&1\n{block}"],
            capture_output=True,
            text=True,
            env=environment,
            cwd=tmp_path,
        )
        assert done.returncode == 0, block + done.stdout
        for promised in re.findall(r"^#> (.*)", block, re.M):
            assert promised in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]


async def test_values_differ_a_bad_revision_stops_at_the_canary_and_a_killed_hub_resumes(three):
    def edition(version, **spec):
        web = deployment("web", "default", f"app:{version}", replicas="$(muster.label.size | int)", **spec)
        return [web, config_map("page", "default", text=f"{version} on $(muster.cluster)")]

    def pages():
        return [live(three, each, "configmap", "page") for each in CLUSTERS]

    def texts():
        return [each["data"]["text"] for each in pages()]

    for size, cluster in enumerate(CLUSTERS, 1):
        three.run("label", cluster, f"size={size}")
    three.apply("site", edition("v1"), "--wait-healthy")
    assert [live(three, each, "deployment", "web")["spec"]["replicas"] for each in CLUSTERS] == [1, 2, 3]
    assert texts() == [f"v1 on {each}" for each in CLUSTERS]
    before = [each["metadata"] for each in pages()]

    failed = three.apply("site", edition("v2", replica=7), "--canary", "1", "--waves", "1", status=1).stderr
    assert re.search("Revision 2 failed on cluster1: Deployment default/web: .*spec.replica", failed)
    assert texts() == [f"v1 on {each}" for each in CLUSTERS]
    untouched = [
        x["metadata"]["resourceVersion"] == y["resourceVersion"] for x, y in zip(pages(), before, strict=True)
    ]
    assert untouched == [False, True, True]

    # The canary's agent is held up, so that the hub dies with only the first wave sent.
    children = three.children()
    os.kill(children["cluster1-agent"], signal.SIGSTOP)
    try:
        three.apply("site", edition("v3"), "--no-wait")
        await eventually(lambda: "has not reported" in three.run("status", "site").stdout)
        os.kill(children["hub"], signal.SIGKILL)
        assert texts() == [f"v1 on {each}" for each in CLUSTERS]
    finally:
        os.kill(children["cluster1-agent"], signal.SIGCONT)
    assert "Revision 3 is healthy on 3 of 3" in three.run("status", "site", "--watch").stdout
    assert texts() == [f"v3 on {each}" for each in CLUSTERS]
    assert [each["metadata"]["uid"] for each in pages()] == [each["uid"] for each in before]
    three.run("delete", "site")


@pytest.mark.slow
async def test_a_new_chart_applies_shows_no_difference_and_leaves_nothing(three, tmp_path):
    def objects():
        kinds = "deployments,replicasets,pods,services,serviceaccounts"
        return three.kubectl("cluster1", "get", kinds, "-n", "charted", "-o", "name").split()

    helm = await asyncio.to_thread(tools.helm)
    three.environment["PATH"] = f"{helm.parent}:{os.environ['PATH']}"
    subprocess.run([helm, "create", tmp_path / "web"], check=True)
    source = ["--chart", tmp_path / "web", "--set", "replicaCount=2", "-n", "charted", "--create-namespace"]
    assert "The test hook Pod" in three.run("apply", "chart", *source).stderr
    assert "deployment.apps/chart-web" in objects()
    assert three.run("diff", "chart", *source, "--exit-code").stdout == ""
    three.run("delete", "chart")
    await eventually(lambda: objects() == ["serviceaccount/default"])
