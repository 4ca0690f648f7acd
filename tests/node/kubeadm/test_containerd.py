import tomllib

import pytest

from muster.node.actions import ActionRefused
from muster.node.kubeadm.containerd import (
    config_version,
    hosts_files,
    mirror_url,
    with_muster_keys,
    without_muster_keys,
)

CRI = 'plugins."io.containerd.grpc.v1.cri"'
OWN = f"""\
# Set up by hand.
version = 2
root   =   '/data/containerd'  # A larger disk.

[{CRI}.containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"

[{CRI}.registry.configs."private.test".auth]
  username = "Zoë"
"""
FILES = {
    "none": "",
    "own": OWN,
    "crlf": OWN.replace("\n", "\r\n"),
    "bom": f"\ufeff{OWN}",
    "no last newline": OWN.rstrip(),
    "mirrors": f'{OWN}[{CRI}.registry.mirrors."docker.io"]\n  endpoint = ["https://own.test"]\n',
    "docker's": 'disabled_plugins = ["cri"]\n\n#root = "/var/lib/containerd"\n',
    "debian's": f'version = 2\n[plugins]\n  [{CRI}]\n    [{CRI}.cni]\n      bin_dir = "/usr/lib/cni"\n',
    "version 3": "version = 3\n[plugins.'io.containerd.cri.v1.images']\n  snapshotter = 'zfs'\n",
    "version 4": "version = 4\n[plugins.'io.containerd.cri.v1.runtime'.cni]\n  bin_dirs = ['/opt/cni/bin']\n",
}


@pytest.mark.parametrize("own", FILES.values(), ids=FILES)
def test_a_mirror_change_touches_only_our_keys(own):
    first = with_muster_keys(own, "one.test/pause:1", "https://one.test")
    edited = f"{first}\n[debug]  # Since then.\nlevel = 'warn'\n"
    second = with_muster_keys(without_muster_keys(edited, first, own), "two.test/pause:1", "https://two.test")

    expected = tomllib.loads(edited.replace("one.test", "two.test"))
    assert tomllib.loads(second) == expected
    assert "SystemdCgroup = true" in second
    assert "cri" not in expected.get("disabled_plugins", [])
    changed = set(own.removeprefix("\ufeff").splitlines()) - set(second.splitlines())
    assert changed <= {'disabled_plugins = ["cri"]', '      bin_dir = "/usr/lib/cni"'}
    assert "[debug]  # Since then." in second
    assert with_muster_keys(second, "two.test/pause:1", "https://two.test") == second


@pytest.mark.parametrize("own", FILES.values(), ids=FILES)
def test_removing_our_keys_restores_the_exact_file(own):
    written = with_muster_keys(own, "pause:1", "https://one.test")
    assert without_muster_keys(written, written, own) == own


@pytest.mark.parametrize(("text", "cause"), [("[plugins", "not valid TOML"), ("[plugins.cri]\n", "migrate")])
def test_a_file_that_cannot_be_edited_is_refused_with_the_cause(text, cause):
    with pytest.raises(ActionRefused, match=cause):
        with_muster_keys(text, "pause:1", "")


def test_a_mirror_with_a_path_replaces_the_whole_registry():
    url = mirror_url("mirror.test:5000/k8s", plain_http=False)
    hosts = tomllib.loads(hosts_files("mirror.test:5000/k8s", plain_http=False)["registry.k8s.io"])["host"]
    assert url == "https://mirror.test:5000/v2/k8s"
    assert hosts[url]["override_path"]


@pytest.mark.parametrize(("release", "version"), [((1, 7, 28), 2), ((2, 1, 9), 3), ((2, 3, 6), 4)])
def test_a_new_file_has_the_format_of_the_containerd_that_reads_it(release, version):
    assert tomllib.loads(with_muster_keys("", "pause:1", "", config_version(release)))["version"] == version
    with pytest.raises(ActionRefused, match=r"reads up to|not of version"):
        with_muster_keys(f"version = {version + 1}", "pause:1", "", config_version(release))
