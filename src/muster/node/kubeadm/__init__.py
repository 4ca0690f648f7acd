"""The actions that make a machine part of a kubeadm cluster, maintain it, and reset it."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from muster.api import kubeadm_steps as steps
from muster.node.actions import Action, ActionOutputs
from muster.node.context import ActionContext
from muster.node.kubeadm import (
    backup,
    certificates,
    cluster_agent,
    draining,
    health,
    precheck,
    provisioning,
    recovery,
    reset,
    restoring,
    upgrade,
)
from muster.node.kubeadm.machine import Machine

Parameters = TypeVar("Parameters", bound=steps.StepParameters)


def _as_member(
    parameters: type[Parameters], run: Callable[[Machine, Parameters], Awaitable[ActionOutputs | None]]
) -> Action[Parameters]:
    async def checked(context: ActionContext, step: Parameters) -> ActionOutputs | None:
        return await run(Machine.of(context, step), step)

    return Action(parameters, checked)


ACTIONS: dict[str, Action[Any]] = {
    "kubeadm.precheck": Action(steps.PrepareParameters, precheck.precheck),
    "kubeadm.prepare": Action(steps.PrepareParameters, provisioning.prepare),
    "kubeadm.reset": Action(steps.StepParameters, reset.reset),
    "kubeadm.lost": Action(steps.RecoverParameters, recovery.confirm_loss),
    "kubeadm.fetch": Action(steps.RecoverParameters, recovery.fetch),
    "kubeadm.recover": _as_member(steps.RecoverParameters, recovery.recover),
    "kubeadm.recovered": _as_member(steps.StepParameters, recovery.finish),
    "kubeadm.label": _as_member(steps.LabelParameters, provisioning.label),
    "kubeadm.answer": _as_member(steps.StepParameters, health.confirm_membership),
    "kubeadm.configure": _as_member(steps.ConfigureParameters, provisioning.configure),
    "kubeadm.upload": _as_member(steps.ConfigureParameters, provisioning.upload),
    "kubeadm.init": _as_member(steps.InitParameters, provisioning.init),
    "kubeadm.apply": _as_member(steps.ApplyParameters, provisioning.apply),
    "kubeadm.invite": _as_member(steps.InviteParameters, provisioning.invite),
    "kubeadm.join": _as_member(steps.JoinParameters, provisioning.join),
    "kubeadm.check": _as_member(steps.CheckParameters, health.check),
    "kubeadm.agent": _as_member(steps.AgentParameters, cluster_agent.start),
    "kubeadm.drain": _as_member(steps.NodesParameters, draining.drain),
    "kubeadm.uncordon": _as_member(steps.CheckParameters, draining.uncordon),
    "kubeadm.forget": _as_member(steps.NodesParameters, draining.remove_nodes),
    "kubeadm.stage": _as_member(steps.StageParameters, upgrade.stage),
    "kubeadm.upgrade": _as_member(steps.UpgradeParameters, upgrade.control_plane),
    "kubeadm.kubelet": _as_member(steps.UpgradeParameters, upgrade.kubelet),
    "kubeadm.renew": _as_member(steps.StepParameters, certificates.renew),
    "kubeadm.reload": _as_member(steps.StepParameters, certificates.reload),
    "kubeadm.save": _as_member(steps.SaveParameters, backup.save),
    "kubeadm.store": _as_member(steps.UploadParameters, backup.store),
    "kubeadm.prune": _as_member(steps.PruneParameters, backup.prune),
    "kubeadm.unpack": _as_member(steps.RestoreParameters, restoring.unpack),
    "kubeadm.stop": _as_member(steps.StepParameters, restoring.stop),
    "kubeadm.restore": _as_member(steps.RestoreParameters, restoring.restore),
    "kubeadm.rejoin": _as_member(steps.RestoreParameters, restoring.rejoin),
    "kubeadm.restart": _as_member(steps.StepParameters, restoring.restart),
    "kubeadm.refresh": _as_member(steps.NodesParameters, restoring.refresh),
}
