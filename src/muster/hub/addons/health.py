"""Pure: an add-on's conditions on one cluster, from what its works report."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from muster.addon_templates.configs import desired_hashes, refs_of
from muster.addon_templates.rendering import WORKLOADS
from muster.api import addon as api
from muster.api import work as work_api
from muster.api.addon import ManagedClusterAddOn
from muster.api.conditions import condition, find
from muster.api.meta import Condition
from muster.api.reasons import addon as reasons
from muster.hub.addons.addon_work import AddOnWork, ManifestSummary
from muster.rollout.engine import RolloutState
from muster.works.health import WorkHealth
from muster.works.reports import apply_failures, current_conditions, true_conditions

_HUB_FAILURES = reasons.WORK_NOT_WRITTEN, reasons.PERMISSIONS_FAILED


class _PodCounts(NamedTuple):
    workload: ManifestSummary
    ready: int
    total: int | None  # None until the workload has a status.

    def __str__(self) -> str:
        return f"{self.workload.title} has {self.ready} of {self.total} pods ready"


def manifest_applied_condition(works: Sequence[AddOnWork]) -> Condition | None:
    """None until the agent has reported on the current generation of every work."""
    for work in works:
        if apply_failures(work):
            return condition(api.MANIFEST_APPLIED, False, reasons.MANIFEST_NOT_APPLIED, work.health().message)
    if all(work.applied for work in works):
        return condition(api.MANIFEST_APPLIED, True, reasons.MANIFEST_APPLIED, "Its manifests are applied")
    return None


def available_condition(works: Sequence[AddOnWork]) -> Condition:
    if not works:
        return condition(api.AVAILABLE, None, reasons.WORK_NOT_FOUND, "It has no work yet")
    for work in works:
        exists = find(work.status.conditions, work_api.AVAILABLE)
        if exists is None or exists.status != "True":
            available = False if exists and exists.status == "False" else None
            message = exists.message if exists else "the agent has not reported"
            return condition(
                api.AVAILABLE, available, reasons.WORK_NOT_APPLIED, f"Work {work.name}: {message}"
            )
    for pods in _pod_counts(works):
        if pods.total is None:
            message = f"{pods.workload.title} has no status yet"
            return condition(api.AVAILABLE, None, reasons.NO_PROBE_RESULT, message)
        if pods.ready < (1 if pods.workload.kind == "Deployment" else pods.total):
            return condition(api.AVAILABLE, False, reasons.PROBE_UNAVAILABLE, str(pods))
    return condition(api.AVAILABLE, True, reasons.PROBE_AVAILABLE, "Its workloads are available")


def progressing_condition(
    addon: ManagedClusterAddOn, works: Sequence[AddOnWork], *, templated: bool, nodeless: bool = False
) -> Condition:
    """The add-on's other conditions must be up to date."""
    if pending := _check_configured(addon, works, templated) or _check_applied(works):
        return pending
    # Health counts only until a configuration has first succeeded. A later failure shows in Available.
    succeeded = all(
        entry.last_applied_config == entry.desired_config for entry in addon.status.config_references
    )
    if not succeeded and not nodeless and (pending := _check_healthy(addon, works, templated)):
        return pending
    return _progressing(reasons.COMPLETED, "Its configuration is applied")


def _check_configured(
    addon: ManagedClusterAddOn, works: Sequence[AddOnWork], templated: bool
) -> Condition | None:
    status = addon.status
    supported = {(kind.group, kind.resource) for kind in status.supported_configs}
    if unsupported := [ref.resource for ref in refs_of(addon.spec.configs) if ref.kind not in supported]:
        message = f"The add-on does not support {', '.join(unsupported)}"
        return _progressing(reasons.CONFIGURATION_UNSUPPORTED, message)
    required = {api.MANIFEST_APPLIED: reasons.WAITING_FOR_MANIFEST_APPLIED}
    if not templated and addon.metadata.annotations.get(api.HOSTING_CLUSTER):
        required[api.HOSTING_MANIFEST_APPLIED] = reasons.WAITING_FOR_HOSTING_MANIFEST_APPLIED
    for type, reason in required.items():
        if find(status.conditions, type) is None:
            return _progressing(reason, f"Waiting for the condition {type}")
    for reported in status.conditions:
        if reported.status == "False" and reported.reason in _HUB_FAILURES:
            return _progressing(reasons.FAILED, reported.message)
    hashes = desired_hashes(status.config_references)
    if not all(hashes.values()):
        return _progressing(reasons.PROGRESSING, "Waiting for the hashes of its configuration")
    if (not works and not templated) or not all(work.has_configs(hashes) for work in works):
        return _progressing(reasons.PROGRESSING, "Waiting for its works to be updated to this configuration")
    return None


def _check_applied(works: Sequence[AddOnWork]) -> Condition | None:
    if failing := _worst_of([work.health() for work in works if apply_failures(work)]):
        return failing
    pending = [
        work.name
        for work in works
        if not work.health().applied or work_api.AVAILABLE not in true_conditions(work)
    ]
    if pending:
        return _progressing(
            reasons.PROGRESSING, f"Waiting for {', '.join(pending)} to be applied and available"
        )
    return None


def _check_healthy(
    addon: ManagedClusterAddOn, works: Sequence[AddOnWork], templated: bool
) -> Condition | None:
    if unhealthy := _worst_of([work.health() for work in works]):
        return unhealthy
    available = find(addon.status.conditions, api.AVAILABLE)
    if not templated:  # Many add-ons renew no Lease, and stay Unknown permanently.
        if available and available.status == "False":
            return _progressing(reasons.PROGRESSING, available.message)
        return None
    if works and (available is None or available.status != "True"):
        message = available.message if available else "Waiting for it to be available"
        return _progressing(reasons.PROGRESSING, message)
    # OCM's agent reports no health. There, one ready pod may be of the old version, so all must be ready.
    for pods in _pod_counts(work for work in works if work_api.PROGRESSING not in current_conditions(work)):
        if pods.ready < (pods.total or 0):
            return _progressing(reasons.PROGRESSING, str(pods))
    return None


def _worst_of(results: Sequence[WorkHealth]) -> Condition | None:
    """None if every work has succeeded."""
    for state, reason in (
        (RolloutState.FAILED, reasons.FAILED),
        (RolloutState.PROGRESSING, reasons.PROGRESSING),
    ):
        for health in results:
            if health.state is state:
                return _progressing(reason, health.message)
    return None


def _progressing(reason: str, message: str) -> Condition:
    return condition(api.PROGRESSING, reason == reasons.PROGRESSING, reason, message)


def _pod_counts(works: Iterable[AddOnWork]) -> Iterator[_PodCounts]:
    for work in works:
        for manifest in work.spec.workload.manifests:
            if manifest.identity[:2] in WORKLOADS and not manifest.scaled_to_zero:
                counts = {
                    name: value for name, value in work.feedback(manifest).items() if isinstance(value, int)
                }
                if manifest.kind == "Deployment":
                    ready = counts.get("ReadyReplicas")
                    yield _PodCounts(manifest, ready or 0, counts.get("Replicas", ready))
                else:
                    yield _PodCounts(
                        manifest, counts.get("NumberReady", 0), counts.get("DesiredNumberScheduled")
                    )
