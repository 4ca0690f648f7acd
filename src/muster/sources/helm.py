"""Renders a chart with the real helm. It blocks, so call it outside any event loop."""

import re
from collections.abc import Sequence

from muster.api.release import REPLACE
from muster.errors import MusterError
from muster.manifests.manifest import Manifest
from muster.sources import tools
from muster.sources.runner import parse_rendered, run_renderer

_HOOK_ANNOTATION = "helm.sh/hook"
_DELIVERED_HOOKS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


def from_chart(
    release: str,
    chart: str,
    namespace: str,
    *,
    values: Sequence[str],
    settings: Sequence[str],
    version: str | None,
) -> tuple[list[Manifest], list[str]]:
    """The chart's objects, and a note on manifest of its hooks.

    Hooks are not run in helm's order. Install and upgrade hooks become ordinary objects, which are replaced when
    they change, as with helm. The others, such as delete hooks, could do harm at install time and are left out.
    """
    command = [str(tools.helm()), "template", "--include-crds", f"--namespace={namespace}"]
    # helm reads this option as a line of CSV.
    command += ['--values="{}"'.format(path.replace('"', '""')) for path in values]
    command += [f"--set={setting}" for setting in settings]
    command += [f"--version={version}"] if version else []
    output = run_renderer("helm", [*command, "--", release, chart])
    # Some versions of helm print what they pulled to standard output.
    output = re.sub(rb"\A((Pulled|Digest): .*\n)+", b"", output)
    manifests, notes = [], []
    for manifest in parse_rendered(output, f"helm template {chart}"):
        annotations = manifest.body["metadata"].get("annotations") or {}
        if hooks := annotations.get(_HOOK_ANNOTATION):
            description = f"The {hooks} hook {manifest.body['kind']} {manifest.body['metadata']['name']}"
            if not _DELIVERED_HOOKS & set(hooks.replace(",", " ").split()):
                notes.append(f"{description} is left out.")
                continue
            notes.append(f"{description} is delivered with the other objects, not before or after them.")
            if manifest.body["kind"] in ("Job", "Pod"):
                annotations.setdefault(REPLACE, "true")
        manifests.append(manifest)
    if not manifests:
        raise MusterError(f"the chart {chart} has only hooks that are left out")
    return manifests, notes
