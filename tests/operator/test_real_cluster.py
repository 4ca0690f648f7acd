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
# Objects that Kubernetes itself creates, including an APIService for each version that a CRD serves.
SYSTEM_OBJECTS = ("events", "apiservices", "certificatesigningrequests/csr-", "leases/apiserver-")

NATS_CONFIG = """
listen: 127.0.0.1:%d
include muster.conf
resolver: {type: full, dir: accounts}
authorization: {timeout: 20}
tls: {cert_file: tls.crt, key_file: tls.key, timeout: 20}
"""


class KubeadmCluster:
    def __init__(self, host):
        self.host, self.config = host, outside_kubeconfig(host)

    def run(self, *command, status=0):
        done = subprocess.run(
            [*map(str, command), f"--kubeconfig={self.config}"], capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr + self.pod_logs()
        return done.stdout if status == 0 else done.stderr

    def muster(self, *arguments, status=0):
        return self.run(sys.executable, "-m", "muster", *arguments, status=status)

    def token(self, *arguments):
        """The address is the hub's only inside the lab, so it must not be tried from here."""
        return self.muster(
            "token", f"--server=https://{self.host.address}:6443", "--no-check", *arguments
        ).strip()

    def get(self, *arguments):
        return json.loads(self.host.kubectl("get", *arguments, "-o", "json").stdout)

    def conditions(self, kind, name):
        return {
            condition["type"]: condition["status"]
            for condition in self.get(kind, name)["status"]["conditions"]
        }

    def pod_logs(self):
        pods = self.get("pods", "-A", "-l", "app.kubernetes.io/name=muster")["items"]
        targets = [(pod["metadata"]["name"], "-n", pod["metadata"]["namespace"]) for pod in pods]
        return "".join(
            self.host.kubectl("logs", "--tail=30", *target, check=False).stdout for target in targets
        )

    def inventory(self):
        kinds = self.host.kubectl("api-resources", "--verbs=list,delete", "-o", "name").stdout.split()
        items = self.get(",".join(kinds), "-A")["items"]
        names = {
            f"{item['kind'].lower()}s/{item['metadata']['name']} {item['metadata'].get('namespace', '')}"
            for item in items
        }
        return {name for name in names if not name.startswith((*SYSTEM_OBJECTS, "customresourcedefinitions"))}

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
def kubeadm_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    image.build(folder / "muster.tar")
    with Lab(folder) as lab:
        host = start_cluster(lab)
        host.import_image(folder / "muster.tar")
        host.run("ctr", "-n", "k8s.io", "images", "tag", LOCAL_IMAGE, NEXT_IMAGE)
        host.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=3m")
        yield KubeadmCluster(host)


def test_a_hub_and_an_agent_are_installed_work_upgrade_and_leave_only_the_crds(kubeadm_cluster, tmp_path):
    before = kubeadm_cluster.inventory()
    assert "The hub is running" in kubeadm_cluster.muster("init", "--image", LOCAL_IMAGE)
    assert "has asked to join" in kubeadm_cluster.muster(
        "join", "edge1", "--image", LOCAL_IMAGE, "--token", kubeadm_cluster.token()
    )
    assert "Available" in kubeadm_cluster.muster("accept", "edge1")
    sleeper = kubeadm_cluster.run_a_pod("edge1")

    def healthy(kind, name):
        found = kubeadm_cluster.conditions(kind, name)
        return all(
            (status == "False") == type.endswith(("Degraded", "Progressing"))
            for type, status in found.items()
        )

    wait_for(
        lambda: healthy("clustermanager", "cluster-manager") and healthy("klusterlet", "klusterlet"), "health"
    )
    assert (
        kubeadm_cluster.get("clustermanagementaddons.v1beta1.addon.open-cluster-management.io")["items"] == []
    )
    for namespace in ("open-cluster-management", HUB_NAMESPACE, AGENT_NAMESPACE):
        label = (
            "label",
            "--dry-run=server",
            "namespace",
            namespace,
            "pod-security.kubernetes.io/enforce=restricted",
        )
        assert "violate" not in kubeadm_cluster.host.kubectl(*label).stderr
    assert "forbidden" not in kubeadm_cluster.pod_logs()

    # The same cluster once more, with a hosted agent.
    (tmp_path / "managed").write_bytes(kubeadm_cluster.host.path("/etc/kubernetes/admin.conf").read_bytes())
    kubeadm_cluster.muster(
        "join",
        "guest",
        "--image",
        LOCAL_IMAGE,
        "--token",
        kubeadm_cluster.token(),
        "--managed-kubeconfig",
        tmp_path / "managed",
    )
    assert "Available" in kubeadm_cluster.muster("accept", "guest")
    kubeadm_cluster.muster("uninstall", "agent", "--name", "klusterlet-guest")
    kubeadm_cluster.muster("unjoin", "guest", "--force", "--yes")

    # An image that cannot run replaces nothing.
    refusal = kubeadm_cluster.muster(
        "upgrade", "hub", "--image", "localhost/muster:absent", "--timeout=15s", status=1
    )
    assert f"--image {LOCAL_IMAGE}" in refusal
    assert (
        kubeadm_cluster.conditions("clustermanager", "cluster-manager")["HubRegistrationDegraded"] == "False"
    )
    for side, namespace in ("hub", HUB_NAMESPACE), ("agent", AGENT_NAMESPACE):
        kubeadm_cluster.muster("upgrade", side, "--image", NEXT_IMAGE)
        pods = [
            pod
            for pod in kubeadm_cluster.get("pods", "-n", namespace)["items"]
            if "deletionTimestamp" not in pod["metadata"]
        ]
        assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [NEXT_IMAGE]
    assert kubeadm_cluster.get("pod", "sleeper")["metadata"]["uid"] == sleeper

    assert "still has clusters: edge1" in kubeadm_cluster.muster("uninstall", "hub", status=1)
    assert "still has works: sleeper" in kubeadm_cluster.muster("uninstall", "agent", status=1)
    kubeadm_cluster.muster("unjoin", "edge1", "--yes")
    kubeadm_cluster.muster("uninstall", "agent")
    if kubeadm_cluster.get("managedclusters")["items"]:  # The agent had the time to ask again.
        kubeadm_cluster.muster("unjoin", "edge1", "--yes")
    kubeadm_cluster.muster("uninstall", "hub")
    wait_for(
        lambda: (
            not any(
                item["status"]["phase"] != "Active" for item in kubeadm_cluster.get("namespaces")["items"]
            )
        ),
        "namespaces",
    )
    left = sorted(kubeadm_cluster.inventory() - before)
    assert not left, "\n".join(left)


def test_every_module_loads_in_the_image_which_is_not_root_and_has_no_shell(kubeadm_cluster):
    code = """
import importlib, os, pkgutil, muster
for module in pkgutil.walk_packages(muster.__path__, "muster."):
    module.name.endswith("__main__") or importlib.import_module(module.name)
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
    kubeadm_cluster.host.kubectl("run", "imports", *command)
    wait_for(
        lambda: kubeadm_cluster.get("pod", "imports")["status"]["phase"] in ("Succeeded", "Failed"),
        "the pod to end",
    )
    assert kubeadm_cluster.host.kubectl("logs", "imports").stdout == "65532 False\n"


def test_the_charts_install_and_uninstall_both_sides(kubeadm_cluster, tmp_path, request):
    helm, where = tools.installed("helm"), ["--namespace=operators", f"--set=image={LOCAL_IMAGE}"]
    url = "https://cluster-manager-gateway.open-cluster-management-hub.svc"
    kubeadm_cluster.run(
        helm,
        "install",
        "hub",
        CHARTS / "muster-hub",
        "--create-namespace",
        f"--set=gateway.url={url}",
        *where,
    )
    kubeadm_cluster.host.kubectl(
        "wait", "--for=condition=Progressing=False", "clustermanager/cluster-manager", "--timeout=5m"
    )
    (tmp_path / "bootstrap").write_text(kubeadm_cluster.token("-o", "kubeconfig"))
    values = ["--set=clusterName=edge2", f"--set-file=bootstrapKubeconfig={tmp_path / 'bootstrap'}"]
    kubeadm_cluster.run(helm, "install", "agent", CHARTS / "muster-agent", *where, *values)
    kubeadm_cluster.host.kubectl("wait", "--for=create", "managedcluster/edge2", "--timeout=5m")
    kubeadm_cluster.muster("accept", "edge2")
    kubeadm_cluster.run_a_pod("edge2")
    kubeadm_cluster.host.kubectl(
        "wait", "--for=condition=TunnelConnected", "managedcluster/edge2", "--timeout=3m"
    )
    assert "use `helm upgrade`" in kubeadm_cluster.muster("upgrade", "hub", "--image", NEXT_IMAGE, status=1)

    # The hub's pod reaches a NATS server outside the cluster, by another address than the node does.
    port, inside = free_port(), kubeadm_cluster.host.lab.hub.address
    kubeadm_cluster.muster(
        "node", "nats-setup", f"--server=127.0.0.1:{port}", f"--host={inside}", "-o", tmp_path / "nats"
    )
    (tmp_path / "nats/nats.conf").write_text(NATS_CONFIG % port)
    nats = Child("nats", [require_nats(), "-c", "nats.conf"], tmp_path / "nats/log")
    nats.start()
    request.addfinalizer(nats.kill)
    kubeadm_cluster.host.lab.offer(port)
    arguments = {"clusterManager": {"annotations": {ARGUMENTS: f"--nats tls://{inside}:{port}"}}}
    (tmp_path / "values").write_text(json.dumps(arguments))
    kubeadm_cluster.run(
        helm, "upgrade", "hub", CHARTS / "muster-hub", *where, f"--values={tmp_path / 'values'}"
    )
    wait_for(
        lambda: "--nats" in str(kubeadm_cluster.get("deployments", "-n", HUB_NAMESPACE)["items"][0]["spec"]),
        "the option",
    )
    kubeadm_cluster.host.kubectl(
        "rollout", "status", "-n", HUB_NAMESPACE, "deployment/cluster-manager-hub", "--timeout=5m"
    )
    files = [f"--{flag}={tmp_path / flag}" for flag in ("config", "state-dir", "hosts-file")]
    enrol = [
        sys.executable,
        "-m",
        "muster",
        "node",
        "join",
        kubeadm_cluster.muster("node", "token").strip(),
        "--name=n1",
    ]
    subprocess.run([*enrol, *files, "--no-service"], check=True)
    assert kubeadm_cluster.get("fleetnode", "n1")
    assert "forbidden" not in kubeadm_cluster.pod_logs()

    kubeadm_cluster.run(helm, "uninstall", "hub", where[0], status=1)
    assert "deletionTimestamp" not in kubeadm_cluster.get("clustermanager", "cluster-manager")["metadata"]
    kubeadm_cluster.muster("unjoin", "edge2", "--yes")
    kubeadm_cluster.run(helm, "uninstall", "agent", where[0])
    if kubeadm_cluster.get("managedclusters")["items"]:
        kubeadm_cluster.muster("unjoin", "edge2", "--yes")
    kubeadm_cluster.run(helm, "uninstall", "hub", where[0])
    assert kubeadm_cluster.get("clustermanagers,klusterlets")["items"] == []
    wait_for(
        lambda: not kubeadm_cluster.get("pods", "-A", "-l", "app.kubernetes.io/name=muster")["items"],
        "the pods to go",
    )
