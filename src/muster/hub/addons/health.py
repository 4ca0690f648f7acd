"""Pure: an add-on's conditions on one cluster, from what its works report."""

from collections.abc import Iterator, Sequence

from muster.api import addon as api
from muster.api.addon import ManagedClusterAddOn
from muster.api.conditions import condition, find
from muster.api.meta import Condition
from muster.hub.addons.configs import recorded, refs
from muster.hub.addons.plan import FAILED
from muster.hub.addons.render import WORKLOADS
from muster.hub.addons.works import AddOnWork, Head
from muster.works.reports import current_conditions, true_conditions

COMPLETED = "Completed"
UNWRITTEN = "ManifestWorkApplyFailed"  # The hub could not render or write a work.


def manifest_applied(works: Sequence[AddOnWork]) -> Condition | None:
    """None until the agent has reported on the works as they are now."""
    for work in works:
        if cause := apply_failure(work):
            return condition(api.MANIFEST_APPLIED, False, "AddonManifestAppliedFailed", cause)
    if all(work.applied for work in works):
        return condition(api.MANIFEST_APPLIED, True, "AddonManifestApplied", "Its manifests are applied")
    return None


def apply_failure(work: AddOnWork) -> str:
    applied = current_conditions(work).get("Applied")
    if applied is None or applied.status != "False":
        return ""
    causes = [
        f"{each.resource_meta.kind} {each.resource_meta.name}: {own.message}"
        for each in work.status.resource_status.manifests
        if (own := find(each.conditions, "Applied")) and own.status == "False"
    ]
    return "; ".join(causes[:3]) or applied.message or applied.reason


def availability(works: Sequence[AddOnWork]) -> Condition:
    if not works:
        return condition(api.AVAILABLE, None, "WorkNotFound", "It has no work yet")
    for work in works:
        exists = find(work.status.conditions, "Available")
        if exists is None or exists.status != "True":
            holds = False if exists and exists.status == "False" else None
            message = exists.message if exists else "the agent has not reported"
            return condition(api.AVAILABLE, holds, "WorkNotApplied", f"Work {work.name}: {message}")
    for head, ready, total in _workloads(works):
        title = f"{head.kind} {head.metadata.name}"
        if total is None:
            return condition(api.AVAILABLE, None, "NoProbeResult", f"{title} has no status yet")
        if ready < (1 if head.kind == "Deployment" else total):
            return condition(
                api.AVAILABLE, False, "ProbeUnavailable", f"{title} has {ready} of {total} pods ready"
            )
    return condition(api.AVAILABLE, True, "ProbeAvailable", "Its workloads are available")


def _workloads(works: Sequence[AddOnWork]) -> Iterator[tuple[Head, int, int | None]]:
    """Each with its ready pods, and all of its pods if it has reported."""
    for work in works:
        for head in work.spec.workload.manifests:
            if head.identity[:2] in WORKLOADS and not head.scaled_to_zero:
                counts = {name: x for name, x in work.feedback(head).items() if isinstance(x, int)}
                if head.kind == "Deployment":
                    ready = counts.get("ReadyReplicas")
                    yield head, ready or 0, counts.get("Replicas", ready)
                else:
                    yield head, counts.get("NumberReady", 0), counts.get("DesiredNumberScheduled")


def progressing(
    addon: ManagedClusterAddOn, works: Sequence[AddOnWork], *, templated: bool, nodeless: bool = False
) -> Condition:
    """`addon` has its other conditions up to date."""
    status = addon.status

    def verdict(reason: str, message: str) -> Condition:
        return condition(api.PROGRESSING, reason == api.PROGRESSING, reason, message)

    supported = {(each.group, each.resource) for each in status.supported_configs}
    if unsupported := [ref.resource for ref in refs(addon.spec.configs) if ref.kind not in supported]:
        return verdict("ConfigurationUnsupported", f"The add-on takes no {', '.join(unsupported)}")
    hosted = not templated and addon.metadata.annotations.get(api.HOSTING_CLUSTER)
    for type in (api.MANIFEST_APPLIED, *(["HostingManifestApplied"] if hosted else [])):
        if find(status.conditions, type) is None:
            return verdict(f"WaitingFor{type}", f"Waiting for the condition {type}")
    for each in status.conditions:
        if each.status == "False" and each.reason in (UNWRITTEN, "SetPermissionFailed"):
            return verdict(FAILED, each.message)
    configs = recorded(status.config_references)
    if not all(configs.values()):
        return verdict(api.PROGRESSING, "Waiting for the hashes of its configuration")
    if (not works and not templated) or not all(work.carries(configs) for work in works):
        return verdict(api.PROGRESSING, "Waiting for its works to take this configuration")
    if cause := next(filter(None, map(apply_failure, works)), ""):
        return verdict(FAILED, cause)
    if late := [work.name for work in works if not {"Applied", "Available"} <= true_conditions(work)]:
        return verdict(api.PROGRESSING, f"Waiting for {', '.join(late)} to be applied and available")
    # Health is asked once of each configuration. Later trouble is for Available to tell.
    proven = all(each.last_applied_config == each.desired_config for each in status.config_references)
    if not proven and not nodeless and (unwell := _unwell(addon, works, templated)):
        return verdict(*unwell)
    return verdict(COMPLETED, "Its configuration is applied")


def _unwell(
    addon: ManagedClusterAddOn, works: Sequence[AddOnWork], templated: bool
) -> tuple[str, str] | None:
    for type, reason in (("Degraded", FAILED), ("Progressing", api.PROGRESSING)):
        for work in works:
            if type in true_conditions(work):
                return reason, current_conditions(work)[type].message
    available = find(addon.status.conditions, api.AVAILABLE)
    if not templated:  # Many add-ons keep no lease, and stay Unknown for good.
        return (api.PROGRESSING, available.message) if available and available.status == "False" else None
    if works and (available is None or available.status != "True"):
        return api.PROGRESSING, available.message if available else "Waiting for it to be available"
    # OCM's agent judges no health. There, a ready pod of the old version must not vouch for the new one.
    for head, ready, total in _workloads(
        [work for work in works if "Progressing" not in current_conditions(work)]
    ):
        if ready < (total or 0):
            return api.PROGRESSING, f"{head.kind} {head.metadata.name} has {ready} of {total} pods ready"
    return None


def hook_outcome(work: AddOnWork) -> tuple[bool, str]:
    """Whether every hook has succeeded, and if not, why."""
    if cause := apply_failure(work):
        return False, f"The hooks cannot be applied: {cause}"
    heads, waiting = work.spec.workload.manifests, []
    for head in heads:
        values, title = work.feedback(head), f"{head.kind} {head.metadata.name}"
        if values.get("JobFailed") == "True" or values.get("PodPhase") == "Failed":
            return False, f"The hook {title} has failed"
        if values.get("JobComplete") != "True" and values.get("PodPhase") != "Succeeded":
            waiting.append(title)
    if waiting or not heads or not {"Available", "Complete"} & true_conditions(work):
        return False, f"Waiting for {', '.join(waiting) or work.name}"
    return True, "The hooks have succeeded"
