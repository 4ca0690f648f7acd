import hashlib

import pytest

from muster.api.kubeadm import KubeadmOverrides
from muster.node.actions import ActionRefused
from muster.node.context import ActionContext
from muster.node.kubeadm.backup import check_snapshot
from muster.node.kubeadm.requirements import release_of, version_problems
from muster.node.settings import NodeConfig


@pytest.mark.parametrize(
    ("version", "has_v2", "containerd", "overrides", "causes"),
    [
        ("1.34.3", False, (1, 6, 20), {}, []),
        ("1.34.3", True, (1, 5, 9), {}, ["containerd 1.6 or later, and this is 1.5.9"]),
        ("1.35.0", False, (1, 6, 20), {}, ["cgroup v2", "containerd 1.7"]),
        ("1.35.0", False, None, {"kubelet_configuration": {"failCgroupV1": False}}, []),
        ("1.36.1", True, (1, 7, 28), {}, ["containerd 2.0"]),
        ("1.36.1", True, (1, 7, 28), {"ignore_preflight_errors": ["ContainerRuntimeVersion"]}, []),
    ],
)
def test_a_version_that_the_machine_cannot_run_is_named(version, has_v2, containerd, overrides, causes):
    found = version_problems(version, KubeadmOverrides(**overrides), has_v2, containerd)
    assert all(cause in problem for cause, problem in zip(causes, found, strict=True))


async def test_a_program_that_needs_a_newer_glibc_is_refused_with_that_version(tmp_path):
    (program := tmp_path / "containerd").write_text(
        "#!/bin/sh\necho \"libc.so.6: version 'GLIBC_2.35' not found\" >&2; exit 1"
    )
    program.chmod(0o755)
    with pytest.raises(ActionRefused, match=r"containerd does not run on this machine: it needs glibc 2\.35"):
        await release_of(ActionContext(NodeConfig(agent_id="n1"), lambda *_: None), program)


def test_a_snapshot_is_checked_without_etcdutl(tmp_path):
    whole, path = b"data" * 1024 + hashlib.sha256(b"data" * 1024).digest(), tmp_path / "snapshot"
    path.write_bytes(whole)
    check_snapshot(path)
    for damaged in (whole[:-1], b"x" + whole[1:], b""):
        path.write_bytes(damaged)
        with pytest.raises(ActionRefused, match="is damaged"):
            check_snapshot(path)
