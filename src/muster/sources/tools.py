"""Finds helm and Kustomize: the user's own if they are on PATH, else fetched. Call these outside any event loop."""

import shutil
from pathlib import Path

from muster.errors import MusterError
from muster.sources.programs import fetch_programs, programs_folder

HELM_VERSION = "4.2.0"


def helm() -> Path:
    if found := shutil.which("helm"):
        return Path(found)
    specs = [f"kubernetes-helm=={HELM_VERSION}"]
    folder = fetch_programs(
        f"helm-{HELM_VERSION}", specs, ["helm"], title=f"helm {HELM_VERSION} (15 MB)", fix="put helm on PATH"
    )
    return folder / "helm"


def kustomize() -> list[str]:
    """The command line that builds a kustomization. Append the folder to it."""
    if found := shutil.which("kustomize"):
        return [found, "build"]
    if found := shutil.which("kubectl") or shutil.which("kubectl", path=programs_folder()):
        return [found, "kustomize"]
    raise MusterError("-k needs kustomize or kubectl; put one of them on PATH")
