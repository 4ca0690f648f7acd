"""A StatefulSet's file on a real node, through the mistakes that people make with releases."""

import json

import pytest

from tests.support.hosts.images import BUSYBOX
from tests.support.hosts.lab import wait_for
from tests.support.hosts.site import running_site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def database(command):
    """If the claim were ever deleted, its volume would be Released, and no later pod could start."""
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    container = {
        "name": "db",
        "image": BUSYBOX,
        "command": ["sh", "-c", command],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "readinessProbe": {"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1},
    }
    pod = {
        "containers": [container],
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
    }
    claim = {"metadata": {"name": "data"}, "spec": storage | {"resources": {"requests": {"storage": "1Mi"}}}}
    spec = {
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod},
        "volumeClaimTemplates": [claim],
    }
    volume = storage | {
        "capacity": {"storage": "1Mi"},
        "hostPath": {"path": "/var/db", "type": "DirectoryOrCreate"},
    }
    objects = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "db"}, "spec": volume},
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec},
    ]
    return "\n".join(map(json.dumps, objects))


def test_a_file_survives_a_failed_upgrade_a_rollback_and_a_label_typo(installed, tmp_path):
    with running_site(installed, tmp_path) as site:
        (node,) = site.nodes("one")
        create = ["cluster", "create", "edge", "--control-plane=one", "--label=tier=db"]
        site.muster(*create, *site.spec_option("edge"), *site.bundle())

        def apply(command, *arguments, status=0):
            return site.muster(
                "apply", "db", "-f", "-", "--wait-healthy", *arguments, stdin=database(command), status=status
            )

        def in_pod(command):
            return node.kubectl(
                "exec", "-n", "shop", "db-0", "--", "sh", "-c", command, check=False
            ).stdout.strip()

        def uid(*what):
            return node.kubectl(
                "get", "-n", "shop", *what, "--ignore-not-found", "-ojsonpath={.metadata.uid}"
            ).stdout

        apply("echo 1 > /up; exec sleep 1d", "-n", "shop", "-l", "tier=db", "--max-removal", "100%")
        in_pod("echo precious > /data/file")
        claim = uid("pvc", "data-db-0")

        def is_intact(version):
            return (
                in_pod("cat /up /data/file").split() == [version, "precious"]
                and uid("pvc", "data-db-0") == claim
            )

        assert is_intact("1")
        assert "Rolled back to revision 1" in apply("exec sleep 1d", "--deadline", "40s", status=1)
        assert is_intact("1")

        apply("echo 3 > /up; exec sleep 1d", "--deadline", "10m")
        assert is_intact("3")
        site.muster("rollback", "db", "--wait-healthy")
        assert is_intact("1")

        assert "db" in site.muster("label", "edge", "tier=bd")
        wait_for(
            lambda: not uid("statefulset", "db") and not site.get("works")["items"], "the release to leave"
        )
        kept = {entry["object"] for entry in site.get("release", "db")["status"]["kept"]}
        assert kept == {"Namespace shop", "PersistentVolume db", "PersistentVolumeClaim shop/data-db-0"}
        site.muster("label", "edge", "tier=db")
        wait_for(lambda: is_intact("1"), "the pod to return with its file")
        wait_for(lambda: not site.get("release", "db")["status"].get("kept"), "the data to be adopted again")

        site.muster("delete", "db", "--delete-data", "--timeout", "5m")
        assert not uid("namespace", "shop") + uid("pv", "db")
