"""Fetches what test hosts are made of, once. Nothing is installed on the machine."""

import asyncio
import fcntl
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from muster.local.binaries import KUBERNETES, cache_folder

PREVIOUS = "1.33.4"  # What upgrades start from.
COREDNS = "1.8.4"
# What a blank host has besides the machine's /usr, and what is put on it later.
_SYSTEM = ["systemd", "iproute2", "iptables", "conntrack", "libseccomp2"]
_PROGRAMS = ["containerd", "runc", "containernetworking-plugins", "busybox-static"]
_PROGRAMS += ["etcd-server", "etcd-client", "docker-registry"]


@contextmanager
def locked(name):
    folder = cache_folder() / "test-hosts"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, build):
    """A folder that `build(folder)` has filled, in this run or an earlier one. A new recipe needs a new name."""
    folder = cache_folder() / "test-hosts" / name
    with locked(name):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".complete").touch()
    return folder


def debian():
    """Two unpacked trees: `system` and `programs`."""

    def build(folder):
        for name in ("lists/partial", "archives/partial", "downloads"):
            (folder / name).mkdir(parents=True)
        settings = [f"Dir::State::lists={folder}/lists", f"Dir::Cache={folder}", "Debug::NoLocking=1"]
        apt = ["apt-get", "-qq", "-oAPT::Sandbox::User=root", *(f"-o{each}" for each in settings)]
        subprocess.run([*apt, "update"], check=False)  # A source that fails may not be one that is needed.
        missing = ["install", "--download-only", "--no-install-recommends", "--no-upgrade", *_SYSTEM]
        subprocess.run([*apt, *missing], check=True)
        subprocess.run([*apt, "download", *_PROGRAMS], check=True, cwd=folder / "downloads")
        _unpack(folder / "archives", folder / "system")
        _unpack(folder / "downloads", folder / "programs")
        for name in ("iptables", "ip6tables"):  # Debian's alternatives would make these links.
            for link in (name, f"{name}-save", f"{name}-restore"):
                (folder / "system/usr/sbin" / link).symlink_to("xtables-nft-multi")
        for name in ("lists", "archives", "downloads"):
            shutil.rmtree(folder / name)

    return cached("debian-1", build)


def kubernetes(version=KUBERNETES):
    """The folder of kubeadm, the kubelet and the rest."""
    return _conda(f"kubernetes-{version}", f"kubernetes-server=={version}", f"kubernetes-client=={version}")


def coredns():
    return _conda(f"coredns-{COREDNS}", f"coredns=={COREDNS}") / "coredns"


def _unpack(packages, tree):
    for name in ("bin", "sbin", "lib"):
        (tree / "usr" / name).mkdir(parents=True)
        (tree / name).symlink_to(f"usr/{name}")
    for package in packages.glob("*.deb"):
        files = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "--keep-directory-symlink", "-C", tree], check=True, input=files.stdout)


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
