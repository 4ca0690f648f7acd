"""Finds helm and Kustomize, and fetches them if need be. Call these outside any event loop."""

import os
import shutil
from pathlib import Path

from muster.errors import MusterError
from muster.sources.programs import fetch_programs, programs_folder

HELM_VERSION = "4.2.0"


def helm() -> Path:
    """For pulling and packaging charts, which needs the user's repositories, logins and plugins."""
    return Path(shutil.which("helm") or rendering_helm())


def rendering_helm() -> Path:
    """$MUSTER_HELM, or else the tested version. What is on PATH may be a wrapper, which cannot run confined."""
    if given := os.environ.get("MUSTER_HELM"):
        if not (found := shutil.which(given)):
            raise MusterError(f"$MUSTER_HELM ({given}) is not a program; unset it to have helm fetched")
        return Path(found).resolve()
    return fetched_helm()


def fetched_helm() -> Path:
    specs, fix = [f"kubernetes-helm=={HELM_VERSION}"], "set MUSTER_HELM to helm's path"
    return (
        fetch_programs(f"helm-{HELM_VERSION}", specs, ["helm"], title=f"helm {HELM_VERSION} (15 MB)", fix=fix)
        / "helm"
    )


def kustomize() -> list[str]:
    """The command line that builds a kustomization. Append the folder to it."""
    if found := shutil.which("kustomize"):
        return [found, "build"]
    if found := shutil.which("kubectl") or shutil.which("kubectl", path=programs_folder()):
        return [found, "kustomize"]
    raise MusterError("-k needs kustomize or kubectl; put one of them on PATH")
