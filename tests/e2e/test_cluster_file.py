"""From bare hosts and one file to a running pod, with containerd 2, and back from S3 once the control plane is gone."""

import json
import tomllib

import pytest

from muster.api.release import RELEASES
from muster.formats import yaml
from muster.sources.programs import KUBERNETES
from tests.support.hosts import cluster, images, packages
from tests.support.hosts.lab import wait_for
from tests.support.hosts.site import running_site
from tests.support.hosts.ssh import SshAccess
from tests.support.hosts.workload import answers, deliver, manifests
from tests.support.s3 import running_s3

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


class FileSite:
    def __init__(self, site, s3):
        self.site, self.s3, self.ssh = site, s3, SshAccess(site.lab, site.folder)
        site.package_agent()
        site.environment |= s3.environment
        endpoint = f"http://{site.lab.hub.address}:{site.lab.offer(s3.port)}"
        site.muster(
            "store",
            "add",
            "offsite",
            "s3://backups/fleet",
            "--endpoint",
            endpoint,
            "--key",
            site.folder / "key",
        )
        _, tag = images.newer_etcd()
        kubeadm = {
            "clusterConfiguration": cluster.CLUSTER | {"etcd": {"local": {"imageTag": tag}}},
            "kubeletConfiguration": cluster.KUBELET,
            "kubeProxyConfiguration": cluster.KUBE_PROXY,
            "patches": cluster.PATCHES,
        }
        self.values = {
            "name": "edge",
            "labels": {"tier": "edge"},
            "backup": {"store": "offsite"},
        }
        self.values |= {
            "bundle": "shared/kubernetes-{version}.tar",
            "kubeadm": kubeadm,
            "imageRepository": images.REPOSITORY,
        }
        self.use_version(KUBERNETES)

    def use_version(self, version):
        self.site.bundle(version, images.newer_etcd()[0], containerd=packages.containerd_2())
        self.values["version"] = version

    def host(self, name, address=None):
        host = self.ssh.host(name, address)
        host.write("/etc/containerd/config.toml", cluster.containerd_2_settings())
        return host

    def apply(self, servers, workers, *arguments, status=0):
        hosts = [{"ssh": f"root@{host.address}", "role": "control-plane"} for host in servers]
        hosts += [{"ssh": f"ops@{host.address}", "labels": {"disk": host.name}} for host in workers]
        (path := self.site.folder / "edge.yaml").write_text(yaml.dump(self.values | {"hosts": hosts}))
        return self.site.muster("cluster", "apply", "-f", path, *self.ssh.options, *arguments, status=status)


@pytest.fixture
def lab(installed, tmp_path):
    with running_s3(tmp_path / "s3") as s3, running_site(installed, tmp_path, bare=True) as site:
        yield FileSite(site, s3)
        site.print_diagnostics()  # pytest shows it only after a failure.


def field(host, kinds, path):
    return host.kubectl("get", kinds, f"-ojsonpath={{.items[*]{path}}}").stdout.split()


def test_bare_hosts_run_a_release_and_the_cluster_comes_back_from_s3_after_its_control_plane_is_erased(lab):
    site, (one, two, three) = lab.site, map(lab.host, ("one", "two", "three"))
    spec = {
        "manifests": list(map(json.loads, manifests().splitlines())),
        "targets": {"selector": {"matchLabels": {"tier": "edge"}}},
    }
    (site.folder / "web.json").write_text(json.dumps(RELEASES.body("web", "muster", spec=spec)))
    site.on_hub("create", "-f", site.folder / "web.json")

    three.run("systemctl", "stop", "sshd")
    assert "nothing was changed" in lab.apply([one], [two, three], status=1)
    assert not one.path("/opt/muster").exists()
    three.run("systemctl", "start", "sshd")
    assert "The release web is healthy" in lab.apply([one], [two, three])
    assert field(one, "pods", ".status.phase") == ["Running"]
    assert all(
        name.startswith("containerd://2.")
        for name in field(one, "nodes", ".status.nodeInfo.containerRuntimeVersion")
    )
    assert tomllib.loads(one.path("/etc/containerd/config.toml").read_text())["version"] >= 3
    assert field(one, "nodes", ".metadata.labels.disk") == ["three", "two"]
    assert "is as the file describes it" in lab.apply([one], [two, three])
    assert [operation["spec"]["type"] for operation in site.operations()] == ["Create"]

    one.kubectl("create", "configmap", "precious", "--from-literal=answer=42")
    uid, pod = field(one, "deployments", ".metadata.uid"), wait_for(lambda: answers(two), "the pod")
    site.muster("cluster", "backup", "edge", "--name=good")
    (data,) = [path for path in lab.s3.paths("fleet/clusters") if path.endswith(".tar.gz.age")]
    assert "has etcd's data" in lab.apply([one], [two, three], "--restore=good", "--yes", status=1)

    one.erase()
    new = lab.host("four")
    assert "pass --yes" in lab.apply([new], [two, three], "--restore=good", status=2)
    assert "there is no backup" in lab.apply([new], [two, three], "--restore=typo", "--yes", status=1)
    whole = lab.s3.damage(data)
    assert "is damaged" in lab.apply([new], [two, three], "--restore=good", "--yes", status=1)
    assert not new.path("/usr/local/bin/kubeadm").exists()
    assert site.get("kubeadmcluster", "edge")["spec"]["controlPlane"] == ["one"]
    lab.s3.write(data, whole)
    assert "The release web is healthy" in lab.apply([new], [two, three], "--restore=good", "--yes")

    assert new.kubectl("get", "configmap", "precious", "-ojsonpath={.data.answer}").stdout == "42"
    assert field(new, "deployments", ".metadata.uid") == uid
    assert field(new, "nodes", ".metadata.name") == ["four", "three", "two"]
    assert wait_for(lambda: answers(new), "the pod, from the new host") == pod
    assert not new.path("/var/lib/muster-node/muster-recovery").exists()
    later = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "later"}}
    site.muster("apply", "later", "-f", "-", stdin=json.dumps(later))
    site.muster("cluster", "kubeconfig", "edge", "-o", kubeconfig := site.folder / "edge.kubeconfig")
    assert "configmap/later" in site.kubectl(kubeconfig, "get", "configmaps", "-o", "name")

    # No node holds this backup now, so a restore in place gets it from the store too.
    new.kubectl("delete", "configmap", "precious")
    site.muster("cluster", "restore", "edge", "good", "--yes")
    assert "precious" in field(new, "configmaps", ".metadata.name")

    lab.values["labels"] = {"tier": "edge", "ring": "1"}
    said = lab.apply([new], [two], status=2)
    assert "REMOVE three" in said
    assert three.path("/etc/kubernetes/kubelet.conf").exists()
    lab.apply([new], [two], "--yes")
    assert field(new, "nodes", ".metadata.name") == ["four", "two"]
    assert site.get("cluster", "edge")["metadata"]["labels"]["ring"] == "1"
    assert "still a node" in site.muster(
        "node", "remove", "two", "--force", "--uninstall", *lab.ssh.options, status=1
    )
    site.muster("node", "remove", "three", "--uninstall", *lab.ssh.options)


def test_three_reinstalled_control_plane_hosts_get_their_cluster_back(lab):
    site, old = lab.site, [lab.host(name) for name in "abc"]
    lab.values["backup"] |= {"every": "1h"}
    lab.apply(old, [])
    old[0].kubectl("create", "configmap", "precious")
    site.muster("cluster", "backup", "edge", "--name=good")
    assert site.muster("cluster", "backup", "edge", "--list").count("offsite") == 2

    for host in old:
        host.erase()
    new = [lab.host(host.name, host.address) for host in old]
    lab.values["agent"] = {"region": "eu"}
    assert "not the machine that joined" in lab.apply(new, [], "--replace", "--yes", status=1)
    lab.apply(new, [], "--restore=good", "--yes")

    for host in new:
        assert "precious" in field(host, "configmaps", ".metadata.name")
    assert field(new[2], "nodes", '.status.conditions[?(@.type=="Ready")].status') == ["True"] * 3


def test_editing_the_file_upgrades_the_cluster_and_adds_a_worker(lab):
    site, (one, two, three) = lab.site, map(lab.host, ("one", "two", "three"))
    lab.use_version(packages.PREVIOUS)
    lab.values["kubeadm"]["ignorePreflightErrors"] = ["CreateJob"]  # That check allows its Job only 15 s.
    lab.apply([one], [two])
    # kubeadm cannot migrate its own Corefile from this old CoreDNS.
    corefile = json.dumps({"data": {"Corefile": images.COREFILE.decode()}})
    one.kubectl("patch", "configmap", "coredns", "-n", "kube-system", "-p", corefile)
    deliver(site, one)

    lab.use_version(KUBERNETES)
    plan = lab.apply([one], [two, three], "--dry-run")
    assert f"upgrade from {packages.PREVIOUS} to {KUBERNETES}" in plan
    assert "add the worker three" in plan
    assert not three.path("/opt/muster").exists()
    lab.apply([one], [two, three])

    assert field(one, "nodes", ".status.nodeInfo.kubeletVersion") == [f"v{KUBERNETES}"] * 3
    assert json.loads(one.kubectl("get", "--raw=/version").stdout)["gitVersion"] == f"v{KUBERNETES}"
    assert wait_for(lambda: answers(one), "the pod") in ("two", "three")
    assert "is as the file describes it" in lab.apply([one], [two, three])
