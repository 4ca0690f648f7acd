"""Fetches what test hosts are made of, once. Nothing is installed on the machine."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from muster.sources.programs import KUBERNETES, cache_folder
from tests.support.cache import cached
from tests.support.debian import archive

PREVIOUS = "1.33.4"  # What upgrades start from.
COREDNS = "1.8.4"
GARAGE = "2.2.0"
# What a blank host has besides the machine's /usr, and what is put on it later.
_SYSTEM = ["systemd", "iproute2", "iptables", "conntrack", "libseccomp2", "openssh-server", "sudo"]
_PROGRAMS = ["containerd", "runc", "containernetworking-plugins", "busybox-static"]
_PROGRAMS += ["etcd-server", "etcd-client"]


def debian():
    """Two unpacked trees: `system` and `programs`."""

    def build(folder):
        with archive("Debian, for test hosts") as unpack:
            unpack(folder / "system", _SYSTEM, if_missing=True)
            unpack(folder / "programs", _PROGRAMS)
        for name in ("iptables", "ip6tables"):  # Debian's alternatives would make these links.
            for link in (name, f"{name}-save", f"{name}-restore"):
                (folder / "system/usr/sbin" / link).symlink_to("xtables-nft-multi")

    return cached("debian-2", build)


def debian_testing():
    """The programs of containerd 2 and etcd 3.5, which Debian's stable release lacks."""

    def build(folder):
        with archive("Debian's testing release, for containerd 2", "testing") as unpack:
            unpack(folder, ["containerd", "etcd-server", "etcd-client"])

    return cached("debian-testing-1", build) / "usr/bin"


def containerd_2():
    """$CONTAINERD_BIN names another build."""
    return Path(os.environ.get("CONTAINERD_BIN") or debian_testing())


def garage():
    return _conda(f"garage-{GARAGE}", f"garage=={GARAGE}") / "garage"


def kubernetes(version=KUBERNETES):
    """The folder of kubeadm, the kubelet and the rest."""
    return _conda(f"kubernetes-{version}", f"kubernetes-server=={version}", f"kubernetes-client=={version}")


def coredns():
    return _conda(f"coredns-{COREDNS}", f"coredns=={COREDNS}") / "coredns"


def _conda(name, *specs):
    async def fetch(prefix):
        import rattler

        gateway = rattler.Gateway(cache_dir=cache_folder() / "index")
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual)
        await rattler.install(records, prefix, cache_dir=cache_folder() / "packages", show_progress=False)

    def build(prefix):
        with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
            thread.submit(asyncio.run, fetch(prefix)).result()

    return cached(name, build) / "bin"
