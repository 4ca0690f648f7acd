"""The image, both operators and the commands, on a kubeadm cluster that is its own hub."""

import json
import subprocess
import sys

import pytest

from deploy import image, rootfs
from muster.api.operator import ARGUMENTS
from muster.install.pods import LOCAL_IMAGE
from muster.local.children import Child
from muster.local.ports import free_port
from muster.sources import tools
from tests.operator.support import CHARTS
from tests.support.hosts.cluster import outside_kubeconfig, start_cluster
from tests.support.hosts.images import BUSYBOX
from tests.support.hosts.lab import Lab, wait_for
from tests.support.nats import require_nats
from tests.support.objects import work

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

NEXT_IMAGE = "localhost/muster:next"
HUB_NAMESPACE, AGENT_NAMESPACE = "open-cluster-management-hub", "open-cluster-management-agent"
# What Kubernetes itself makes, among it an APIService for each version that a CRD serves.
NOISE = ("events", "apiservices", "certificatesigningrequests/csr-", "leases/apiserver-")

NATS_CONFIG = """
listen: 127.0.0.1:%d
include muster.conf
resolver: {type: full, dir: accounts}
authorization: {timeout: 20}
tls: {cert_file: tls.crt, key_file: tls.key, timeout: 20}
"""


class Rig:
    def __init__(self, host):
        self.host, self.config = host, outside_kubeconfig(host)

    def run(self, *command, status=0):
        done = subprocess.run(
            [*map(str, command), f"--kubeconfig={self.config}"], capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr + self.troubles()
        return done.stdout if status == 0 else done.stderr

    def muster(self, *arguments, status=0):
        return self.run(sys.executable, "-m", "muster", *arguments, status=status)

    def token(self, *arguments):
        return self.muster("token", f"--server=https://{self.host.address}:6443", *arguments).strip()

    def get(self, *arguments):
        return json.loads(self.host.kubectl("get", *arguments, "-o", "json").stdout)

    def conditions(self, kind, name):
        return {each["type"]: each["status"] for each in self.get(kind, name)["status"]["conditions"]}

    def troubles(self):
        pods = self.get("pods", "-A", "-l", "app.kubernetes.io/name=muster")["items"]
        places = [(each["metadata"]["name"], "-n", each["metadata"]["namespace"]) for each in pods]
        return "".join(self.host.kubectl("logs", "--tail=30", *each, check=False).stdout for each in places)

    def inventory(self):
        kinds = self.host.kubectl("api-resources", "--verbs=list,delete", "-o", "name").stdout.split()
        items = self.get(",".join(kinds), "-A")["items"]
        names = {
            f"{x['kind'].lower()}s/{x['metadata']['name']} {x['metadata'].get('namespace', '')}"
            for x in items
        }
        return {name for name in names if not name.startswith((*NOISE, "customresourcedefinitions"))}

    def run_a_pod(self, cluster):
        container = {"name": "sleeper", "image": BUSYBOX, "command": ["sleep", "3600"]}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "sleeper", "namespace": "default"},
            "spec": spec,
        }
        self.host.kubectl("apply", "-f", "-", stdin=json.dumps(work("sleeper", cluster, [pod])))
        self.host.kubectl("wait", "--for=create", "--for=condition=Ready", "pod/sleeper", "--timeout=3m")
        return self.get("pod", "sleeper")["metadata"]["uid"]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    image.build(folder / "muster.tar")
    with Lab(folder) as lab:
        host = start_cluster(lab)
        host.import_image(folder / "muster.tar")
        host.run("ctr", "-n", "k8s.io", "images", "tag", LOCAL_IMAGE, NEXT_IMAGE)
        host.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=3m")
        yield Rig(host)


def test_a_hub_and_an_agent_are_installed_work_upgrade_and_leave_only_the_crds(rig, tmp_path):
    before = rig.inventory()
    assert "The hub is running" in rig.muster("init", "--image", LOCAL_IMAGE)
    assert "has asked to join" in rig.muster("join", "edge1", "--image", LOCAL_IMAGE, "--token", rig.token())
    assert "Available" in rig.muster("accept", "edge1")
    sleeper = rig.run_a_pod("edge1")

    def healthy(kind, name):
        found = rig.conditions(kind, name)
        return all(
            (status == "False") == type.endswith(("Degraded", "Progressing"))
            for type, status in found.items()
        )

    wait_for(
        lambda: healthy("clustermanager", "cluster-manager") and healthy("klusterlet", "klusterlet"), "health"
    )
    assert rig.get("clustermanagementaddons.v1beta1.addon.open-cluster-management.io")["items"] == []
    for namespace in ("open-cluster-management", HUB_NAMESPACE, AGENT_NAMESPACE):
        label = (
            "label",
            "--dry-run=server",
            "namespace",
            namespace,
            "pod-security.kubernetes.io/enforce=restricted",
        )
        assert "violate" not in rig.host.kubectl(*label).stderr
    assert "forbidden" not in rig.troubles()

    # The same cluster once more, with a hosted agent.
    (tmp_path / "managed").write_bytes(rig.host.path("/etc/kubernetes/admin.conf").read_bytes())
    rig.muster(
        "join",
        "guest",
        "--image",
        LOCAL_IMAGE,
        "--token",
        rig.token(),
        "--managed-kubeconfig",
        tmp_path / "managed",
    )
    assert "Available" in rig.muster("accept", "guest")
    rig.muster("uninstall", "agent", "--name", "klusterlet-guest")
    rig.muster("unjoin", "guest", "--force")

    # An image that cannot run replaces nothing.
    refusal = rig.muster("upgrade", "hub", "--image", "localhost/muster:absent", "--timeout=15s", status=1)
    assert f"--image {LOCAL_IMAGE}" in refusal
    assert rig.conditions("clustermanager", "cluster-manager")["HubRegistrationDegraded"] == "False"
    for side, namespace in ("hub", HUB_NAMESPACE), ("agent", AGENT_NAMESPACE):
        rig.muster("upgrade", side, "--image", NEXT_IMAGE)
        pods = [
            x for x in rig.get("pods", "-n", namespace)["items"] if "deletionTimestamp" not in x["metadata"]
        ]
        assert [each["spec"]["containers"][0]["image"] for each in pods] == [NEXT_IMAGE]
    assert rig.get("pod", "sleeper")["metadata"]["uid"] == sleeper

    assert "still has clusters: edge1" in rig.muster("uninstall", "hub", status=1)
    assert "still has works: sleeper" in rig.muster("uninstall", "agent", status=1)
    rig.muster("unjoin", "edge1")
    rig.muster("uninstall", "agent")
    if rig.get("managedclusters")["items"]:  # The agent had the time to ask again.
        rig.muster("unjoin", "edge1")
    rig.muster("uninstall", "hub")
    wait_for(
        lambda: not any(x["status"]["phase"] != "Active" for x in rig.get("namespaces")["items"]),
        "namespaces",
    )
    left = sorted(rig.inventory() - before)
    assert not left, "\n".join(left)


def test_every_module_loads_in_the_image_which_is_not_root_and_has_no_shell(rig):
    code = """
import importlib, os, pkgutil, muster
for each in pkgutil.walk_packages(muster.__path__, "muster."):
    each.name.endswith("__main__") or importlib.import_module(each.name)
print(os.getuid(), os.path.exists("/bin/sh"))
"""
    command = [
        "--restart=Never",
        f"--image={LOCAL_IMAGE}",
        "--command",
        "--",
        f"python{rootfs.PYTHON}",
        "-c",
        code,
    ]
    rig.host.kubectl("run", "imports", *command)
    wait_for(
        lambda: rig.get("pod", "imports")["status"]["phase"] in ("Succeeded", "Failed"), "the pod to end"
    )
    assert rig.host.kubectl("logs", "imports").stdout == "65532 False\n"


def test_the_charts_install_and_uninstall_both_sides(rig, tmp_path, request):
    helm, where = tools.helm(), ["--namespace=operators", f"--set=image={LOCAL_IMAGE}"]
    rig.run(helm, "install", "hub", CHARTS / "muster-hub", "--create-namespace", *where)
    rig.host.kubectl(
        "wait", "--for=condition=Progressing=False", "clustermanager/cluster-manager", "--timeout=5m"
    )
    (tmp_path / "bootstrap").write_text(rig.token("-o", "kubeconfig"))
    values = ["--set=clusterName=edge2", f"--set-file=bootstrapKubeconfig={tmp_path / 'bootstrap'}"]
    rig.run(helm, "install", "agent", CHARTS / "muster-agent", *where, *values)
    rig.host.kubectl("wait", "--for=create", "managedcluster/edge2", "--timeout=5m")
    rig.muster("accept", "edge2")
    rig.run_a_pod("edge2")
    assert "use `helm upgrade`" in rig.muster("upgrade", "hub", "--image", NEXT_IMAGE, status=1)

    # The hub's pod reaches a NATS server outside the cluster, by another address than the node does.
    port, inside = free_port(), rig.host.lab.hub.address
    rig.muster(
        "node", "nats-setup", f"--server=127.0.0.1:{port}", f"--host={inside}", "-o", tmp_path / "nats"
    )
    (tmp_path / "nats/nats.conf").write_text(NATS_CONFIG % port)
    nats = Child("nats", [require_nats(), "-c", "nats.conf"], tmp_path / "nats/log")
    nats.start()
    request.addfinalizer(nats.kill)
    rig.host.lab.offer(port)
    arguments = {"clusterManager": {"annotations": {ARGUMENTS: f"--nats tls://{inside}:{port}"}}}
    (tmp_path / "values").write_text(json.dumps(arguments))
    rig.run(helm, "upgrade", "hub", CHARTS / "muster-hub", *where, f"--values={tmp_path / 'values'}")
    wait_for(
        lambda: "--nats" in str(rig.get("deployments", "-n", HUB_NAMESPACE)["items"][0]["spec"]), "the option"
    )
    rig.host.kubectl(
        "rollout", "status", "-n", HUB_NAMESPACE, "deployment/cluster-manager-hub", "--timeout=5m"
    )
    files = [f"--{flag}={tmp_path / flag}" for flag in ("config", "state-dir", "hosts-file")]
    enrol = [sys.executable, "-m", "muster", "node", "join", rig.muster("node", "token").strip(), "--name=n1"]
    subprocess.run([*enrol, *files, "--no-service"], check=True)
    assert rig.get("fleetnode", "n1")
    assert "forbidden" not in rig.troubles()

    rig.run(helm, "uninstall", "hub", where[0], status=1)
    assert "deletionTimestamp" not in rig.get("clustermanager", "cluster-manager")["metadata"]
    rig.muster("unjoin", "edge2")
    rig.run(helm, "uninstall", "agent", where[0])
    if rig.get("managedclusters")["items"]:
        rig.muster("unjoin", "edge2")
    rig.run(helm, "uninstall", "hub", where[0])
    assert rig.get("clustermanagers,klusterlets")["items"] == []
    wait_for(
        lambda: not rig.get("pods", "-A", "-l", "app.kubernetes.io/name=muster")["items"], "the pods to go"
    )
