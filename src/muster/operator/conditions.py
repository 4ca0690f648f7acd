"""Turns a Deployment's state into conditions of a ClusterManager or Klusterlet."""

from typing import NamedTuple

from muster.api.conditions import condition
from muster.api.meta import Condition, Document
from muster.api.operator import PROGRESSING
from muster.install.progress import DeploymentProgress


class DegradedReasons(NamedTuple):
    functional: str
    no_deployment: str
    unavailable_pods: str


def describe(deployment: Document | None) -> str:
    return (
        f"Deployment {deployment.key}: {DeploymentProgress.of(deployment)}"
        if deployment
        else "There is no Deployment"
    )


def degraded(type: str, deployment: Document | None, reasons: DegradedReasons) -> Condition:
    if deployment is None:
        return condition(type, True, reasons.no_deployment, describe(deployment))
    progress = DeploymentProgress.of(deployment)
    healthy = progress.available >= max(progress.wanted, 1)
    reason = reasons.functional if healthy else reasons.unavailable_pods
    return condition(type, not healthy, reason, describe(deployment))


def progressing(deployment: Document | None, *, done_reason: str, rolling_reason: str) -> Condition:
    done = deployment is not None and DeploymentProgress.of(deployment).done
    return condition(PROGRESSING, not done, done_reason if done else rolling_reason, describe(deployment))
