"""The state that the steps of one reconcile share."""

from dataclasses import dataclass, field

from muster.api.conditions import condition
from muster.api.meta import Condition
from muster.api.operator import APPLIED, DELETING
from muster.api.reasons import operator as reasons
from muster.operator.cluster_applier import ClusterApplier

# Timers do not follow the wall clock, by which certificates and tokens expire, so none is set for longer.
RESYNC_SECONDS = 3600


@dataclass
class ReconcileContext:
    home: ClusterApplier  # For the cluster that the operator runs on.
    conditions: list[Condition] = field(default_factory=list)
    failure_type: str = APPLIED
    failure_reason: str = reasons.APPLY_FAILED
    applied: bool = False  # Every object was applied, so the inventory is complete.
    removed: bool = False  # Everything was cleaned up, so the finalizer can go.
    requeue_seconds: float = RESYNC_SECONDS

    def on_failure(self, reason: str, type: str = APPLIED) -> None:
        """Sets the reason and condition type with which an error in the following steps is reported."""
        self.failure_type, self.failure_reason = type, reason

    def report(self, type: str, status: bool, reason: str, message: str) -> None:
        self.conditions.append(condition(type, status, reason, message))

    def requeue_after(self, seconds: float) -> None:
        self.requeue_seconds = min(self.requeue_seconds, max(seconds, 0.2))

    def block_deletion(self, reason: str, message: str, retry_seconds: float) -> None:
        self.report(DELETING, False, reason, message)
        self.requeue_after(retry_seconds)

    async def stop_pods(self, role: str) -> bool:
        """Deletes the Deployments. Returns whether their pods have terminated."""
        if pod := await self.home.delete_deployments(role):
            self.block_deletion(reasons.PODS_REMAIN, f"Waiting for the pod {pod} to terminate", 1)
        return not pod
