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
from tests.support import git
from tests.support.git import GitServer
from tests.support.objects import config_map, deployment
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
CLUSTERS = "cluster1", "cluster2", "cluster3"


@pytest.fixture(scope="module")
def fleet(fleet):
    """The usual fleet, with a third cluster."""
    fleet.run("up", "--detach", "--clusters", "3")
    return fleet


def read_object(fleet, cluster, *what):
    return json.loads(fleet.kubectl(cluster, "get", *what, "-o", "json"))


@pytest.mark.slow  # It waits for a real window.
def test_the_gitops_tutorial_does_what_it_says(fleet, tmp_path, tmp_path_factory):
    with GitServer(tmp_path_factory.mktemp("git")) as server:
        git.run("git", "init", "--bare", server.folder / "fleet.git")
        git.run("git", "-C", server.folder / "fleet.git", "config", "http.receivepack", "true")
        follow_tutorial("gitops.md", fleet, tmp_path, REPO=f"{server.url}/fleet.git", **git.ENVIRONMENT)


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(fleet, tmp_path):
    follow_tutorial("tutorial.md", fleet, tmp_path)


def follow_tutorial(page, fleet, tmp_path, **variables):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = (
        fleet.environment | variables | {"PATH": f"{Path(fleet.command).parent}:{os.environ['PATH']}"}
    )
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/start" / page).read_text(), re.S)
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
        for expected in re.findall(r"^#> (.*)", block, re.M):
            assert expected in done.stdout, block + done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]


@pytest.mark.slow
async def test_values_differ_a_bad_revision_stops_at_the_canary_and_a_killed_hub_resumes(fleet):
    def manifests(version, **spec):
        web = deployment("web", "default", f"app:{version}", replicas="$(muster.label.size | int)", **spec)
        return [web, config_map("page", "default", text=f"{version} on $(muster.cluster)")]

    def pages():
        return [read_object(fleet, cluster, "configmap", "page") for cluster in CLUSTERS]

    def texts():
        return [page["data"]["text"] for page in pages()]

    for size, cluster in enumerate(CLUSTERS, 1):
        fleet.run("label", cluster, f"size={size}")
    fleet.apply("site", manifests("v1"), "--wait-healthy")
    assert [read_object(fleet, cluster, "deployment", "web")["spec"]["replicas"] for cluster in CLUSTERS] == [
        1,
        2,
        3,
    ]
    assert texts() == [f"v1 on {cluster}" for cluster in CLUSTERS]
    before = [page["metadata"] for page in pages()]

    failed = fleet.apply("site", manifests("v2", replica=7), "--canary", "1", "--waves", "1", status=1).stderr
    assert re.search("Revision 2 failed on cluster1: Deployment default/web: .*spec.replica", failed)
    assert texts() == [f"v1 on {cluster}" for cluster in CLUSTERS]
    untouched = [
        page["metadata"]["resourceVersion"] == old["resourceVersion"]
        for page, old in zip(pages(), before, strict=True)
    ]
    assert untouched == [False, True, True]

    # The canary's agent is suspended, so that the hub dies with only the first wave sent.
    children = fleet.children()
    os.kill(children["cluster1-agent"], signal.SIGSTOP)
    try:
        fleet.apply("site", manifests("v3"), "--no-wait")
        await eventually(lambda: "has not reported" in fleet.run("status", "site").stdout)
        os.kill(children["hub"], signal.SIGKILL)
        assert texts() == [f"v1 on {cluster}" for cluster in CLUSTERS]
    finally:
        os.kill(children["cluster1-agent"], signal.SIGCONT)
    assert "Revision 3 is healthy on 3 of 3" in fleet.run("status", "site", "--watch").stdout
    assert texts() == [f"v3 on {cluster}" for cluster in CLUSTERS]
    assert [page["metadata"]["uid"] for page in pages()] == [old["uid"] for old in before]
    fleet.run("delete", "site")


@pytest.mark.slow
async def test_a_new_chart_applies_shows_no_difference_and_leaves_nothing(fleet, tmp_path):
    def objects():
        kinds = "deployments,replicasets,pods,services,serviceaccounts"
        return fleet.kubectl("cluster1", "get", kinds, "-n", "charted", "-o", "name").split()

    helm = await asyncio.to_thread(tools.installed, "helm")
    fleet.environment["PATH"] = f"{helm.parent}:{os.environ['PATH']}"
    subprocess.run([helm, "create", tmp_path / "web"], check=True)
    source = ["--chart", tmp_path / "web", "--set", "replicaCount=2", "-n", "charted", "--create-namespace"]
    assert "Get the application URL" in fleet.run("apply", "chart", *source).stdout
    assert "deployment.apps/chart-web" in objects()
    assert fleet.run("diff", "chart", *source[:2], "--exit-code").stdout == ""
    fleet.run("delete", "chart")
    await eventually(lambda: objects() == ["serviceaccount/default"])
