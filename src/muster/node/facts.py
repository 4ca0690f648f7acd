"""Collects the facts that the agent reports about its machine."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from muster import __version__
from muster.api.node import Address, Host, Mount
from muster.bus.messages import StatusReport
from muster.errors import MusterError
from muster.node import installation, network
from muster.node.settings import NodeConfig

MAX_LISTED = 100  # A busy Kubernetes node has an address for each Service, and a mount for each volume.
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}


def report(config: NodeConfig) -> StatusReport:
    """Run it in a thread: it can block on a name server or a disk."""
    addresses, ip, node_ip, problem = _addresses(config)
    system, release = os.uname(), _release()
    host = Host(
        hostname=system.nodename,
        machine_id=_text("/etc/machine-id"),
        boot_id=_text("/proc/sys/kernel/random/boot_id"),
        os=system.sysname.lower(),
        architecture=_ARCHITECTURES.get(system.machine, system.machine),
        platform=release.get("ID", ""),
        platform_family=(release.get("ID_LIKE", "").split() or [release.get("ID", "")])[0],
        platform_version=release.get("VERSION_ID", ""),
        kernel_version=system.release,
        kernel_architecture=system.machine,
        cpus=os.cpu_count() or 0,
        memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        storage=_size("/"),
        mounts=_mounts()[:MAX_LISTED],
        addresses=addresses[:MAX_LISTED],
        ip=ip,
        node_ip=node_ip,
        gateway=network.gateway(),
        region=config.region,
        proxy_server=config.proxy_server,
        image_mirror=config.image_mirror,
        allow_exec=config.allow_exec,
        agent_version=__version__,
        agent_build=installation.running_build(),
    )
    return StatusReport(host, problem)


def _addresses(config: NodeConfig) -> tuple[list[Address], str, str, str]:
    try:
        addresses = network.addresses()
    except MusterError as error:
        return [], "", "", str(error)
    methods = {"ipDetect": config.ip_detect, "nodeIPDetect": config.node_ip_detect or config.ip_detect}
    found = {key: network.detector(method)(addresses) for key, method in methods.items()}
    problem = "; ".join(f"{key} ({methods[key]}) finds no IPv4 address" for key in methods if not found[key])
    return addresses, found["ipDetect"], found["nodeIPDetect"], problem


def _release() -> dict[str, str]:
    with suppress(OSError, UnicodeError):
        return platform.freedesktop_os_release()
    return {}


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


def _size(path: str) -> int:
    with suppress(OSError):
        found = os.statvfs(path)
        return found.f_blocks * found.f_frsize
    return 0


def _mounts() -> list[Mount]:
    """Each device once, where it was first mounted."""
    mounts: dict[str, Mount] = {}
    for line in _text("/proc/self/mounts").split("\n"):
        device, path, type, *_ = [*line.split(" "), "", ""]
        if device.startswith("/dev/") and device not in mounts and type != "squashfs":
            path = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
            mounts[device] = Mount(device, path, type, _size(path))
    return list(mounts.values())
