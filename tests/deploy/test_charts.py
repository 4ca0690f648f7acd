"""The charts, as real helm renders them."""

import json
import subprocess

import pytest

from deploy import charts
from muster.formats import yaml
from muster.install.operators import AGENT, HUB, init_manifests, join_manifests
from muster.sources import tools

IMAGE, BOOTSTRAP, LOGIN = "images.test/muster:1", "a: '{{ b }}'\n# é\n", '{"auths": {}}'
REQUIRED = {"hub": {"image": IMAGE}, "agent": {"image": IMAGE, "clusterName": "edge1"}}


@pytest.fixture
def helm(tmp_path):
    def run(action, side, values, *more, status=0):
        (tmp_path / "values.json").write_text(json.dumps(values))
        chart = charts.FOLDER / f"muster-{side}"
        command = [tools.helm(), action, chart, f"--values={tmp_path / 'values.json'}", *more]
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


@pytest.mark.parametrize(
    ("side", "values", "cause"),
    [
        ("hub", {}, "set image"),
        ("agent", {"image": IMAGE}, "set clusterName"),
        ("hub", {"image": IMAGE, "pullsecret": "x"}, "pullsecret"),
    ],
)
def test_a_missing_or_mistyped_value_is_named(helm, side, values, cause):
    assert cause in helm("template", side, values, status=1)
