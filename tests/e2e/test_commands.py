"""The everyday commands, and what a local fleet exposes, on one fleet."""

import json
import shutil
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import pytest

from muster.api.builtin import NAMESPACES, NODES, SIGNING_REQUESTS
from muster.api.cluster import CLUSTERS
from muster.api.work import WORKS
from muster.formats import yaml
from muster.install import crds
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from tests.support.fleet import connect_agent, connect_hub, write_kubeconfig
from tests.support.needs import need
from tests.support.objects import CONFIG_MAPS, config_map, custom_kind, deployment, work
from tests.support.waiting import eventually, unique

ROOT = Path(__file__).parents[2]


def config_map_uids(fleet, plane, namespace):
    listed = json.loads(fleet.kubectl(plane, "get", "configmaps", "-n", namespace, "-o", "json"))["items"]
    return {
        item["metadata"]["name"]: item["metadata"]["uid"]
        for item in listed
        if item["metadata"]["name"] != "kube-root-ca.crt"
    }


def work_generations(fleet, app):
    printed = fleet.run("get", "works", "-l", f"fleet.muster.dev/app={app}", "-o", "json").stdout
    metadata = [work["metadata"] for work in json.loads(printed)["items"]]
    return {(meta["namespace"], meta["name"]): meta["generation"] for meta in metadata}


def test_secrets_are_private_and_etcd_wants_a_certificate(fleet):
    files = [*fleet.folder.rglob("*.key"), *fleet.folder.glob("*.kubeconfig")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert stat.S_IMODE((fleet.folder / "etcd").stat().st_mode) == 0o700
    for name in ("etcd", "etcd-peer"):
        tls = ssl.create_default_context(cafile=fleet.folder / "pki/etcd/ca.crt")
        tls.maximum_version = ssl.TLSVersion.TLSv1_2  # In which the handshake itself is refused.
        plain = socket.create_connection(("127.0.0.1", fleet.description()["ports"][name]))
        with plain, pytest.raises(ssl.SSLError, match=r"(?i)bad.certificate|handshake.failure"):
            tls.wrap_socket(plain, server_hostname="127.0.0.1")


@pytest.mark.parametrize(("process", "refused"), [("hub", NODES), ("cluster1-agent", SIGNING_REQUESTS)])
async def test_the_hub_and_the_agents_are_not_administrators(fleet, process, refused):
    words = Path(f"/proc/{fleet.children()[process]}/cmdline").read_text().split("\0")
    (config,) = [Path(word.partition("=")[2]) for word in words if word.startswith("--kubeconfig=")]
    assert stat.S_IMODE(config.stat().st_mode) == 0o600
    async with Client(kubeconfig.load([config])) as client:
        with pytest.raises(Forbidden):
            await client.get(refused, "any")


def test_everything_listens_on_loopback(fleet):
    sockets = {
        str(fd.readlink())
        for pid in fleet.children().values()
        for fd in Path(f"/proc/{pid}/fd").iterdir()
        if fd.exists()
    }
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in Path("/proc/net", table).read_text().splitlines()[1:]
    ]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert len(listening) >= 5
    assert {address.partition(":")[0] for address in listening} == {"0100007F"}


def test_a_second_up_is_harmless(fleet):
    before = fleet.children()
    fleet.run("up", "--detach")
    assert "keeps its 2 clusters" in fleet.run("up", "--clusters", "1").stderr
    assert fleet.children() == before


def test_the_example_is_applied_shown_and_deleted(fleet):
    done = fleet.run("apply", "hello", "-f", ROOT / "examples/hello.yaml")
    assert "cluster1: applied" in done.stdout
    assert "cluster2: applied" in done.stdout
    for plane in ("cluster1", "cluster2"):
        assert (
            fleet.kubectl(plane, "get", "deployments", "-n", "hello", "-o", "name") == "deployment.apps/web\n"
        )
    fleet.run("apply", "hello", "-f", ROOT / "examples/hello.yaml")
    assert set(work_generations(fleet, "hello").values()) == {1}
    assert "NodelessCluster" in fleet.run("describe", "work", "hello", "--cluster", "cluster1").stdout
    assert "hello   True" in fleet.run("describe", "cluster", "cluster1").stdout
    fleet.run("delete", "hello", "--clusters", "cluster1")
    assert "hello" not in fleet.kubectl("cluster1", "get", "namespaces")
    assert work_generations(fleet, "hello").keys() == {("cluster2", "hello")}


@pytest.mark.slow
def test_get_prints_what_kubectl_would(fleet):
    for ours, theirs in [
        (["clusters"], ["managedclusters"]),
        (["cluster", "cluster1"], ["managedcluster", "cluster1"]),
        (["mclsets"], ["managedclustersets"]),
    ]:
        assert fleet.run("get", *ours, "-o", "json").stdout == fleet.kubectl(
            "hub", "get", *theirs, "-o", "json"
        )
        printed = fleet.run("get", *ours, "-o", "yaml").stdout.encode()
        assert yaml.load(printed, "ours") == json.loads(fleet.kubectl("hub", "get", *theirs, "-o", "json"))
    header, first, _ = (line.split() for line in fleet.run("get", "clusters").stdout.splitlines())
    assert header == ["NAME", "ACCEPTED", "JOINED", "AVAILABLE", "SET", "VERSION", "AGE"]
    assert first[:5] == ["cluster1", "true", "True", "True", "default"]
    assert "CPU" in fleet.run("get", "clusters", "-o", "wide").stdout
    assert "no ManagedCluster 'c9'" in fleet.run("get", "cluster", "c9", status=1).stderr
    assert "no kind 'nonsense'" in fleet.run("get", "nonsense", status=1).stderr


def test_get_can_watch(fleet):
    with fleet.start("get", "sets", "--watch") as watching:
        try:
            assert watching.stdout.readline().split() == ["NAME", "EMPTY", "AGE"]
            fleet.kubectl("hub", "label", "managedclusterset", "global", "seen=yes")
            assert [watching.stdout.readline().split()[0] for _ in range(3)] == [
                "default",
                "global",
                "global",
            ]
        finally:
            watching.kill()


def test_all_crds_are_installed_and_explained(fleet):
    names = {
        name
        for plane in ("hub", "cluster1")
        for name in fleet.kubectl(plane, "get", "crd", "-o", "name").split()
    }
    ours = {
        f"customresourcedefinition.apiextensions.k8s.io/{crd.versions[0].full_name}"
        for crd in crds.HUB + crds.CLUSTER
    }
    assert ours <= names
    assert "may use this hub" in fleet.kubectl("hub", "explain", "managedcluster.spec.hubAcceptsClient")


@pytest.mark.slow
def test_objects_without_a_namespace_go_to_the_given_one(fleet):
    app, namespace = unique("app"), unique("ns")
    without_namespace = [CONFIG_MAPS.body(app), NAMESPACES.body(unique("other"))]
    fleet.apply(app, without_namespace)
    assert app in config_map_uids(fleet, "cluster1", "default")
    missing = fleet.apply(app, without_namespace, "-n", namespace, status=1)
    assert f'namespaces "{namespace}" not found' in missing.stderr
    assert "--create-namespace" in missing.stderr
    fleet.apply(app, without_namespace, "-n", namespace, "--create-namespace")
    assert config_map_uids(fleet, "cluster2", namespace).keys() == {app}
    assert f"Keeping -n {namespace}, --create-namespace." in fleet.apply(app, without_namespace[:1]).stderr
    fleet.run("delete", app)
    assert config_map_uids(fleet, "cluster2", namespace) == {}
    assert "Active" in fleet.kubectl("cluster2", "get", "namespace", namespace)


def test_a_namespace_that_already_existed_outlives_the_application(fleet):
    app, namespace = unique("app"), unique("ns")
    fleet.kubectl("cluster1", "create", "namespace", namespace)
    fleet.kubectl("cluster1", "create", "configmap", "theirs", "-n", namespace)
    fleet.apply(app, [NAMESPACES.body(namespace), config_map("ours", namespace)], "--clusters", "cluster1")
    fleet.run("delete", app)
    assert config_map_uids(fleet, "cluster1", namespace).keys() == {"theirs"}


def test_a_misspelt_field_fails_the_command_by_name(fleet):
    app = unique("app")
    assert "spec.replica" in fleet.apply(app, [deployment(app, "default", replica=7)], status=1).stderr


@pytest.mark.slow
async def test_nothing_is_sent_unless_every_target_and_file_is_valid(fleet, tmp_path):
    app, manifests = unique("app"), [config_map("a", "default")]
    (tmp_path / "good.json").write_text(json.dumps(manifests[0]))
    (tmp_path / "bad.yaml").write_text("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: [\n")
    async with fleet.client("hub") as hub:
        pending = await hub.create(CLUSTERS, CLUSTERS.body("pending", spec={}))
        await hub.create(WORKS, work("taken", "cluster2", manifests))
        for arguments, status, cause in [
            (["--clusters", "cluster1,c9,cluster2"], 1, "no cluster c9"),
            (["--clusters", "cluster1,pending"], 1, "pending is not accepted"),
            (["-l", "env=none"], 1, "no cluster has the labels"),
            (["--clusters", ""], 2, "empty"),
            (["-l", ""], 2, "empty"),
            (["-f", tmp_path], 1, "bad.yaml:4"),
        ]:
            assert cause in fleet.apply(app, manifests, *arguments, status=status).stderr
        assert "no Kubernetes objects" in fleet.apply(app, [], status=1).stderr
        assert "512,000" in fleet.apply(app, [config_map("big", "default", a="x" * 600_000)], status=1).stderr
        assert (
            "differs from"
            in fleet.apply(app, [*manifests, config_map("a", "default", b="c")], status=1).stderr
        )
        assert "not made by" in fleet.apply("taken", manifests, status=1).stderr
        assert work_generations(fleet, app) == work_generations(fleet, "taken") == {}
        assert "Skipping pending" in fleet.apply(app, [config_map(app, "default")]).stderr
        await hub.delete(CLUSTERS, pending)


@pytest.mark.slow
def test_a_selector_chooses_clusters_and_leaves_the_others_alone(fleet):
    app = unique("app")
    fleet.kubectl("hub", "label", "managedcluster", "cluster2", "env=prod")
    fleet.apply(app, [config_map(app, "default")])
    assert (
        "stays as it was on cluster1"
        in fleet.apply(app, [config_map(app, "default", a="b")], "-l", "env=prod").stderr
    )
    assert work_generations(fleet, app) == {("cluster1", app): 1, ("cluster2", app): 2}
    assert "Keeping -l env=prod." in fleet.apply(app, [config_map(app, "default", a="c")]).stderr
    assert work_generations(fleet, app) == {("cluster1", app): 1, ("cluster2", app): 3}
    fleet.apply(app, [config_map(app, "default", a="c")], "--all-clusters")
    assert work_generations(fleet, app) == {("cluster1", app): 2, ("cluster2", app): 3}


@pytest.mark.slow
async def test_a_large_direct_application_is_split_and_its_objects_survive_moves_between_works(fleet):
    app, namespace, (crd, widgets) = unique("app"), unique("ns"), custom_kind()

    def apply(**kilobytes):
        manifests = [config_map(name, namespace, a="x" * size * 1000) for name, size in kilobytes.items()]
        manifests += [widgets.body("w", spec={}), crd]
        fleet.apply(
            app, manifests, "-n", namespace, "--create-namespace", "--clusters", "cluster1", "--direct"
        )
        return config_map_uids(fleet, "cluster1", namespace)

    before = apply(a=150, b=150, c=300)
    assert len(work_generations(fleet, app)) == 2
    assert apply(a=300, b=150, c=300) == before
    assert len(work_generations(fleet, app)) == 3
    assert apply(a=1, b=1).items() >= {name: before[name] for name in "ab"}.items()
    # Pruning comes after the apply.
    await eventually(
        lambda: config_map_uids(fleet, "cluster1", namespace) == {name: before[name] for name in "ab"}
    )
    assert fleet.kubectl("cluster1", "get", widgets.full_name, "-n", namespace, "-o", "name").endswith("/w\n")
    fleet.run("delete", app)
    assert config_map_uids(fleet, "cluster1", namespace) == {}


@pytest.mark.slow
async def test_a_cluster_joins_is_denied_and_leaves(fleet, new_plane):
    plane, app = await new_plane(), unique("app")
    on_plane = ["--kubeconfig", plane.kubeconfig]
    assert "not a valid cluster name" in fleet.run("join", "a.b.example", *on_plane, status=2).stderr
    async with fleet.client("hub") as hub, Client(plane.connection) as cluster:
        assert await cluster.find(NAMESPACES, "open-cluster-management-agent") is None
        token = fleet.run("token").stdout
        assert "damaged" in fleet.run("join", "edge", *on_plane, "--token", token[:-30], status=2).stderr
        for _ in range(3):
            fleet.run("join", "edge", *on_plane, "--token", "-", stdin=token)
        assert fleet.kubectl("hub", "get", "csr").count("Pending") == 1
        assert "joined as edge already" in fleet.run("join", "other", *on_plane, status=1).stderr
        assert "edge is accepted and Available" in fleet.run("accept", "edge").stdout
        fleet.apply(app, [config_map(app, "default")], "--clusters", "edge")

        fleet.run("deny", "edge")
        assert (
            "not accepted"
            in fleet.apply(app, [config_map(app, "default")], "--clusters", "edge", status=1).stderr
        )
        fleet.run("accept", "edge")
        fleet.run("unjoin", "edge", "--yes")
        assert await cluster.find(CONFIG_MAPS, app, "default") is None
        assert await hub.find(CLUSTERS, "edge") is None
        assert "edge-agent" not in fleet.children()

        fleet.run("join", "edge", *on_plane)
        assert "Available" in fleet.run("accept", "edge").stdout

        elsewhere = fleet.run("token", "--server", hub.server.replace("127.0.0.1", "localhost")).stdout
        assert "--switch-hub" in fleet.run("join", "edge", *on_plane, "--token", elsewhere, status=1).stderr
        assert "Pending" not in fleet.kubectl("hub", "get", "csr")
        fleet.run("join", "edge", *on_plane, "--token", elsewhere, "--switch-hub")
        assert "Pending" in fleet.kubectl("hub", "get", "csr")
        fleet.run("join", "edge", *on_plane)  # It has not left yet.
        fleet.run("unjoin", "edge", "--yes")


@pytest.mark.slow
async def test_init_hub_and_agent_work_on_existing_clusters(fleet, new_plane, tmp_path):
    plane = await new_plane()
    on_plane = ["--kubeconfig", plane.kubeconfig]
    for command in (["hub"], ["get", "clusters"], ["token"]):
        assert "muster init" in fleet.run(*command, *on_plane, status=1).stderr
    for _ in range(2):
        fleet.run("init", *on_plane)
    (tmp_path / "bootstrap").write_text(fleet.run("token", "-o", "kubeconfig", *on_plane).stdout)
    agent = ["agent", "--cluster-name", "self", "--bootstrap-kubeconfig", tmp_path / "bootstrap"]
    started = [
        fleet.start("hub", "--kubeconfig", write_kubeconfig(tmp_path / "hub", await connect_hub(plane))),
        fleet.start(*agent, *on_plane),  # Only an administrator can create its namespace and CRDs.
    ]
    try:
        await eventually(lambda: "self" in fleet.run("get", "clusters", *on_plane).stdout)
        started[-1].terminate()
        started[-1].wait()
        limited = write_kubeconfig(tmp_path / "agent", await connect_agent(plane))
        started.append(fleet.start(*agent, "--kubeconfig", limited))
        fleet.run("accept", "self", *on_plane)
        fleet.apply("app", [config_map("a", "default")], *on_plane)
    finally:
        for process in started:
            process.terminate()
    endings = [("stopped" in process.communicate()[0], process.returncode) for process in started]
    assert endings == [(True, 0)] * 3


def test_the_shell_completes_commands_and_options(fleet, installed):
    script = """
        eval "$(muster completion bash)"
        COMP_LINE="$1" COMP_POINT=${#1} COMP_TYPE=9 _python_argcomplete muster 2>/dev/null
        echo "${COMPREPLY[@]}"
    """
    environment = fleet.environment | {"PATH": f"{installed}:/usr/bin:/bin"}
    for line, completed in (("muster unj", "unjoin"), ("muster apply --create", "--create-namespace")):
        done = subprocess.run(
            ["bash", "-c", script, "bash", line], capture_output=True, text=True, env=environment
        )
        assert done.stdout.split() == [completed]


@pytest.mark.slow
def test_it_installs_from_a_git_url(installed, tmp_path):
    need(shutil.which("git") and (ROOT / ".git").exists(), "git, and a checkout")
    install = [
        installed / "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        tmp_path,
        f"git+{ROOT.as_uri()}",
    ]
    subprocess.run(install, check=True)
    code = "import muster.hub.service, muster.agent.service, muster.cli.main as m; print(m.__file__)"
    done = subprocess.run(
        [installed / "python", "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert Path(done.stdout.strip()).is_relative_to(tmp_path)
