"""Waits until an operator, and the hub or agent that it installs, are running."""

from functools import partial

from muster.admin.operators.waiting import Pending, Waiter
from muster.api import builtin, klusterlet
from muster.api.conditions import find
from muster.api.operator import APPLIED, SETTINGS_SUPPORTED
from muster.api.reasons import operator as reasons
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import AGENT, Side
from muster.install.progress import DeploymentProgress, find_pod_problem
from muster.kube.client import Client
from muster.pki.identity import PENDING_SECRET

_PERMANENT_POD_REASONS = "InvalidImageName", "ErrImageNeverPull"  # The kubelet's.
_PERMANENT_APPLY_REASONS = reasons.INVALID_SPEC, reasons.UNSUPPORTED_SETTINGS, reasons.OCM_IS_RUNNING


async def wait_for_operator(client: Client, side: Side, namespace: str, image: str, waiter: Waiter) -> None:
    await waiter.until(partial(_check_rollout, client, side.operator_name, namespace, image))


async def wait_for_installation(client: Client, side: Side, name: str, image: str, waiter: Waiter) -> None:
    """Waits until a ClusterManager or Klusterlet is applied, and its pods run the image."""

    async def check() -> Pending | None:
        owner = await client.get(side.resource, name)
        applied = find(owner.status.conditions, APPLIED) if owner.status else None
        if applied is None or applied.observed_generation != owner.metadata.generation:
            return Pending(f"Waiting for the operator to apply the {side.resource.kind} {name}")
        if applied.status != "True":
            return Pending(
                f"{name} is not applied: {applied.message}", applied.reason in _PERMANENT_APPLY_REASONS
            )
        for deployment in owner.status.generations:
            if pending := await _check_rollout(client, deployment.name, deployment.namespace, image):
                return pending
        supported = find(owner.status.conditions, SETTINGS_SUPPORTED)
        if supported and supported.status != "True":
            waiter.report(f"Not in effect: {supported.message}")
        return None

    await waiter.until(check)


async def wait_for_join_request(client: Client, name: str, waiter: Waiter) -> None:
    """Waits until a Klusterlet's agent has asked its hub to join, or has joined already."""

    async def check() -> Pending | None:
        owner = await client.get(AGENT.resource, name)
        degraded = find(owner.status.conditions, klusterlet.HUB_CONNECTION_DEGRADED)
        if degraded is None:
            return Pending("Waiting for the operator to probe the hub")
        if degraded.status == "False":
            return None
        bootstrap_reason, _, identity_reason = degraded.reason.partition(",")
        if bootstrap_reason != reasons.BOOTSTRAP_SECRET_FUNCTIONAL:
            rejected = bootstrap_reason == reasons.BOOTSTRAP_SECRET_UNAUTHORIZED
            return Pending(f"The cluster cannot ask to join: {degraded.message}", rejected)
        if identity_reason == reasons.HUB_KUBECONFIG_UNAUTHORIZED:
            return None  # It has a certificate, and the hub has to accept it again.
        if await client.find(builtin.SECRETS, PENDING_SECRET, owner.status.generations[0].namespace):
            return None
        return Pending("Waiting for the agent to ask to join")

    await waiter.until(check)


async def _check_rollout(client: Client, name: str, namespace: str, image: str) -> Pending | None:
    deployment = await client.find(DEPLOYMENTS, name, namespace)
    if deployment is None or (progress := DeploymentProgress.of(deployment)).image != image:
        return Pending(f"Waiting for the operator to update the image of {name}")
    if progress.done:
        return None
    problem = await find_pod_problem(client, deployment)
    permanent = problem is not None and problem.reason in _PERMANENT_POD_REASONS
    return Pending(f"Waiting for {name}: {problem or progress}", permanent)
