"""Maintains KubeadmClusters: makes their operations one at a time, and records what each has done.

Watches clusters, their operations, nodes, and what their agents ask of the hub. An operation is made before
the status mentions it, under a name that follows from that status, so no crash or stale cache makes two.
"""

from contextlib import suppress
from typing import get_args

import msgspec
from msgspec.structs import replace

from muster import clock
from muster.api import cluster as managed_names
from muster.api import kubeadm as api
from muster.api.builtin import CRDS, SIGNING_REQUESTS
from muster.api.conditions import condition, is_true, merged
from muster.api.kubeadm import ID_LABEL, KUBEADM_CLUSTERS, Answer, KubeadmCluster, KubeadmStatus, RequestType
from muster.api.meta import Object
from muster.api.node import CLUSTER_LABEL, FLEET_NODES, GROUP, FleetNode
from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, Operation, Step, new_operation
from muster.errors import MusterError
from muster.hub.kubeadm import chores, joining, outcomes
from muster.hub.kubeadm.changes import plan_change
from muster.hub.kubeadm.checks import Blocked
from muster.hub.kubeadm.steps import FORMAT, Intent, Plan, bootstrap_secret, operation_name
from muster.hub.nodes.outputs import secret_outputs
from muster.hub.registration.grants import owner_of
from muster.kube.absence import look_up
from muster.kube.errors import NotFound
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently

INTENT = f"{GROUP}/intent"
KEPT_OPERATIONS = 20


class Clusters(Controller):
    name = "kubeadm"
    workers = 2

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client = hub.client
        self._clusters = self.watch(hub.informers.of(KUBEADM_CLUSTERS))
        self._with_node = self._clusters.index("node", _node_names)
        self._operations = self.watch(hub.informers.of(OPERATIONS), _cluster_of, when=lambda each: each.phase)
        self._of_cluster = self._operations.index(
            "kubeadm", lambda each: [each.metadata.labels.get(ID_LABEL)]
        )
        self._nodes = self.watch(hub.informers.of(FLEET_NODES), self._concerned, when=_what_counts)
        self._labelled = self._nodes.index("kubeadm", lambda node: [node.metadata.labels.get(CLUSTER_LABEL)])
        self._managed = self.watch(
            hub.informers.of(managed_names.CLUSTERS), lambda each: self._own([each.name])
        )
        requests = hub.informers.of(SIGNING_REQUESTS, label=managed_names.CLUSTER_LABEL)
        self._requests = self.watch(requests, lambda each: self._own(owner_of(each))).index(
            "cluster", owner_of
        )

    def _own(self, names: list[str]) -> list[str]:
        return [name for name in names if self._clusters.get(name)]

    def _concerned(self, node: FleetNode) -> list[str]:
        return [cluster.name for cluster in self._with_node[node.name]]

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        if cluster is None or (cluster.deleting and api.FINALIZER not in cluster.metadata.finalizers):
            return None
        if not cluster.deleting:
            cluster = await self._clusters.add_finalizers(cluster, api.FINALIZER)
        cluster = await self._set(cluster, replace(cluster.status, id=cluster.id))
        if made := self._operations.get(operation_name(cluster)):
            cluster = await self._set(
                cluster, outcomes.begun(cluster.status, made.name, _intent(made, cluster))
            )
        cluster = await self._drop_answered(cluster)
        operation = await self._last_operation(cluster)
        if operation and not operation.ended:
            return await self._accompany(cluster, operation)
        cluster = await self._settle(cluster, operation)
        if cluster.deleting:
            return await self._finish(cluster, operation)
        await self._label_nodes(cluster, _held(cluster.status))
        cluster = await self._admit(cluster)
        return await self._next(cluster)

    async def _next(self, cluster: KubeadmCluster) -> float | None:
        status, replan = cluster.status, cluster.request("replan")
        for type in get_args(RequestType):
            if type != "replan" and (value := cluster.request(type)):
                try:
                    return await self._start(chores.plan_request(cluster, self._nodes.get, type, value))
                except Blocked as error:
                    return await self._answer(cluster, type, Answer(value, refusal=str(error)))
        ready = True, "Ready", f"Kubernetes {status.built.version}"
        if status.failure and status.planned_generation == cluster.metadata.generation and not replan:
            ready = False, "Failed", status.failure
        else:
            try:
                if not status.built.version and joining.is_anothers(cluster, self._managed.get(cluster.name)):
                    raise Blocked(f"the hub has another cluster named {cluster.name}")
                if plan := plan_change(cluster, self._nodes.get, self._client.server):
                    plan.intent.request = ("replan", replan) if replan else None
                    return await self._start(plan)
            except Blocked as error:
                ready = False, "Blocked", str(error)
        cluster = await self._report(cluster, *ready)
        if replan:
            return await self._answer(cluster, "replan", Answer(replan))
        due = (
            chores.plan_due(cluster, self._nodes.get, clock.now(), settled=ready[0])
            if status.built.version
            else None
        )
        return await self._start(due) if isinstance(due, Plan) else due

    async def _start(self, plan: Plan) -> float | None:
        cluster, name = plan.cluster, operation_name(plan.cluster)
        if plan.intent.during:
            await self._label_nodes(cluster, _held(replace(cluster.status, built=plan.intent.during)))
        if _starts_agent(plan.steps):
            await joining.keep_bootstrap(self._client, cluster)
        marks = {
            "labels": {ID_LABEL: cluster.id},
            "annotations": {INTENT: msgspec.json.encode(plan.intent).decode()},
        }
        limit = min(sum(step.timeout_seconds * (step.retries + 1) for step in plan.steps), 7 * 86400)
        target, type = f"cluster/{cluster.name}", plan.intent.type
        ttl = 7 * 86400 if type == "Delete" else 0
        body = new_operation(
            name, target, plan.steps, marks, type=type, timeout_seconds=limit, ttl_seconds=ttl
        )
        await self._operations.create(body)
        await self._tidy(cluster, KEPT_OPERATIONS)
        return None

    async def _last_operation(self, cluster: KubeadmCluster) -> Operation | None:
        name = cluster.status.operation
        found = self._operations.get(name) if name else None
        return found or (
            await look_up(self._client, OPERATIONS, name) if name and not cluster.status.settled else None
        )

    async def _accompany(self, cluster: KubeadmCluster, operation: Operation) -> float | None:
        type = operation.spec.type
        cluster = await self._set(cluster, replace(cluster.status, settled=""))  # It may have been retried.
        if cluster.deleting and (type != "Delete" or _deletion(cluster) == "orphan"):
            abandon = _deletion(cluster) == "force"
            if not operation.spec.cancel or abandon > operation.spec.abandon:
                await self._operations.update(operation, {"spec": {"cancel": True, "abandon": abandon}})
            await self._report(
                cluster, False, "Deleting", f"waiting for the operation {operation.name} to stop"
            )
        elif busy := outcomes.busy(type, operation.name, cluster.status.planned_generation):
            await self._set(
                cluster, replace(cluster.status, conditions=merged(cluster.status.conditions, busy))
            )
        if _starts_agent(operation.spec.steps):
            await joining.keep_bootstrap(self._client, cluster)
            return 600
        return None

    async def _settle(self, cluster: KubeadmCluster, operation: Operation | None) -> KubeadmCluster:
        status = cluster.status
        if operation is None and status.operation and not status.settled:
            failure = f"the operation {status.operation} was deleted before its outcome was known"
            return await self._set(cluster, replace(status, settled="deleted", failure=failure))
        if operation is None or status.settled == outcomes.run_of(operation):
            return cluster
        listed = await self._client.list(TASKS, labels=f"{OPERATION_LABEL}={operation.metadata.uid}")
        tasks = sorted(
            (each for each in listed if each.phase == "Succeeded"), key=lambda x: x.status.end_time or ""
        )
        status = outcomes.ended(status, operation, _intent(operation, cluster), tasks, clock.now())
        # Before the status, which is what says that it need not be done again.
        latest = next((each for each in reversed(tasks) if "kubeconfig" in each.status.secret_outputs), None)
        if latest and status.built.version:
            with suppress(NotFound):
                text = (await secret_outputs(self._client, latest))["kubeconfig"]
                await joining.store_kubeconfig(self._client, replace(cluster, status=status), text)
        if _starts_agent(operation.spec.steps):
            await joining.delete_secrets(self._client, cluster, bootstrap_secret(cluster.name))
        return await self._set(cluster, status)

    async def _admit(self, cluster: KubeadmCluster) -> KubeadmCluster:
        key, managed = cluster.status.agent_key, self._managed.get(cluster.name)
        if not key:
            return cluster
        ours = managed and managed.metadata.labels.get(ID_LABEL) == cluster.id
        outcome = False, "Waiting", "its agent has not reported to the hub"
        if joining.is_anothers(cluster, managed):
            outcome = False, "NameTaken", f"another cluster has joined the hub as {cluster.name}"
        elif managed and (request := joining.own_request(key, self._requests[cluster.name])):
            await joining.admit(self._client, cluster, managed, request)
        elif managed and ours and is_true(managed.status.conditions, managed_names.AVAILABLE):
            outcome = True, "Joined", "its agent has reported to the hub"
        conditions = merged(cluster.status.conditions, condition("JoinedHub", *outcome))
        return await self._set(cluster, replace(cluster.status, conditions=conditions))

    async def _finish(self, cluster: KubeadmCluster, last: Operation | None) -> float | None:
        # Removing the CRD deletes every object of it, which says nothing of what should become of the clusters.
        definition = await self._client.get(CRDS.seen_as(Object), KUBEADM_CLUSTERS.full_name)
        if _deletion(cluster) != "orphan" and not definition.deleting:
            tried, replan = last is not None and last.spec.type == "Delete", cluster.request("replan")
            if cluster.status.built.members and (not tried or replan):
                try:
                    plan = chores.delete(cluster, self._nodes.get)
                except Blocked as error:
                    cluster = await self._report(cluster, False, "Blocked", str(error))
                    return await self._answer(cluster, "replan", Answer(replan)) if replan else None
                if plan.steps:
                    plan.intent.request = ("replan", replan) if replan else None
                    return await self._start(plan)
            elif cluster.status.failure and tried and _deletion(cluster) != "force":
                await self._report(cluster, False, "Failed", cluster.status.failure)
                return None
            if not await joining.remove(self._client, cluster):
                await self._report(cluster, False, "Deleting", "waiting for it to leave the hub")
                return 1
            await joining.delete_secrets(self._client, cluster)
            await self._tidy(cluster, 1)
        await self._label_nodes(cluster, set())
        await self._clusters.remove_finalizers(cluster, api.FINALIZER)
        return None

    async def _label_nodes(self, cluster: KubeadmCluster, names: set[str]) -> None:
        """The write fails if another cluster has taken the node since the plan was made."""

        async def label(node: FleetNode) -> None:
            value = cluster.name if node.name in names else None
            await self._nodes.update(node, {"metadata": {"labels": {CLUSTER_LABEL: value}}})

        nodes = [
            node for node in map(self._nodes.get, names) if node and CLUSTER_LABEL not in node.metadata.labels
        ]
        await map_concurrently(
            label, [*nodes, *(node for node in self._labelled[cluster.name] if node.name not in names)]
        )

    async def _tidy(self, cluster: KubeadmCluster, keep: int) -> None:
        """Old operations go, and with them the Secrets of their outputs."""
        made = sorted(self._of_cluster[cluster.id], key=lambda each: int(each.name.rpartition("-")[2]))
        await map_concurrently(
            self._operations.delete, [old for old in made[:-keep] if old.ended and not old.deleting]
        )

    async def _drop_answered(self, cluster: KubeadmCluster) -> KubeadmCluster:
        asked = [
            type
            for type in get_args(RequestType)
            if api.REQUEST_PREFIX + type in cluster.metadata.annotations
        ]
        done = {api.REQUEST_PREFIX + type: None for type in asked if not cluster.request(type)}
        return await self._clusters.update(cluster, {"metadata": {"annotations": done}} if done else {})

    async def _answer(self, cluster: KubeadmCluster, type: str, answer: Answer) -> float | None:
        await self._set(cluster, replace(cluster.status, answers=cluster.status.answers | {type: answer}))
        return None

    async def _report(
        self, cluster: KubeadmCluster, holds: bool, reason: str, message: str
    ) -> KubeadmCluster:
        ready = condition(api.READY, holds, reason, message, cluster.metadata.generation)
        return await self._set(
            cluster, replace(cluster.status, conditions=merged(cluster.status.conditions, ready))
        )

    async def _set(self, cluster: KubeadmCluster, status: KubeadmStatus) -> KubeadmCluster:
        return await self._clusters.update_status(cluster, status)


def _intent(operation: Operation, cluster: KubeadmCluster) -> Intent:
    marks = operation.metadata.annotations
    with suppress(msgspec.DecodeError):
        intent = msgspec.json.decode(marks.get(INTENT, ""), type=Intent)
        if intent.format == FORMAT and operation.metadata.labels.get(ID_LABEL) == cluster.id:
            return intent
    raise MusterError(f"the operation {operation.name} was made by a newer hub, or by someone else")


def _starts_agent(steps: list[Step]) -> bool:
    return any(step.name == "agent" for step in steps)


def _deletion(cluster: KubeadmCluster) -> str:
    return cluster.metadata.annotations.get(api.DELETION, "")


def _held(status: KubeadmStatus) -> set[str]:
    return {member.name for member in status.built.members if member.phase != "Left"}


def _node_names(cluster: KubeadmCluster) -> list[str]:
    return [
        *cluster.spec.control_plane,
        *cluster.spec.workers,
        *(x.name for x in cluster.status.built.members),
    ]


def _cluster_of(operation: Operation) -> list[str]:
    return [operation.spec.target.removeprefix("cluster/")] if ID_LABEL in operation.metadata.labels else []


def _what_counts(node: FleetNode) -> object:
    host = node.status.host
    return (
        node.ready,
        node.metadata.labels.get(CLUSTER_LABEL),
        host.node_ip,
        host.machine_id,
        host.image_mirror,
    )
