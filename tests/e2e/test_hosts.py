"""Test hosts share the machine's kernel, so nothing in them may be able to change it by accident."""

from pathlib import Path

import pytest

from tests.support.hosts import cluster, images
from tests.support.hosts.keeper import own_cgroups
from tests.support.hosts.lab import Lab, wait_for

pytestmark = pytest.mark.slow

SHARED = ["/proc/sys/kernel/pid_max", "/proc/sys/vm/swappiness", "/proc/sys/fs/file-max", "/proc/irq"]
SHARED += ["/sys/module", "/sys/kernel/mm"]
MODULE, RAW_IO, BOOT, TIME = 16, 17, 22, 25
LOOK = ["cat", "/proc/self/mounts", "/proc/self/status"]


def assert_confined(seen):
    mounts = {words[1]: words[3] for words in map(str.split, seen.splitlines()) if words[-2:] == ["0", "0"]}
    for path in SHARED:
        nearest = max((point for point in mounts if Path(path).is_relative_to(point)), key=len)
        assert mounts[nearest].startswith("ro,"), path
    bound = int(seen.partition("CapBnd:")[2].split()[0], 16)
    assert [bit for bit in (MODULE, RAW_IO, BOOT, TIME) if bound >> bit & 1] == []


@pytest.mark.real
@pytest.mark.timeout(3600)
def test_a_host_and_its_privileged_containers_see_the_kernel_read_only_and_leave_nothing(tmp_path):
    with Lab(tmp_path) as lab:
        host = lab.host("one")
        assert_confined(host.run(*LOOK).stdout)
        for name in ("net", "cgroup", "mnt", "pid", "ipc", "uts"):
            assert Path(f"/proc/{host.pid}/ns/{name}").readlink() != Path(f"/proc/self/ns/{name}").readlink()
        assert "default" not in host.run("ip", "route").stdout
        made = [cgroup for parent in own_cgroups() for cgroup in parent.glob("muster-test-*")]
        inside = host.run("find", "/sys/fs/cgroup", "-maxdepth", "2", "-name", "muster-test-*").stdout
        assert made
        assert inside == ""

        cluster.install_programs(host)
        host.run("systemd-run", "--service-type=notify", "-pDelegate=yes", "/usr/local/bin/containerd")
        host.import_image(
            next(archive for archive in images.archives(cluster.KUBERNETES) if "busybox" in archive.name)
        )
        assert_confined(
            host.run("ctr", "-n", "k8s.io", "run", "--privileged", images.BUSYBOX, "a", *LOOK).stdout
        )
        first = Path(f"/proc/{host.pid}")
    assert [folder for folder in (lab.folder, *made) if folder.exists()] == []
    wait_for(lambda: not first.exists(), "its first process to be reaped")
    assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
