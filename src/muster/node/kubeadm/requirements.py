"""What a version of Kubernetes needs of a machine: its cgroups, and its containerd."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from muster.api.kubeadm import KubeadmOverrides, version_numbers
from muster.node.actions import ActionRefused
from muster.node.context import ActionContext

# From each version of Kubernetes on, the oldest containerd that it works with.
_OLDEST_CONTAINERD = {(1, 31): (1, 6), (1, 35): (1, 7), (1, 36): (2, 0)}
_NEEDS_CGROUP_V2 = (1, 35)


def version_problems(
    version: str, overrides: KubeadmOverrides, has_cgroup_v2: bool, containerd: tuple[int, ...] | None
) -> Iterator[str]:
    """Pure. `containerd` is None if it is yet to be installed."""
    wanted = version_numbers(version)
    allows_v1 = overrides.kubelet_configuration.get("failCgroupV1") is False
    if wanted >= _NEEDS_CGROUP_V2 and not has_cgroup_v2 and not allows_v1:
        yield f"Kubernetes {version} needs cgroup v2: boot with systemd.unified_cgroup_hierarchy=1"
    oldest = max((needed for first, needed in _OLDEST_CONTAINERD.items() if wanted >= first), default=())
    ignored = {name.lower() for name in overrides.ignore_preflight_errors} & {
        "containerruntimeversion",
        "all",
    }
    if containerd and containerd < oldest and not ignored:
        yield f"Kubernetes {version} needs containerd {_dotted(oldest)} or later, and this is {_dotted(containerd)}"


async def machine_problems(
    context: ActionContext, version: str, overrides: KubeadmOverrides, containerd: Path | None = None
) -> list[str]:
    """`containerd` is the one that is about to be installed, if any."""
    program = containerd or shutil.which("containerd")
    release = await release_of(context, program) if program else None
    return list(
        version_problems(version, overrides, Path("/sys/fs/cgroup/cgroup.controllers").exists(), release)
    )


async def release_of(context: ActionContext, program: str | Path) -> tuple[int, ...]:
    """It also shows that the program runs here, which one that needs a newer glibc does not."""
    done = await context.run(program, "--version", check=False)
    if not done.ok:
        glibc = re.search(r"GLIBC_([\d.]+)' not found", done.stderr)
        cause = f"it needs glibc {glibc[1]}; use a static build" if glibc else done.stderr.strip()[-300:]
        raise ActionRefused(f"{Path(program).name} does not run on this machine: {cause}")
    if not (found := re.search(r"\d+\.\d+\.\d+", done.stdout)):
        raise ActionRefused(f"{Path(program).name} does not say which version it is")
    return version_numbers(found[0])


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
