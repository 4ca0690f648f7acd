"""The life of clusters in test hosts, through the command line. Each test takes minutes."""

import json
import subprocess
import sys

import pytest

from muster.install.pods import LOCAL_IMAGE
from muster.sources.programs import KUBERNETES
from tests.support.hosts import cluster, images, packages, servers
from tests.support.hosts.lab import wait_for
from tests.support.hosts.site import assert_clean, running_site, state_of
from tests.support.hosts.workload import answers, deliver

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

OUTSIDE = "10.201.0.1"


@pytest.fixture
def site(installed, tmp_path):
    with running_site(installed, tmp_path) as site:
        yield site
        site.print_diagnostics()  # pytest shows it only after a failure.


def listed(host, kinds, field=".metadata.name", *arguments):
    return host.kubectl("get", kinds, *arguments, f"-ojsonpath={{.items[*]{field}}}").stdout.split()


def test_an_upgrade_updates_every_node_and_keeps_the_workload(site):
    one, two = site.nodes("one", "two")
    old = ["--version", packages.PREVIOUS, *site.bundle(packages.PREVIOUS)]
    old += site.spec_option("edge", ignored=["CreateJob"])  # That check allows its Job only 15 s.
    site.muster("cluster", "create", "edge", "--control-plane=one", "--workers=two", *old)
    # kubeadm cannot migrate its own Corefile from this old CoreDNS.
    corefile = json.dumps({"data": {"Corefile": images.COREFILE.decode()}})
    one.kubectl("patch", "configmap", "coredns", "-n", "kube-system", "-p", corefile)
    deliver(site, one)
    first = listed(one, "pods")
    upgrade = ["cluster", "upgrade", "edge", *site.bundle(), "--version"]

    assert "one minor version at a time" in site.muster(*upgrade, "1.35.0", status=1)
    assert "drain-2" in site.muster(*upgrade, KUBERNETES, "--dry-run")
    site.muster(*upgrade, KUBERNETES)

    assert listed(one, "nodes", ".status.nodeInfo.kubeletVersion") == [f"v{KUBERNETES}"] * 2
    assert json.loads(one.kubectl("get", "--raw=/version").stdout)["gitVersion"] == f"v{KUBERNETES}"
    assert listed(one, "nodes", ".spec.unschedulable") == []
    assert wait_for(lambda: answers(one), "the pod") == two.name
    assert set(listed(one, "pods")).isdisjoint(first)
    assert [operation["spec"]["type"] for operation in site.operations()] == ["Create", "Update"]
    assert "before-upgrade" in site.muster("cluster", "backup", "edge", "--list")
    site.muster("delete", "web")  # Its agent still works.


def test_a_restore_is_verified_before_and_after(site):
    one, two = site.nodes("one", "two")
    settings = [*site.bundle(), *site.spec_option("edge")]
    site.muster("cluster", "create", "edge", "--control-plane=one", "--workers=two", *settings)
    deliver(site, one)
    site.muster("cluster", "backup", "edge", "--name=good")
    one.kubectl("create", "configmap", "later")

    snapshot = one.path(site.get("kubeadmcluster", "edge")["status"]["backups"][0]["snapshots"][0]["path"])
    whole = snapshot.read_bytes()
    snapshot.write_bytes(whole[:-1])
    assert "is damaged" in site.muster("cluster", "restore", "edge", "good", "--yes", status=1)
    assert "later" in listed(one, "configmaps")
    snapshot.write_bytes(whole)

    # The snapshot says that this node is Ready, but its kubelet will not run.
    site.edit("edge", {"healthTimeoutSeconds": 30})
    settings = two.path("/var/lib/kubelet/config.yaml")
    settings.rename(settings.with_suffix(".away"))
    assert "check: one: after 30 s" in site.muster("cluster", "restore", "edge", "good", "--yes", status=1)
    assert "Failed" in site.muster("cluster", "list")
    settings.with_suffix(".away").rename(settings)
    site.edit("edge", {"healthTimeoutSeconds": 600})
    site.muster("cluster", "restore", "edge", "good", "--yes")
    assert "later" not in listed(one, "configmaps")
    assert wait_for(lambda: answers(one), "the pod") == "two"
    site.muster("delete", "web")

    def backups():
        return [backup["name"] for backup in site.get("kubeadmcluster", "edge")["status"]["backups"]]

    site.muster("cluster", "backup", "edge", "--every=1m", "--keep=1")
    first = wait_for(lambda: backups()[1:], "a scheduled backup")
    wait_for(lambda: backups()[1:] != first, "the next", 300)
    site.muster("cluster", "backup", "edge", "--every=never")
    assert backups()[:-1] == ["good"]
    assert sorted(file.name for file in snapshot.parent.iterdir()) == [
        f"{name}.one.db" for name in sorted(backups())
    ]


def test_three_control_plane_nodes_tolerate_the_loss_of_the_first(site):
    a, b, c, d = site.nodes("a", "b", "c", "d")
    blank = [state_of(host) for host in (b, c, d)]
    site.muster(
        "cluster", "create", "edge", "--control-plane=a,b,c", *site.bundle(), *site.spec_option("edge")
    )
    site.muster("cluster", "backup", "edge", "--name=good")
    b.kubectl("create", "configmap", "later")

    a.kill()  # The hub takes it for Ready for minutes yet.
    assert "roll-call: a:" in site.muster("cluster", "restore", "edge", "good", "--yes", status=1)
    assert "later" in listed(b, "configmaps")
    assert not list(b.path("/var/lib/etcd").glob("before-*"))
    site.muster("cluster", "scale", "edge", "--add=d")
    b.kubectl("wait", "--for=condition=Ready", "node/d")

    a.boot()
    wait_for(lambda: d.address in a.run("ip", "route").stdout, "the route that it missed", 600)
    site.muster("cluster", "restore", "edge", "good", "--yes")
    for server in (a, b, c):
        assert "later" not in listed(server, "configmaps")
    assert listed(c, "nodes") == ["a", "b", "c", "d"]

    before = [host.path("/etc/kubernetes/pki/apiserver.crt").read_text() for host in (a, b, c)]
    site.muster("cluster", "renew", "edge")
    assert {host.path("/etc/kubernetes/pki/apiserver.crt").read_text() for host in (a, b, c)}.isdisjoint(
        before
    )

    site.muster("cluster", "scale", "edge", "--remove=d")
    assert_clean(d, blank[2])
    site.muster("cluster", "scale", "edge", "--add-control-plane=d", "--remove=a")
    assert listed(d, "nodes") == ["b", "c", "d"]
    deliver(site, d)
    site.muster("cluster", "delete", "edge", "--yes")
    for host, state in zip((b, c, d), blank, strict=True):
        assert_clean(host, state, ignoring="var/lib/muster-backups")


def network_manifest(path, mirror):
    """The least that a CNI is: a DaemonSet that writes each node's configuration."""
    ipam = {"type": "host-local", "subnet": "10.244.9.0/24"}
    plugin = {"type": "bridge", "isDefaultGateway": True, "ipam": ipam}
    text = json.dumps({"cniVersion": "1.0.0", "name": "own", "plugins": [plugin]})
    container = {"name": "cni", "image": f"{mirror}/busybox:1"}
    container["command"] = ["sh", "-c", f"echo '{text}' > /net.d/10-own.conflist; exec sleep 86400"]
    container["volumeMounts"] = [{"name": "config", "mountPath": "/net.d"}]
    pod = {"containers": [container], "hostNetwork": True, "tolerations": [{"operator": "Exists"}]}
    pod["volumes"] = [{"name": "config", "hostPath": {"path": "/etc/cni/net.d", "type": "DirectoryOrCreate"}}]
    labels = {"app": "cni"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    metadata = {"name": "cni", "namespace": "kube-system"}
    path.write_text(
        json.dumps({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec})
    )
    return path


@pytest.fixture
def proxy(site, tmp_path):
    """The hosts have no route to OUTSIDE, and this proxy has."""
    site.lab.hub.run("ip", "address", "add", f"{OUTSIDE}/32", "dev", "lo")
    with servers.http_proxy(tmp_path, site.lab.hub, "nodes:proxy-password") as url:
        yield url


def test_a_cluster_from_downloads_and_a_mirror_behind_a_proxy_is_deleted_while_stopped_and_built_again(
    site, proxy, tmp_path
):
    own = f"# Ours.\n{cluster.CONTAINERD}\n[metrics]  # Keep this.\n  grpc_histogram = true\n"
    (one,) = site.nodes("one", containerd=own, options=["--http-proxy", proxy])
    blank, config = state_of(one), one.path("/etc/containerd/config.toml")
    paths = servers.publish(tmp_path / "releases", cluster.binaries(), cluster.cni_plugins())
    with servers.web_server(tmp_path / "releases") as web, servers.registry(tmp_path / "registry") as port:
        for archive in images.archives(KUBERNETES):
            servers.push(port, archive, "first")
        downloads = {key: f"http://{OUTSIDE}:{web}/{path}" for key, path in paths.items()}
        site.lab.offer(web, OUTSIDE)
        mirror = f"{OUTSIDE}:{site.lab.offer(port, OUTSIDE)}/first"
        create = ["cluster", "create", "edge", "--control-plane=one", f"--endpoint={one.address}"]
        create += [
            f"--mirror={mirror}",
            "--mirror-plain-http",
            "--cni",
            network_manifest(tmp_path / "cni", mirror),
        ]
        create += site.spec_option("edge", imageRepository="", packages={"downloads": downloads})

        one.write("/var/lib/etcd/precious", "another's data")
        assert "precheck: one: /var/lib/etcd/precious exists" in site.muster(*create, status=1)
        site.muster("cluster", "delete", "edge", "--yes")
        one.path("/var/lib/etcd/precious").unlink()
        one.path("/var/lib/etcd").rmdir()

        site.muster(*create)
        assert f"{mirror}/kube-apiserver:v{KUBERNETES}" in listed(one, "pods", "..image", "-A")
        assert f"{mirror}/coredns/coredns:{images.COREDNS_TAG}" in listed(one, "pods", "..image", "-A")
        assert not one.path("/etc/systemd/system/muster-api-proxy.service").exists()
        assert f"CONNECT {site.lab.hub.address}" in (tmp_path / "proxy.log").read_text()
        logs = site.muster("operation", "logs", site.operations()[-1]["metadata"]["name"])
        assert "proxy-password" not in logs + one.kubectl("get", "pods", "-A", "-ojson").stdout

        # Only the second mirror has this image, and the pod does not name a mirror.
        before = config.read_text()
        archive = images.write_image(tmp_path / "web.tar", "images.test/web:1", [images.base()])
        servers.push(port, archive, "second")
        site.edit("edge", {"mirror": mirror.replace("first", "second")})
        site.muster("cluster", "retry", "edge")
        assert config.read_text() == before.replace("/first/", "/second/") != before
        assert set(own.splitlines()) <= set(before.splitlines())
        deliver(site, one, image="registry.k8s.io/web:1")
        assert listed(one, "pods", ".status.podIP")[0].startswith("10.244.9.")

    one.run("systemctl", "stop", "kubelet", "containerd")
    site.muster("cluster", "delete", "edge", "--yes")
    assert_clean(one, blank)
    wait_for(lambda: not site.secret_values("muster-nodes", "manifests"), "the CNI's Secret to go")

    site.muster("cluster", "create", "next", "--control-plane=one", *site.bundle(), *site.spec_option("next"))
    site.muster("cluster", "delete", "next", "--orphan")
    assert listed(one, "nodes") == ["one"]
    assert "not of edge" in one.run(site.command, "node", "reset", "edge", check=False).stderr
    assert "pass --yes" in one.run(site.command, "node", "reset", "next", check=False).stderr
    one.run(site.command, "node", "reset", "next", "--yes")
    assert_clean(one, blank)


def test_with_an_image_the_agent_runs_under_its_operator_on_a_containerd_that_stays(
    site, tmp_path, pytestconfig
):
    (one,) = site.nodes("one")
    cluster.install_programs(one)
    unit = "[Service]\nExecStart=/usr/local/bin/containerd\nType=notify\nDelegate=yes\nKillMode=process\n"
    one.write("/etc/systemd/system/containerd.service", unit)
    one.run("systemctl", "start", "containerd")
    blank = state_of(one)
    build = [sys.executable, "-m", "deploy.image", "--output", tmp_path / "muster.tar"]
    subprocess.run(build, check=True, cwd=pytestconfig.rootpath)
    settings = [*site.bundle(KUBERNETES, tmp_path / "muster.tar"), *site.spec_option("edge")]
    site.muster("cluster", "create", "edge", "--control-plane=one", f"--agent-image={LOCAL_IMAGE}", *settings)

    assert listed(one, "klusterlets", ".spec.clusterName") == ["edge"]
    assert listed(one, "pods", ".spec..image", "-n", "open-cluster-management-agent") == [LOCAL_IMAGE]
    assert not one.path("/etc/systemd/system/muster-agent.service").exists()
    deliver(site, one)
    assert wait_for(lambda: answers(one), "the pod") == "one"

    site.muster("cluster", "delete", "edge", "--yes")
    assert_clean(one, blank, ignoring="var/lib/containerd")
    assert one.path("/etc/systemd/system/containerd.service").read_text() == unit
