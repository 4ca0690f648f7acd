"""Manifests from Kustomize and from helm charts, rendered by the real programs. Call these outside any event loop."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from muster.api.release import REPLACE
from muster.errors import MusterError
from muster.manifests.manifest import Manifest
from muster.sources import tools
from muster.sources.files import parse_manifests

_HOOK = "helm.sh/hook"
_DELIVERED_HOOKS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


def from_kustomize(folder: str) -> list[Manifest]:
    if not Path(folder).is_dir():
        raise MusterError(f"{folder} is not a folder; -k takes one that holds a kustomization.yaml")
    return _objects(
        _run("kustomize", [*tools.kustomize(), str(Path(folder).absolute())]), f"kustomize {folder}"
    )


def from_chart(
    release: str,
    chart: str,
    namespace: str,
    *,
    values: Sequence[str],
    settings: Sequence[str],
    version: str | None,
) -> tuple[list[Manifest], list[str]]:
    """The chart's objects, and a note on each of its hooks.

    Nothing runs helm's hooks at their moments. Those for installs and upgrades become ordinary objects, which
    are replaced when they change, as helm would. The others would do harm if they ran now, and are left out.
    """
    command = [str(tools.helm()), "template", "--include-crds", f"--namespace={namespace}"]
    # helm reads this option as a line of CSV.
    command += ['--values="{}"'.format(each.replace('"', '""')) for each in values]
    command += [f"--set={each}" for each in settings]
    output = _run("helm", [*command, *([f"--version={version}"] if version else []), "--", release, chart])
    # Some versions of helm say on standard output what they pulled.
    output = re.sub(rb"\A((Pulled|Digest): .*\n)+", b"", output)
    manifests, notes = [], []
    for each in _objects(output, f"helm template {chart}"):
        annotations = each.body["metadata"].get("annotations") or {}
        if hooks := annotations.get(_HOOK):
            what = f"The {hooks} hook {each.body['kind']} {each.body['metadata']['name']}"
            if not _DELIVERED_HOOKS & set(hooks.replace(",", " ").split()):
                notes.append(f"{what} is left out.")
                continue
            notes.append(f"{what} is delivered with the other objects, not before or after them.")
            if each.body["kind"] in ("Job", "Pod"):
                annotations.setdefault(REPLACE, "true")
        manifests.append(each)
    if not manifests:
        raise MusterError(f"the chart {chart} has only hooks that are left out")
    return manifests, notes


def _objects(output: bytes, source: str) -> list[Manifest]:
    if not (manifests := parse_manifests(output, f"<{source}>")):
        raise MusterError(f"{source} gives no Kubernetes objects")
    return manifests


def _run(name: str, command: Sequence[str]) -> bytes:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("Use --debug flag")[0]
        cause = " ".join(re.sub(r"(?is)\A.*?^error: ", "", said, count=1, flags=re.M).split())[:600]
        raise MusterError(f"{name} failed: {cause or f'exit status {done.returncode}'}")
    return done.stdout
