"""The charts, as real helm renders them."""

import base64
import json
import subprocess
from dataclasses import replace

import pytest

from deploy import charts
from muster.api.cluster_manager import CA_BUNDLE, NO_PROXY, PROXY
from muster.api.klusterlet import BOOTSTRAP_SECRET
from muster.formats import yaml
from muster.install.operators import AGENT, HUB, init_manifests, join_manifests
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection
from muster.local.controlplane import CertificateFolder
from muster.sources import tools

IMAGE, BOOTSTRAP, LOGIN = "images.test/muster:1", "a: '{{ b }}'\n# é\n", '{"auths": {}}'
REQUIRED = {"hub": {"image": IMAGE}, "agent": {"image": IMAGE, "clusterName": "edge1"}}


@pytest.fixture
def helm(tmp_path):
    def run(action, side, values, *more, status=0):
        (tmp_path / "values.json").write_text(json.dumps(values))
        chart = charts.FOLDER / f"muster-{side}"
        command = [tools.installed("helm"), action, chart, f"--values={tmp_path / 'values.json'}", *more]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


def without_blanks(value):
    if isinstance(value, dict):
        return {key: without_blanks(item) for key, item in value.items() if item not in ({}, [], None)}
    return [without_blanks(item) for item in value] if isinstance(value, list) else value


def documents(text):
    return [manifest for _, manifest in yaml.load_all(text.encode(), "helm")]


def by_name(manifests):
    return {
        (manifest["kind"], manifest["metadata"]["name"]): without_blanks(manifest)
        for manifest in manifests
        if manifest
    }


@pytest.mark.parametrize("side", [HUB, AGENT], ids=lambda side: side.runs)
def test_the_generated_files_are_current(side):
    folder = charts.FOLDER / f"muster-{side.runs}"
    present = {
        str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()
    }
    del present["values.yaml"]
    assert present == charts.files(side), "run `make charts`"


@pytest.mark.parametrize("side", REQUIRED)
def test_a_chart_passes_lint_and_holds_what_the_command_applies(helm, side):
    values = REQUIRED[side] | {"pullSecret": LOGIN}
    if side == "hub":
        wanted = init_manifests(IMAGE, pull_secret=LOGIN.encode())
    else:
        values["bootstrapKubeconfig"] = BOOTSTRAP
        wanted = join_manifests(IMAGE, "edge1", BOOTSTRAP.encode(), pull_secret=LOGIN.encode())
    helm("lint", side, values, "--strict")
    text = helm("template", side, values, "--include-crds", "--namespace=open-cluster-management")
    rendered, expected = (
        {key: manifest for key, manifest in by_name(manifests).items() if key[0] not in ("Namespace", "Job")}
        for manifests in (documents(text), wanted)
    )
    assert rendered == expected


def test_values_stay_text_and_reach_the_object_and_the_operator(helm):
    odd = 'x: "y"\n{{ z }} #'
    values = REQUIRED["agent"] | {
        "klusterlet": {"annotations": {"note": odd}, "spec": {"deployOption": {"mode": "Default"}}},
        "operator": {"arguments": ["--enable-sync-labels"], "nodeSelector": {"on": "no"}},
    }
    found = by_name(documents(helm("template", "agent", values)))
    obj, pod = (
        found["Klusterlet", AGENT.name],
        found["Deployment", AGENT.operator_name]["spec"]["template"]["spec"],
    )
    assert (obj["metadata"]["annotations"], obj["spec"]["deployOption"]) == (
        {"note": odd},
        {"mode": "Default"},
    )
    assert (pod["containers"][0]["args"][-1], pod["nodeSelector"]) == ("--enable-sync-labels", {"on": "no"})
    assert not [kind for kind, _ in found if kind == "Secret"]


def test_a_proxy_and_its_ca_reach_the_agent_and_the_hub(helm, tmp_path):
    hub_ca, proxy_ca = (CertificateFolder(tmp_path / name).ca_file.read_bytes() for name in ("hub", "proxy"))
    hub = Connection("https://hub.test", hub_ca, token="t", driver="token")
    proxy = {"url": "http://proxy.test:3128", "ca": proxy_ca.decode()}
    values = {"bootstrapKubeconfig": kubeconfig.render(hub, {"token": "t"}).decode(), "proxy": proxy}
    secret = by_name(documents(helm("template", "agent", REQUIRED["agent"] | values)))[
        "Secret", BOOTSTRAP_SECRET
    ]
    written = kubeconfig.parse(base64.b64decode(secret["data"]["kubeconfig"]), "helm")
    assert written == replace(hub, proxy_url=proxy["url"], ca=hub_ca + b"\n" + proxy_ca)

    values = {"proxy": proxy | {"noProxy": ".corp"}, "clusterManager": {"annotations": {"note": "x"}}}
    manager = by_name(documents(helm("template", "hub", REQUIRED["hub"] | values)))[
        "ClusterManager", HUB.name
    ]
    annotations = {PROXY: proxy["url"], NO_PROXY: ".corp", CA_BUNDLE: proxy["ca"], "note": "x"}
    assert manager["metadata"]["annotations"] == annotations


@pytest.mark.parametrize(
    ("side", "values", "cause"),
    [
        ("agent", REQUIRED["agent"] | {"proxy": {"url": "http://proxy.test"}}, "needs bootstrapKubeconfig"),
        ("hub", {"image": IMAGE, "proxy": {"url": "proxy.test"}}, "url"),
        ("hub", {}, "set image"),
        ("agent", {"image": IMAGE}, "set clusterName"),
        ("hub", {"image": IMAGE, "pullsecret": "x"}, "pullsecret"),
    ],
)
def test_a_missing_or_mistyped_value_is_named(helm, side, values, cause):
    assert cause in helm("template", side, values, status=1)
