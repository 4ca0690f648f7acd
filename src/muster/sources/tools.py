"""Finds the programs that read sources, and fetches them if need be. These functions block."""

import os
import shutil
from pathlib import Path

from muster.errors import MusterError
from muster.sources.programs import fetch_programs, programs_folder

# Each one's package and version on conda-forge.
PACKAGES = {
    "helm": ("kubernetes-helm", "4.2.0"),
    "kustomize": ("kustomize", "5.8.1"),
    "sops": ("go-sops", "3.13.1"),
    "cosign": ("cosign", "3.0.4"),
    "git": ("git", "2.56.0"),
    "ssh": ("openssh", "10.5p1"),
    "ssh-keygen": ("openssh", "10.5p1"),
    "gpg": ("gnupg", "2.5.18"),
}


def installed(name: str) -> Path:
    """The one on PATH, or else the tested version."""
    return Path(shutil.which(name) or pinned(name))


def pinned(name: str) -> Path:
    """$MUSTER_NAME, or else the tested version. What is on PATH may be a wrapper, which cannot run confined."""
    if given := os.environ.get(variable(name)):
        if not (found := shutil.which(given)):
            raise MusterError(
                f"${variable(name)} ({given}) is not a program; unset it to have {name} fetched"
            )
        return Path(found).resolve()
    return fetched(name)


def fetched(name: str) -> Path:
    package, version = PACKAGES[name]
    title, fix = f"{name} {version}", f"set {variable(name)} to {name}'s path"
    folder = f"{name.partition('-')[0]}-{version}"
    return fetch_programs(folder, [f"{package}=={version}"], [name], title=title, fix=fix) / name


def variable(name: str) -> str:
    return f"MUSTER_{name.upper().replace('-', '_')}"


def kustomize() -> list[str]:
    """The user's own command line that builds a kustomization. Append the folder to it."""
    if found := shutil.which("kustomize"):
        return [found, "build"]
    if found := shutil.which("kubectl") or shutil.which("kubectl", path=programs_folder()):
        return [found, "kustomize"]
    raise MusterError("-k needs kustomize or kubectl; put one of them on PATH")
