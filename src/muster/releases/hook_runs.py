"""Pure: the HookRun for one event of a render."""

from collections.abc import Sequence

from muster.api.cluster import ManagedCluster
from muster.api.hook_run import SEALING_PURPOSE, TAKE_OVER, HookRunSpec
from muster.api.release import Release, Rollout
from muster.api.times import duration
from muster.formats.packing import pack
from muster.manifests.hooks import TEST, HookContent, hooks_for
from muster.pki.sealing import key_id
from muster.releases.content import Content
from muster.works.layout import is_create_only
from muster.works.sealing import public_key_of, seal_bytes


def run_spec(
    render: Content, event: str, works: Sequence[str], rollout: Rollout, cluster: ManagedCluster
) -> HookRunSpec:
    """Hooks that come before the works need the namespace and a chart's crds/, as helm creates those first."""
    precedes = event in ("pre-install", "pre-upgrade", "pre-rollback")
    setup = [
        manifest
        for manifest in render.objects
        if precedes
        and manifest["kind"] in ("Namespace", "CustomResourceDefinition")
        and is_create_only(manifest)
    ]
    content = pack(
        HookContent(hooks_for(event, render.hooks), setup), f"the {event} hooks and what they need"
    )
    spec = HookRunSpec(event, content, list(works), timeout_seconds=max(round(duration(rollout.deadline)), 1))
    if public_key := public_key_of(cluster):
        spec.content, spec.sealed_to = seal_bytes(content, public_key, SEALING_PURPOSE), key_id(public_key)
    return spec


def is_skipped(release: Release, cluster: str, event: str) -> bool:
    if event == TAKE_OVER:
        return release.spec.take_over is None
    return event != TEST and not release.runs_hooks_on(cluster)


def hook_cause(event: str, message: str) -> str:
    what = "helm's record is being retired" if event == TAKE_OVER else f"its {event} hooks are running"
    return f"{what}: {message}" if message else what
