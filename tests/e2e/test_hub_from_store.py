"""A hub whose machine is lost comes back from S3, and its cluster reconnects."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from muster.api.cluster import AGENT_NAMESPACE
from muster.install.cluster_setup import install_cluster
from tests.e2e.conftest import Fleet
from tests.support.hosts.lab import wait_for
from tests.support.s3 import running_s3


def settings(value):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "settings"},
        "data": {"value": value},
    }


@pytest.mark.slow
async def test_a_hub_comes_back_from_a_scheduled_backup_with_only_the_key(kubectl_path, new_plane, tmp_path):
    old, new = (
        Fleet(Path(sys.executable).with_name("muster"), kubectl_path, tmp_path / name)
        for name in ("old", "new")
    )
    plane, agent = await new_plane(lambda client: install_cluster(client, AGENT_NAMESPACE)), None
    with running_s3(tmp_path / "s3") as s3:
        old.environment |= s3.environment
        bucket = ["s3://backups", "--endpoint", s3.endpoint, "--key", tmp_path / "key"]
        try:
            old.run("up", "--detach", "--clusters=0")
            shutil.copy(old.folder / "bootstrap.kubeconfig", tmp_path)
            bootstrap = f"--bootstrap-kubeconfig={tmp_path / 'bootstrap.kubeconfig'}"
            agent = old.start(
                "agent",
                "--cluster-name=east",
                f"--kubeconfig={plane.kubeconfig}",
                bootstrap,
                "--log-level=warning",
            )
            wait_for(lambda: "east" in old.run("get", "clusters").stdout, "its request to join")
            old.run("accept", "east")
            old.apply("shop", [settings("before")])

            def live():
                return json.loads(
                    old.kubectl(
                        "hub", f"--kubeconfig={plane.kubeconfig}", "get", "configmap", "settings", "-ojson"
                    )
                )

            uid = live()["metadata"]["uid"]
            old.run("store", "add", "offsite", *bucket)
            wait_for(lambda: "Succeeded" in old.run("store", "list").stdout, "the first backup")
            assert "read it back" in old.run("backup", "by-hand", "--store=offsite").stdout
            old.run("down", "--purge")

            scheduled, _ = (
                line.split()[0] for line in old.run("store", "backups", *bucket).stdout.splitlines()[1:]
            )
            old.run("store", "download", bucket[0], scheduled, *bucket[1:], "-o", new.folder)
            new.run("up", "--detach")
            assert "reconnect by themselves" in new.run("restore", new.folder / "hub.backup").stdout
            wait_for(lambda: "ealthy" in new.run("get", "releases").stdout, "the release")
            new.apply("shop", [settings("after")])
            assert (live()["data"], live()["metadata"]["uid"]) == ({"value": "after"}, uid)
        finally:
            if agent:
                agent.kill()
                agent.communicate()
            for fleet in (old, new):
                if (fleet.folder / "supervisor.lock").exists():
                    fleet.run("down", "--purge")
