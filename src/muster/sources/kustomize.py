"""Builds a kustomization with the real Kustomize. It blocks, so call it outside any event loop."""

from pathlib import Path

from muster.errors import MusterError
from muster.manifests.manifest import Manifest
from muster.sources import tools
from muster.sources.runner import parse_rendered, run_renderer


def from_kustomize(folder: str) -> list[Manifest]:
    if not Path(folder).is_dir():
        raise MusterError(f"{folder} is not a folder; -k takes one that holds a kustomization.yaml")
    output = run_renderer("kustomize", [*tools.kustomize(), str(Path(folder).absolute())])
    return parse_rendered(output, f"kustomize {folder}")
