"""Summarizes each object as a row of a list. Of the kinds that a fleet has many of, only the rows are cached."""

from sys import intern
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from muster.admin.addons.status import current_problem, has_failed, is_waiting
from muster.admin.sources.lifecycle import problem_of
from muster.api import addon as addon_api
from muster.api import cluster as cluster_api
from muster.api.addon import ManagedClusterAddOn
from muster.api.builtin import SigningRequest
from muster.api.cluster import ManagedCluster
from muster.api.conditions import find, is_true
from muster.api.meta import Object, object_key
from muster.api.node import CLUSTER_LABEL, READY, FleetNode
from muster.api.operation import NodeTask, Operation
from muster.api.placement import MISCONFIGURED, SATISFIED, Placement
from muster.api.reasons import cluster as cluster_reasons
from muster.api.reasons import work as work_reasons
from muster.api.release import RELEASE_LABEL, WORK_PAUSED, Release, ReleaseStatus
from muster.api.source import SYNCED, Source
from muster.api.work import CONTESTED, DELETING, WorkSummary
from muster.manifests.secrets import masked, masked_message
from muster.pki.requests import is_for_cluster
from muster.rollout.engine import RolloutState
from muster.works.health import UNREPORTED, judge
from muster.works.reports import current_conditions

Tone = Literal["bad", "warn", "busy", "idle", "good"]
MAX_NOTE = 300

# Every state of every kind, those that most need attention first.
_STATES: dict[Tone, str] = {
    "bad": "Failed, Degraded, Unavailable, Unreachable, Misconfigured, Not ready, Blocked, Held, Rolling back",
    "warn": "Rolled back, Partly rolled back, Awaiting acceptance, Awaiting approval, Unsatisfied, Paused, Denied",
    "busy": "Progressing, Running, Soaking, Checking, Awaiting window, Rolling out, Joining, Would join,"
    " Would leave, Removing, Deleting",
    "idle": "Pending, Unknown, Not run, Cancelled, Kept, Retained, Superseded, Passed over, Excluded, Not installed",
    "good": "Available, Healthy, Applied, Ready, Satisfied, Succeeded, Chosen, Found",
}
TONES: dict[str, Tone] = {state: tone for tone, states in _STATES.items() for state in states.split(", ")}
URGENCY = {state: rank for rank, state in enumerate(TONES)}
_STATE_BY_PHASE = {state.title().replace(" ", ""): state for state in TONES}


class Row(msgspec.Struct, gc=False):
    name: str
    state: str = "Unknown"
    note: str = ""
    columns: tuple[str, ...] = ()  # The kind's own columns, which a search also looks in.
    labels: dict[str, str] | None = None
    data: Any = None  # What pages need beyond that. For some kinds it is the whole object.
    namespace: str = ""
    created: str = ""
    version: str = ""

    @property
    def key(self) -> str:
        return object_key(self.name, self.namespace)

    @property
    def needs_attention(self) -> bool:
        return TONES[self.state] in ("bad", "warn")


def state_of_phase(phase: str | None) -> str:
    """The state that is shown for an API's CamelCase phase."""
    return _STATE_BY_PHASE.get(phase or "Pending", "Unknown")


def row_of(obj: Object, state: str = "Unknown", note: str = "", *columns: str, **more: Any) -> Row:
    note = note and masked_message(note)
    meta, truncated = obj.metadata, note if len(note) <= MAX_NOTE else f"{note[: MAX_NOTE - 1]}…"
    # Names, times and causes repeat from cluster to cluster, so each is stored once.
    return Row(
        intern(meta.name),
        state,
        intern(truncated),
        tuple(map(intern, columns)),
        namespace=intern(meta.namespace),
        created=intern(meta.creation_timestamp or ""),
        version=meta.resource_version,
        **more,
    )


def object_row(obj: Object) -> Row:
    return row_of(obj, data=obj)


def cluster_row(cluster: ManagedCluster) -> Row:
    labels = cluster.metadata.labels
    columns = cluster.status.version.kubernetes, labels.get(cluster_api.SET_LABEL, "")
    return row_of(cluster, *_cluster_state(cluster), *columns, labels=labels, data=cluster)


def _cluster_state(cluster: ManagedCluster) -> tuple[str, str]:
    conditions = cluster.status.conditions
    if cluster.deleting:
        return "Deleting", found.message if (found := find(conditions, "Deleting")) else ""
    if not cluster.spec.hub_accepts_client:
        if find(conditions, cluster_api.JOINED):
            return "Denied", "Its access to the hub has been revoked"
        if find(conditions, cluster_api.ACCEPTED) or cluster_api.DENIED in cluster.metadata.annotations:
            return "Denied", "Its request to join has been refused"
        return "Awaiting acceptance", "It asks to join the fleet"
    accepted, available = find(conditions, cluster_api.ACCEPTED), find(conditions, cluster_api.AVAILABLE)
    if accepted and accepted.reason == cluster_reasons.ACCEPTANCE_FAILED:
        return "Failed", accepted.message
    if available is None:
        return "Joining", "Its agent has not reported yet"
    if available.status == "True":
        return "Available", ""
    return "Unavailable" if available.status == "False" else "Unreachable", available.message


def work_row(work: WorkSummary) -> Row:
    labels = work.metadata.labels
    release, addon = labels.get(RELEASE_LABEL), labels.get(addon_api.ADDON_LABEL)
    owner = f"release {release}" if release else f"add-on {addon}" if addon else ""
    return row_of(work, *_work_state(work), owner)


def _work_state(work: WorkSummary) -> tuple[str, str]:
    conditions, health = current_conditions(work), judge(work)
    if work.deleting:
        return "Deleting", conditions[DELETING].message if DELETING in conditions else ""
    if health is UNREPORTED:
        return "Pending", health.message.capitalize()
    if (paused := conditions.get(WORK_PAUSED)) and paused.status == "True":
        return "Paused", health.message
    if health.state is RolloutState.FAILED:
        return "Degraded" if health.applied else "Failed", health.message
    if CONTESTED in conditions:
        return "Degraded", conditions[CONTESTED].message
    if health.state is RolloutState.PROGRESSING and health.reason != work_reasons.AWAITING_REPORT:
        return "Degraded" if health.reason == work_reasons.UNAVAILABLE else "Progressing", health.message
    return "Healthy" if health.reason == work_reasons.HEALTHY else "Applied", ""


def addon_row(addon: ManagedClusterAddOn) -> Row:
    conditions = addon.status.conditions
    available = find(conditions, addon_api.AVAILABLE)
    if is_waiting(addon):
        state = "Pending"
    elif has_failed(addon):
        state = "Failed"
    elif addon.deleting:
        state = "Deleting"
    elif available and available.status == "False":
        state = "Unavailable"
    elif is_true(conditions, addon_api.PROGRESSING):
        state = "Progressing"
    else:
        state = "Available" if available and available.status == "True" else "Unknown"
    template = next(
        (config.name for config in addon.status.config_references if config.resource == "addontemplates"), ""
    )
    return row_of(addon, state, current_problem(addon), template)


def placement_row(placement: Placement) -> Row:
    conditions = placement.status.conditions
    misconfigured, satisfied = find(conditions, MISCONFIGURED), find(conditions, SATISFIED)
    if misconfigured and misconfigured.status == "True":
        state, note = "Misconfigured", misconfigured.message
    elif satisfied is None:
        state, note = "Pending", "The hub has not scheduled it"
    else:
        state, note = ("Satisfied", "") if satisfied.status == "True" else ("Unsatisfied", satisfied.message)
    chosen, wanted = placement.status.number_of_selected_clusters, placement.spec.number_of_clusters
    size = str(chosen) if wanted is None else f"{chosen} of {wanted}"
    return row_of(placement, state, note, size, labels=placement.metadata.labels, data=placement)


def release_row(release: Release) -> Row:
    # No page shows its manifests, which can be large and secret.
    spec = replace(release.spec, manifests=[], patches=[])
    status = msgspec.convert(masked(msgspec.to_builtins(release.status)), ReleaseStatus)
    stripped = replace(release, metadata=replace(release.metadata, annotations={}), spec=spec, status=status)
    state, note = state_of_phase(release.status.phase), release.status.message
    if not release.observed and not release.deleting:
        state, note = "Pending", "The hub has not observed the last change yet"
    return row_of(release, state, note, labels=release.metadata.labels, data=stripped)


def source_row(source: Source) -> Row:
    status, problem = source.status, problem_of(source)
    if status.sync and status.sync.approval:
        state, problem = (
            "Awaiting approval",
            found.message if (found := find(status.conditions, SYNCED)) else "",
        )
    else:
        state = (
            "Failed"
            if problem
            else "Paused"
            if source.spec.paused
            else "Ready"
            if status.conditions
            else "Pending"
        )
    return row_of(source, state, problem, source.spec.url, labels=source.metadata.labels, data=source)


def request_row(request: SigningRequest) -> Row | None:
    return object_row(request) if request.pending and is_for_cluster(request) else None


def node_row(node: FleetNode) -> Row:
    ready, host, labels = find(node.status.conditions, READY), node.status.host, node.metadata.labels
    if node.deleting or node.ready:
        state, note = "Deleting" if node.deleting else "Ready", ""
    else:
        state, note = ("Not ready", ready.message) if ready else ("Joining", "Its agent has not reported yet")
    system = f"{host.platform} {host.platform_version} {host.architecture}".strip()
    return row_of(node, state, note, host.ip, system, labels.get(CLUSTER_LABEL, ""), labels=labels, data=node)


def operation_row(operation: Operation) -> Row:
    spec, status = operation.spec, operation.status
    done = sum(step.phase == "Succeeded" for step in status.steps)
    nodes = frozenset(intern(node) for step in spec.steps for node in step.nodes)
    columns = spec.type, spec.target, f"{done} of {len(spec.steps)}"
    return row_of(operation, operation.phase, status.message, *columns, data=nodes)


def task_row(task: NodeTask) -> Row:
    return row_of(task, task.phase, task.status.message, task.spec.step, task.spec.node, data=task)
