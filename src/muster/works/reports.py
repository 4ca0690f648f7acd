"""Pure: reads what an agent has reported on a work. Only a report on the current generation counts."""

from collections.abc import Sequence
from typing import NamedTuple

from muster.api import work as api
from muster.api.conditions import find
from muster.api.meta import Condition, Object
from muster.api.reasons import work as reasons
from muster.api.release import RETAINED
from muster.api.times import unix_time
from muster.api.work import ManifestStatus, ManifestWork, ResourceMeta, WorkSummary
from muster.manifests.identity import Identity
from muster.manifests.secrets import masked_message
from muster.works import ocm_agent

AnyWork = WorkSummary | ManifestWork

_BUILT_IN_HEALTH = reasons.HEALTHY, reasons.PROGRESSING, reasons.DEGRADED, reasons.NODELESS


class ApplyFailure(NamedTuple):
    reason: str
    message: str
    manifest: ResourceMeta | None = None  # None if the failure is the whole work's.


def is_current(condition: Condition, work: Object) -> bool:
    """A condition that names no generation can only be trusted on a work that has had no other."""
    return (condition.observed_generation or 1) == work.metadata.generation


def current_conditions(work: AnyWork) -> dict[str, Condition]:
    return _current(work.status.conditions, work)


def true_conditions(work: AnyWork) -> set[str]:
    return {type for type, condition in current_conditions(work).items() if condition.status == "True"}


def transition_time(condition: Condition) -> float | None:
    try:
        return unix_time(condition.last_transition_time)
    except ValueError:  # One cluster's odd timestamp must not stop the rollout for the others.
        return None


def has_built_in_health(work: AnyWork) -> bool:
    """Whether Muster's agent has judged the work by its own table, and not by condition rules."""
    progressing = current_conditions(work).get(api.PROGRESSING)
    return progressing is not None and progressing.reason in _BUILT_IN_HEALTH


def is_from_muster_agent(work: AnyWork) -> bool:
    """Whether the last report, on any generation, shows Muster's agent. Condition rules can hide that."""
    progressing = find(work.status.conditions, api.PROGRESSING)
    return progressing is not None and progressing.reason in _BUILT_IN_HEALTH


def identity_of(meta: ResourceMeta) -> Identity:
    return meta.group, meta.kind, meta.namespace, meta.name


def applied_objects(work: ManifestWork) -> set[Identity]:
    """An agent reports no namespace for a cluster-scoped kind, whatever the manifest says."""
    return {
        identity_of(manifest.resource_meta)
        for manifest in work.status.resource_status.manifests
        if (applied := find(manifest.conditions, api.APPLIED))
        if applied.status == "True" and is_current(applied, work)
    }


def apply_failures(work: AnyWork, manifests: Sequence[ManifestStatus] = ()) -> list[ApplyFailure]:
    """The failures of these of its manifests, or else the work's own. Empty if it is applied or unreported."""
    overall = _apply_failure(current_conditions(work), None)
    if overall is None:
        return []
    failures = [_apply_failure(_current(entry.conditions, work), entry.resource_meta) for entry in manifests]
    found, retained = list(filter(None, failures)), retained_ordinals(work)
    return [x for x in found if x.manifest and x.manifest.ordinal not in retained] if found else [overall]


def retained_ordinals(work: Object) -> set[int]:
    """The manifests that only keep their objects from being pruned. They are neither written nor judged."""
    return {int(text) for text in work.metadata.annotations.get(RETAINED, "").split(",") if text.isdecimal()}


def deviation(work: AnyWork) -> Condition | None:
    """Says where an applied work's objects differ from its manifests all the same."""
    conditions = current_conditions(work)
    return next(filter(None, map(conditions.get, (api.CONTESTED, api.OBJECTS_PAUSED, api.ADJUSTED))), None)


def deletion_blocker(work: AnyWork) -> Condition | None:
    """What the deletion of the work, or of objects that it has dropped, is waiting for."""
    return current_conditions(work).get(api.DELETION_BLOCKED)


def _current(conditions: Sequence[Condition], work: Object) -> dict[str, Condition]:
    return {condition.type: condition for condition in conditions if is_current(condition, work)}


def _apply_failure(conditions: dict[str, Condition], manifest: ResourceMeta | None) -> ApplyFailure | None:
    applied = conditions.get(api.APPLIED)
    if applied is None or applied.status == "True":
        return None
    if typed := conditions.get(api.APPLY_FAILED):
        return ApplyFailure(typed.reason, applied.message, manifest)
    reason, message = ocm_agent.classify(applied.message or "it is not applied")
    return ApplyFailure(reason, masked_message(message), manifest)  # It goes on into a release's status.
