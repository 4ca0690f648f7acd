"""The decisions behind `node add`, `node upgrade` and `cluster apply`."""

import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.admin.clusters.cluster_file import read_cluster_file
from muster.admin.clusters.file_plan import FilePlan, desired_spec
from muster.admin.nodes.host_checks import HostFacts, problems
from muster.admin.nodes.ssh import SshTarget
from muster.admin.nodes.upgrades import MAX_STEP_NODES, MAX_WAVES, waves
from muster.api.kubeadm import KubeadmCluster, KubeadmSpec
from muster.errors import UsageError

FILE = """\
name: edge
version: v1.34.3
hosts:
  - {ssh: root@10.0.0.1, role: control-plane}
  - {ssh: "ops@[fd00::2]:2222", name: w1, labels: {disk: ssd}}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "edge.yaml").write_text(text)
        return read_cluster_file(tmp_path / "edge.yaml")

    return read


@pytest.mark.parametrize("text", ["web", "root@web.example.com:2222", "me@corp@10.0.0.1", "me@[fd00::2]:22"])
def test_a_target_is_printed_as_it_was_read(text):
    assert str(SshTarget.parse(text)) == text


@pytest.mark.parametrize(
    "text", ["-oProxyCommand=x", "-l@host", "a b", "host:0", "host:70000", "me:secret@host", "$(x)", ""]
)
def test_what_is_no_target_is_refused(text):
    with pytest.raises(UsageError, match="is not") as refusal:
        SshTarget.parse(text)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("facts", "causes"),
    [
        ({}, []),
        ({"machine": "riscv64"}, ["Linux on riscv64"]),
        ({"glibc": "glibc 2.17", "has_systemd": False}, ["it has 2.17", "systemd"]),
        ({"glibc": "", "missing": ["tar"]}, ["it has none", "lacks tar"]),
        ({"free_mib": 10, "clock_offset": -900}, ["has 10", "900 s behind"]),
    ],
)
def test_every_problem_of_a_host_is_named_at_once(facts, causes):
    found = problems(HostFacts(**{"glibc": "glibc 2.28"} | facts), ["hub:4222"])
    assert all(cause in problem for cause, problem in zip(causes, found, strict=True))


@given(st.integers(1, 20000), st.sampled_from(["1", "7", "5000", "1%", "10%", "100%"]))
def test_waves_start_with_one_node_hold_each_once_and_fit_in_an_operation(count, size):
    found = waves(names := [str(number) for number in range(count)], size)
    assert [name for wave in found for name in wave] == names
    assert len(found[0]) == 1
    assert len(found) <= MAX_WAVES + 1
    assert all(0 < len(wave) <= MAX_STEP_NODES for wave in found)


def test_the_manual_s_file_is_read(read, pytestconfig):
    page = (pytestconfig.rootpath / "docs/guides/cluster-file.md").read_text()
    assert len(read(page.split("```yaml")[1].split("```")[0]).hosts) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{FILE}mirorr: x", "did you mean mirror?"),
        (f"{FILE}workers: [a]", "it follows from hosts"),
        (f"{FILE}  - {{ssh: root@10.0.0.1}}", "root@10.0.0.1 is listed twice"),
        (f"{FILE}  - {{ssh: b, role: control-plane}}", "not 2"),
        (f"{FILE}  - {{ssh: b, rol: worker}}", "unknown field `rol`"),
        (f"{FILE}agent: {{allowexec: true}}", "did you mean allowExec?"),
        (f"{FILE}labels: {{ring: 1}}", "Expected `str`"),
        (f"{FILE}hub: 3", "Expected `object`"),
        (f"{FILE}format: 2", "has format 2"),
        (FILE.replace("v1.34.3", "1.34"), "such as 1.34.3"),
        (FILE.partition("  -")[0], "`hosts`"),
        ("", "must have name, version and hosts"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read(text)


def test_a_file_keeps_what_it_does_not_mention_and_its_plan_names_every_change(read):
    spec = {"version": "1.33.4", "controlPlane": ["c"], "workers": ["gone"], "backup": {"every": "1h"}}
    spec["forceDrain"] = True
    spec["hub"] = {"server": "https://hub", "labels": {"tier": "edge"}}
    members = [{"name": name, "address": "", "phase": "Joined"} for name in ("c", "gone")]
    body = {
        "metadata": {"name": "edge"},
        "spec": spec,
        "status": {"built": {"version": "1.33.4", "members": members}},
    }
    current = msgspec.convert(body, KubeadmCluster)

    wanted = msgspec.convert(
        desired_spec(read(f"{FILE}mirror: m.test"), ["c", "w1"], current, "https://other", ""), KubeadmSpec
    )
    assert (wanted.backup, wanted.hub) == (current.spec.backup, current.spec.hub)
    assert list(FilePlan(current, wanted, [], None, False).lines({"tier": "other"})) == [
        "upgrade from 1.33.4 to 1.34.3, which cannot be undone",
        "add the worker w1",
        'label w1: {"disk":"ssd"}',
        "unset forceDrain",
        'set mirror to "m.test"',
        "label the cluster tier=edge",
        "REMOVE gone: it is drained, and the cluster's data on it is wiped",
    ]
