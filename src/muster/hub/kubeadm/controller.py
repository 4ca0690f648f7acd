"""Reconciles KubeadmClusters: creates their operations one at a time, and records the result of each.

Watches clusters, their operations, nodes, and their agents' requests to join. An operation is created before the
status mentions it, under a name derived from that status, so a crash or a stale cache cannot create two.
"""

from contextlib import suppress
from typing import get_args

import msgspec
from msgspec.structs import replace

from muster import clock
from muster.api import cluster as cluster_api
from muster.api import kubeadm as api
from muster.api.builtin import SIGNING_REQUESTS
from muster.api.cluster import cluster_label_of
from muster.api.conditions import condition, is_true, merged
from muster.api.kubeadm import (
    ID_LABEL,
    INTENT,
    KUBEADM_CLUSTERS,
    KubeadmCluster,
    KubeadmStatus,
    RequestResult,
    RequestType,
)
from muster.api.node import CLUSTER_LABEL, FLEET_NODES, FleetNode
from muster.api.operation import OPERATION_LABEL, OPERATIONS, TASKS, Operation, Step, new_operation
from muster.api.reasons import kubeadm as reasons
from muster.backups.cluster_backups import as_requests_see_it
from muster.errors import MusterError
from muster.hub.accidents import is_collateral
from muster.hub.kubeadm import credentials, registration, status_updates, store_access
from muster.hub.task_outputs import secret_outputs
from muster.kube.absence import find_strictly
from muster.kube.errors import KubeError, NotFound
from muster.kubeadm import maintenance
from muster.kubeadm.backup_schedule import with_overdue
from muster.kubeadm.changes import plan_change
from muster.kubeadm.plan import INTENT_FORMAT, OperationIntent, OperationPlan, next_operation_name
from muster.kubeadm.validation import PlanBlocked, is_name_taken
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently

KEPT_OPERATIONS = 20
BOOTSTRAP_CHECK_SECONDS = 600


class KubeadmController(Controller):
    name = "kubeadm"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client = hub.client
        self._clusters = self.watch(hub.informers.of(KUBEADM_CLUSTERS))
        self._clusters_by_node = self._clusters.index("node", _node_names)
        self._operations = self.watch(
            hub.informers.of(OPERATIONS), _cluster_of, when=lambda operation: operation.phase
        )
        self._operations_by_cluster = self._operations.index(
            "kubeadm", lambda operation: [operation.metadata.labels.get(ID_LABEL)]
        )
        self._nodes = self.watch(hub.informers.of(FLEET_NODES), self._clusters_with, when=_planning_inputs)
        self._nodes_by_cluster = self._nodes.index(
            "kubeadm", lambda node: [node.metadata.labels.get(CLUSTER_LABEL)]
        )
        self._managed = self.watch(
            hub.informers.of(cluster_api.CLUSTERS), lambda managed: self._built_here([managed.name])
        )
        requests = hub.informers.of(SIGNING_REQUESTS, label=cluster_api.CLUSTER_LABEL)
        self._requests = self.watch(
            requests, lambda request: self._built_here(cluster_label_of(request))
        ).index("cluster", cluster_label_of)

    def _built_here(self, names: list[str]) -> list[str]:
        return [name for name in names if self._clusters.get(name)]

    def _clusters_with(self, node: FleetNode) -> list[str]:
        return [cluster.name for cluster in self._clusters_by_node[node.name]]

    async def reconcile(self, key: str) -> float | None:
        cluster = self._clusters.get(key)
        if cluster is None or (cluster.deleting and api.FINALIZER not in cluster.metadata.finalizers):
            return None
        if not cluster.deleting:
            cluster = await self._clusters.add_finalizers(cluster, api.FINALIZER)
        conditions, until_overdue = with_overdue(cluster, clock.now())
        cluster = await self._write_status(
            cluster, replace(cluster.status, id=cluster.id, conditions=conditions)
        )
        return min(
            (delay for delay in (await self._advance(cluster), until_overdue) if delay is not None),
            default=None,
        )

    async def _advance(self, cluster: KubeadmCluster) -> float | None:
        if created := self._operations.get(next_operation_name(cluster)):
            cluster = await self._write_status(
                cluster, status_updates.after_start(cluster.status, created.name, _intent(created, cluster))
            )
        cluster = await self._remove_handled_requests(cluster)
        operation = await self._last_operation(cluster)
        if operation and not operation.ended:
            return await self._track_running(cluster, operation)
        cluster = await self._record_result(cluster, operation)
        if cluster.deleting:
            return await self._finalize(cluster, operation)
        await self._label_nodes(cluster, _member_names(cluster.status))
        cluster = await self._register(cluster)
        return await self._plan_next(cluster)

    async def _plan_next(self, cluster: KubeadmCluster) -> float | None:
        status, replan = cluster.status, cluster.request("replan")
        for type in get_args(RequestType):
            if type != "replan" and (value := cluster.request(type)):
                try:
                    seen = await as_requests_see_it(self._client, cluster, type, value.partition("/")[0])
                    requested = maintenance.plan_request(seen, self._nodes.get, type, value)
                    await store_access.prepare(self._client, cluster, requested.intent)
                except KubeError:
                    raise
                except MusterError as error:
                    return await self._record_request(cluster, type, RequestResult(value, refusal=str(error)))
                return await self._start(requested)
        ready = True, reasons.READY, f"Kubernetes {status.built.version}"
        if status.failure and status.planned_generation == cluster.metadata.generation and not replan:
            ready = False, reasons.FAILED, status.failure
        else:
            try:
                if not status.built.version and is_name_taken(cluster, self._managed.get(cluster.name)):
                    raise PlanBlocked(f"the hub has another cluster named {cluster.name}")
                if plan := plan_change(cluster, self._nodes.get, self._client.server):
                    plan.intent.request = ("replan", replan) if replan else None
                    return await self._start(plan)
            except PlanBlocked as error:
                ready = False, reasons.BLOCKED, str(error)
        cluster = await self._set_ready(cluster, *ready)
        if replan:
            return await self._record_request(cluster, "replan", RequestResult(replan))
        due = (
            maintenance.plan_due(cluster, self._nodes.get, clock.now(), matches_spec=ready[0])
            if status.built.version
            else None
        )
        return await self._start_scheduled(due) if isinstance(due, OperationPlan) else due

    async def _start_scheduled(self, plan: OperationPlan) -> float | None:
        """Without its store, a backup is still taken on the nodes. The upload is then tried by itself."""
        try:
            await store_access.prepare(self._client, plan.cluster, plan.intent)
        except KubeError:
            raise
        except MusterError as error:
            if plan.intent.type == "Upload":
                await self._write_status(
                    plan.cluster,
                    status_updates.after_store_failure(plan.cluster.status, str(error), clock.now()),
                )
                return 0
            plan.steps, plan.intent.store = [step for step in plan.steps if step.name != "store"], ""
        return await self._start(plan)

    async def _start(self, plan: OperationPlan) -> float | None:
        cluster, name = plan.cluster, next_operation_name(plan.cluster)
        if plan.intent.during:
            await self._label_nodes(cluster, _member_names(replace(cluster.status, built=plan.intent.during)))
        if _starts_agent(plan.steps):
            await credentials.ensure_bootstrap(self._client, cluster)
        metadata = {
            "labels": {ID_LABEL: cluster.id},
            "annotations": {INTENT: msgspec.json.encode(plan.intent).decode()},
        }
        limit = min(sum(step.timeout_seconds * (step.retries + 1) for step in plan.steps), 7 * 86400)
        target, type = f"cluster/{cluster.name}", plan.intent.type
        ttl = 7 * 86400 if type == "Delete" else 0
        body = new_operation(
            name, target, plan.steps, metadata, type=type, timeout_seconds=limit, ttl_seconds=ttl
        )
        await self._operations.create(body)
        await self._prune_operations(cluster, KEPT_OPERATIONS)
        return None

    async def _last_operation(self, cluster: KubeadmCluster) -> Operation | None:
        name = cluster.status.operation
        found = self._operations.get(name) if name else None
        return found or (
            await find_strictly(self._client, OPERATIONS, name)
            if name and not cluster.status.settled
            else None
        )

    async def _track_running(self, cluster: KubeadmCluster, operation: Operation) -> float | None:
        type = operation.spec.type
        # An operation that was recorded as ended may have been retried.
        cluster = await self._write_status(cluster, replace(cluster.status, settled=""))
        if cluster.deleting and (type != "Delete" or _deletion_mode(cluster) == "orphan"):
            abandon = _deletion_mode(cluster) == "force"
            if not operation.spec.cancel or abandon > operation.spec.abandon:
                await self._operations.update(operation, {"spec": {"cancel": True, "abandon": abandon}})
            await self._set_ready(
                cluster, False, reasons.DELETING, f"waiting for the operation {operation.name} to stop"
            )
        elif in_progress := status_updates.in_progress_condition(
            type, operation.name, cluster.status.planned_generation
        ):
            await self._write_status(
                cluster, replace(cluster.status, conditions=merged(cluster.status.conditions, in_progress))
            )
        if _starts_agent(operation.spec.steps):
            await credentials.ensure_bootstrap(self._client, cluster)
            return BOOTSTRAP_CHECK_SECONDS
        return None

    async def _record_result(self, cluster: KubeadmCluster, operation: Operation | None) -> KubeadmCluster:
        status = cluster.status
        if operation is None and status.operation and not status.settled:
            failure = f"the operation {status.operation} was deleted before its outcome was known"
            return await self._write_status(cluster, replace(status, settled="deleted", failure=failure))
        if operation is None or status.settled == status_updates.run_id(operation):
            return cluster
        all_tasks = await self._client.list(TASKS, labels=f"{OPERATION_LABEL}={operation.metadata.uid}")
        tasks = sorted(
            (task for task in all_tasks if task.phase == "Succeeded"),
            key=lambda task: task.status.end_time or "",
        )
        intent, succeeded = _intent(operation, cluster), operation.phase == "Succeeded"
        status = status_updates.after_end(status, operation, intent, tasks, clock.now())
        if intent.type == "Backup" and cluster.spec.backup.store and not intent.store and succeeded:
            status.conditions = cluster.status.conditions  # It counts only once it is uploaded.
        await store_access.finish(self._client, cluster, intent, succeeded=succeeded)
        if intent.control_plane and succeeded:
            cluster = await self._clusters.update(cluster, {"spec": {"controlPlane": intent.control_plane}})
        # Stored before the status is, since the status is what marks the operation as recorded.
        latest = next((task for task in reversed(tasks) if "kubeconfig" in task.status.secret_outputs), None)
        if latest and status.built.version and (succeeded or not intent.control_plane):
            with suppress(NotFound):
                text = (await secret_outputs(self._client, latest))["kubeconfig"]
                await credentials.store_kubeconfig(self._client, replace(cluster, status=status), text)
        if _starts_agent(operation.spec.steps):
            await credentials.delete_secrets(self._client, cluster, api.bootstrap_secret(cluster.name))
        return await self._write_status(cluster, status)

    async def _register(self, cluster: KubeadmCluster) -> KubeadmCluster:
        key, managed = cluster.status.agent_key, self._managed.get(cluster.name)
        if not key:
            return cluster
        ours = managed and managed.metadata.labels.get(ID_LABEL) == cluster.id
        outcome = False, reasons.WAITING, "its agent has not reported to the hub"
        if is_name_taken(cluster, managed):
            outcome = False, reasons.NAME_TAKEN, f"another cluster has joined the hub as {cluster.name}"
        elif managed and (request := registration.find_agent_request(key, self._requests[cluster.name])):
            await registration.accept(self._client, cluster, managed, request)
        elif managed and ours and is_true(managed.status.conditions, cluster_api.AVAILABLE):
            outcome = True, reasons.JOINED, "its agent has reported to the hub"
        conditions = merged(cluster.status.conditions, condition(api.JOINED_HUB, *outcome))
        return await self._write_status(cluster, replace(cluster.status, conditions=conditions))

    async def _finalize(self, cluster: KubeadmCluster, last: Operation | None) -> float | None:
        if _deletion_mode(cluster) != "orphan" and not await is_collateral(
            self._client, KUBEADM_CLUSTERS, cluster
        ):
            attempted, replan = last is not None and last.spec.type == "Delete", cluster.request("replan")
            if cluster.status.built.members and (not attempted or replan):
                try:
                    plan = maintenance.plan_deletion(cluster, self._nodes.get)
                except PlanBlocked as error:
                    cluster = await self._set_ready(cluster, False, reasons.BLOCKED, str(error))
                    if replan:
                        await self._record_request(cluster, "replan", RequestResult(replan))
                    return None
                if plan.steps:
                    plan.intent.request = ("replan", replan) if replan else None
                    return await self._start(plan)
            elif cluster.status.failure and attempted and _deletion_mode(cluster) != "force":
                await self._set_ready(cluster, False, reasons.FAILED, cluster.status.failure)
                return None
            if not await registration.remove_managed_cluster(self._client, cluster):
                await self._set_ready(cluster, False, reasons.DELETING, "waiting for it to leave the hub")
                return 1
            await credentials.delete_secrets(self._client, cluster)
            await self._prune_operations(cluster, 1)
        await self._label_nodes(cluster, set())
        await self._clusters.remove_finalizers(cluster, api.FINALIZER)
        return None

    async def _label_nodes(self, cluster: KubeadmCluster, names: set[str]) -> None:
        """Labels exactly these nodes. A write conflicts if another cluster has taken the node since planning."""

        async def label(node: FleetNode) -> None:
            value = cluster.name if node.name in names else None
            await self._nodes.update(node, {"metadata": {"labels": {CLUSTER_LABEL: value}}})

        nodes = [
            node for node in map(self._nodes.get, names) if node and CLUSTER_LABEL not in node.metadata.labels
        ]
        await map_concurrently(
            label,
            [*nodes, *(node for node in self._nodes_by_cluster[cluster.name] if node.name not in names)],
        )

    async def _prune_operations(self, cluster: KubeadmCluster, keep: int) -> None:
        """Deletes old operations, and with them the Secrets of their outputs."""
        operations = sorted(
            self._operations_by_cluster[cluster.id],
            key=lambda operation: int(operation.name.rpartition("-")[2]),
        )
        await map_concurrently(
            self._operations.delete, [old for old in operations[:-keep] if old.ended and not old.deleting]
        )

    async def _remove_handled_requests(self, cluster: KubeadmCluster) -> KubeadmCluster:
        requested = [
            type
            for type in get_args(RequestType)
            if api.REQUEST_PREFIX + type in cluster.metadata.annotations
        ]
        done = {api.REQUEST_PREFIX + type: None for type in requested if not cluster.request(type)}
        return await self._clusters.update(cluster, {"metadata": {"annotations": done}} if done else {})

    async def _record_request(
        self, cluster: KubeadmCluster, type: str, result: RequestResult
    ) -> float | None:
        await self._write_status(
            cluster, replace(cluster.status, answers=cluster.status.answers | {type: result})
        )
        return None

    async def _set_ready(
        self, cluster: KubeadmCluster, is_ready: bool, reason: str, message: str
    ) -> KubeadmCluster:
        ready = condition(api.READY, is_ready, reason, message, cluster.metadata.generation)
        return await self._write_status(
            cluster, replace(cluster.status, conditions=merged(cluster.status.conditions, ready))
        )

    async def _write_status(self, cluster: KubeadmCluster, status: KubeadmStatus) -> KubeadmCluster:
        return await self._clusters.update_status(cluster, status)


def _intent(operation: Operation, cluster: KubeadmCluster) -> OperationIntent:
    annotations = operation.metadata.annotations
    with suppress(msgspec.DecodeError):
        intent = msgspec.json.decode(annotations.get(INTENT, ""), type=OperationIntent)
        if intent.format == INTENT_FORMAT and operation.metadata.labels.get(ID_LABEL) == cluster.id:
            return intent
    raise MusterError(f"the operation {operation.name} was created by a newer hub, or by someone else")


def _starts_agent(steps: list[Step]) -> bool:
    return any(step.name == "agent" for step in steps)


def _deletion_mode(cluster: KubeadmCluster) -> str:
    return cluster.metadata.annotations.get(api.DELETION_ANNOTATION, "")


def _member_names(status: KubeadmStatus) -> set[str]:
    return {member.name for member in status.built.members if member.phase != "Left"}


def _node_names(cluster: KubeadmCluster) -> list[str]:
    return [
        *cluster.spec.control_plane,
        *cluster.spec.workers,
        *(member.name for member in cluster.status.built.members),
    ]


def _cluster_of(operation: Operation) -> list[str]:
    return [operation.spec.target.removeprefix("cluster/")] if ID_LABEL in operation.metadata.labels else []


def _planning_inputs(node: FleetNode) -> object:
    host = node.status.host
    return (
        node.ready,
        node.metadata.labels.get(CLUSTER_LABEL),
        host.node_ip,
        host.machine_id,
        host.image_mirror,
    )
