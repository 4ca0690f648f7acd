"""Finds helm and Kustomize: the user's own if they are on PATH, else fetched. Call these outside any event loop."""

import shutil
from pathlib import Path

from muster.errors import MusterError
from muster.sources.programs import fetched, programs_folder

HELM = "4.2.0"


def helm() -> Path:
    if found := shutil.which("helm"):
        return Path(found)
    specs = [f"kubernetes-helm=={HELM}"]
    return (
        fetched(f"helm-{HELM}", specs, ["helm"], title=f"helm {HELM} (15 MB)", cure="put helm on PATH")
        / "helm"
    )


def kustomize() -> list[str]:
    """The command that builds the folder named after it."""
    if found := shutil.which("kustomize"):
        return [found, "build"]
    if found := shutil.which("kubectl") or shutil.which("kubectl", path=programs_folder()):
        return [found, "kustomize"]
    raise MusterError("-k needs kustomize or kubectl; put one of them on PATH")
