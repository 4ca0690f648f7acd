"""The actions that make a machine part of a kubeadm cluster, look after it, and clean it again."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from muster.api import kubeadm_steps as steps
from muster.node.actions import Action, Outputs
from muster.node.context import Context
from muster.node.kubeadm import (
    agent,
    backup,
    building,
    certificates,
    health,
    members,
    precheck,
    reset,
    upgrade,
)
from muster.node.kubeadm.machine import Machine

Parameters = TypeVar("Parameters", bound=steps.InCluster)


def _as_member(
    parameters: type[Parameters], run: Callable[[Machine, Parameters], Awaitable[Outputs | None]]
) -> Action[Parameters]:
    async def checked(context: Context, given: Parameters) -> Outputs | None:
        return await run(Machine.of(context, given), given)

    return Action(parameters, checked)


ACTIONS: dict[str, Action[Any]] = {
    "kubeadm.precheck": Action(steps.Prepare, precheck.precheck),
    "kubeadm.prepare": Action(steps.Prepare, building.prepare),
    "kubeadm.reset": Action(steps.InCluster, reset.reset),
    "kubeadm.answer": _as_member(steps.InCluster, health.answer),
    "kubeadm.configure": _as_member(steps.Described, building.configure),
    "kubeadm.upload": _as_member(steps.Described, building.upload),
    "kubeadm.init": _as_member(steps.Init, building.init),
    "kubeadm.apply": _as_member(steps.Manifests, building.apply),
    "kubeadm.invite": _as_member(steps.Invite, building.invite),
    "kubeadm.join": _as_member(steps.Join, building.join),
    "kubeadm.check": _as_member(steps.Check, health.check),
    "kubeadm.agent": _as_member(steps.Agent, agent.start),
    "kubeadm.drain": _as_member(steps.Nodes, members.drain),
    "kubeadm.uncordon": _as_member(steps.Check, members.uncordon),
    "kubeadm.forget": _as_member(steps.Nodes, members.forget),
    "kubeadm.stage": _as_member(steps.Stage, upgrade.stage),
    "kubeadm.upgrade": _as_member(steps.Upgrade, upgrade.control_plane),
    "kubeadm.kubelet": _as_member(steps.Upgrade, upgrade.kubelet),
    "kubeadm.renew": _as_member(steps.InCluster, certificates.renew),
    "kubeadm.reload": _as_member(steps.InCluster, certificates.reload),
    "kubeadm.save": _as_member(steps.Save, backup.save),
    "kubeadm.prune": _as_member(steps.Snapshots, backup.prune),
    "kubeadm.unpack": _as_member(steps.Restore, backup.unpack),
    "kubeadm.stop": _as_member(steps.InCluster, backup.stop),
    "kubeadm.restore": _as_member(steps.Restore, backup.restore),
    "kubeadm.rejoin": _as_member(steps.Restore, backup.rejoin),
    "kubeadm.restart": _as_member(steps.InCluster, backup.restart),
    "kubeadm.refresh": _as_member(steps.Nodes, backup.refresh),
}
