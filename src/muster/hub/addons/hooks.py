"""Pure: an add-on's pre-delete hooks: how they are stored, how long they may take, and whether they have succeeded."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from muster.addon_templates.rendering import InvalidTemplate, hook_timeout
from muster.api.addon import ManagedClusterAddOn
from muster.api.meta import Json, Model
from muster.api.reasons import addon as reasons
from muster.api.times import unix_time
from muster.api.work import AVAILABLE, COMPLETE
from muster.hub.addons.addon_work import AddOnWork
from muster.rollout.engine import RolloutState
from muster.works.reports import apply_failures, true_conditions

# On the deploy works: the hooks of the installed version, which must outlive their template.
STORED_HOOKS = "fleet.muster.dev/pre-delete"
MAX_HOOK_BYTES = 128 * 1024  # Half of Kubernetes' limit for all of an object's annotations.


class _StoredHooks(Model):
    version: int
    manifests: list[Json]


class HookStatus(NamedTuple):
    completed: bool
    message: str
    failure: str = ""  # The reason for the condition HookFailed, if waiting will not help.


def hooks_annotation(hooks: list[Json]) -> dict[str, str | None]:
    text = msgspec.json.encode(_StoredHooks(1, hooks))
    if len(text) > MAX_HOOK_BYTES:
        raise InvalidTemplate(f"the pre-delete hooks are over the limit of {MAX_HOOK_BYTES:,} bytes")
    return {STORED_HOOKS: text.decode() if hooks else None}


def stored_hooks(works: Sequence[AddOnWork]) -> list[Json] | None:
    for work in works:
        if text := work.metadata.annotations.get(STORED_HOOKS):
            try:
                stored = msgspec.json.decode(text, type=_StoredHooks)
            except msgspec.DecodeError:
                continue
            if stored.version == 1:
                return stored.manifests
    return None


def hook_deadline(addon: ManagedClusterAddOn, hooks: Sequence[Json]) -> float | None:
    """The Unix time after which the deletion stops waiting. There is one only if every hook sets a timeout."""
    timeouts = [timeout for hook in hooks if (timeout := hook_timeout(hook)) is not None]
    if not hooks or len(timeouts) < len(hooks):
        return None
    return unix_time(addon.metadata.deletion_timestamp or "") + max(timeouts)


def hook_status(work: AddOnWork) -> HookStatus:
    if apply_failures(work):
        health = work.health()
        failure = reasons.HOOK_NOT_APPLIED if health.state is RolloutState.FAILED else ""
        return HookStatus(False, f"The hooks cannot be applied: {health.message}", failure)
    hooks, running = work.spec.workload.manifests, []
    for hook in hooks:
        values = work.feedback(hook)
        if values.get("JobFailed") == "True" or values.get("PodPhase") == "Failed":
            return HookStatus(False, f"The hook {hook.title} has failed", reasons.HOOK_RUN_FAILED)
        if values.get("JobComplete") != "True" and values.get("PodPhase") != "Succeeded":
            running.append(hook.title)
    if running or not hooks or not {AVAILABLE, COMPLETE} & true_conditions(work):
        return HookStatus(False, f"Waiting for {', '.join(running) or work.name}")
    return HookStatus(True, "The hooks have succeeded")
