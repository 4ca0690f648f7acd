"""Requests a change to a cluster, and prints its plan or follows the hub's work on it until it is done."""

from collections.abc import Callable
from contextlib import suppress

from muster import clock
from muster.admin.clusters import kubeadm
from muster.admin.membership.acceptance import is_ready
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find
from muster.api.kubeadm import (
    KUBEADM_CLUSTERS,
    NODES_CURRENT,
    READY,
    REQUEST_PREFIX,
    KubeadmCluster,
    RequestType,
)
from muster.api.meta import Json
from muster.api.operation import OPERATIONS
from muster.api.reasons import kubeadm as reasons
from muster.cli.cluster.flags import ChangeOptions, OperationOptions
from muster.cli.connect import hub_client
from muster.cli.operation.progress import show_progress
from muster.cli.output import Table, note, say
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError, Unauthorized
from muster.kubeadm.plan import OperationPlan
from muster.text import counted

POLL_SECONDS = 0.25
JOIN_SECONDS = 300
HINT_AFTER_SECONDS = 15


async def run_change(options: ChangeOptions, patch: Callable[[KubeadmCluster], Json]) -> None:
    """Patches the cluster's spec, and follows the operation that results."""
    async with hub_client(options) as hub:
        change = await kubeadm.edit(hub, options.name, patch, dry_run=options.dry_run)
        if report_unless_waiting(change, options):
            cluster = await await_change(hub, change.cluster, options.timeout)
            nodes = counted(sum(member.phase == "Joined" for member in cluster.status.built.members), "node")
            every = f", backed up every {cluster.spec.backup.every}" if cluster.spec.backup.every else ""
            say(f"{cluster.name} runs Kubernetes {cluster.status.built.version} on {nodes}{every}.")


async def run_request(options: ChangeOptions, type: RequestType, backup: str, success: str) -> None:
    """Makes a one-off request, and follows its operation."""
    if "/" in backup:
        raise UsageError(f"{backup!r} cannot be the name of a backup")
    async with hub_client(options) as hub:
        change = await kubeadm.request(hub, options.name, type, backup, dry_run=options.dry_run)
        if report_unless_waiting(change, options):
            await _await_request(hub, change.cluster, type, options.timeout)
            say(success)


async def recover(hub: Client, name: str, backup: str, servers: list[str], options: OperationOptions) -> bool:
    """Restores a cluster onto these nodes. Returns whether it has waited for that."""
    if "/" in backup or "," in backup:
        raise UsageError(f"{backup!r} cannot be the name of a backup")
    change = await kubeadm.request(
        hub, name, "recover", ",".join([backup, *servers]), dry_run=options.dry_run
    )
    if is_waiting := report_unless_waiting(change, options):
        restored = await _await_request(hub, change.cluster, "recover", options.timeout)
        await await_change(hub, restored, options.timeout)
        await await_available(hub, name)
    return is_waiting


def report_unless_waiting(change: kubeadm.PlannedChange, options: OperationOptions) -> bool:
    """Prints the outcome of --dry-run or --no-wait. Returns True if the command is to wait instead."""
    if options.dry_run:
        _print_plan(change.plan)
    elif not options.wait:
        say(
            f"It is requested. Follow it with `muster operation list --target cluster/{change.cluster.name}`."
        )
    return options.wait and not options.dry_run


def _print_plan(plan: OperationPlan | None) -> None:
    if plan and plan.steps:
        rows = [
            [
                step.name,
                ("one of " if step.run_on == "Any" and step.nodes[1:] else "") + ", ".join(step.nodes),
                ", ".join(step.parameters.get("nodes", [])),
            ]
            for step in plan.steps
        ]
        Table().print([["STEP", "RUNS ON", "CONCERNS"], *rows])
    else:
        say("No node would be changed.")
    note("This was a dry run: nothing is changed, and the nodes' own checks have not run.")


async def await_change(hub: Client, cluster: KubeadmCluster, timeout: float) -> KubeadmCluster:
    def is_done(current: KubeadmCluster) -> bool:
        ready = find(current.status.conditions, READY)
        if not ready or ready.observed_generation < cluster.metadata.generation or current.request("replan"):
            return False
        if ready.reason == reasons.BLOCKED:
            raise MusterError(f"{current.name} is blocked: {ready.message}")
        if ready.reason == reasons.FAILED:
            raise MusterError(
                f"{ready.message}\nSee `muster operation logs {current.status.operation}`, and once the cause is"
                f" fixed run `muster cluster retry {current.name}`."
            )
        return ready.status == "True" and not current.deleting

    final = await _follow(hub, cluster, timeout, is_done)
    if final is None:
        raise MusterError(f"{cluster.name} has been deleted")
    if (nodes := find(final.status.conditions, NODES_CURRENT)) and nodes.status == "False":
        note(f"Some nodes missed the change, and will be caught up when they answer: {nodes.message}")
    return final


async def _await_request(
    hub: Client, cluster: KubeadmCluster, type: RequestType, timeout: float
) -> KubeadmCluster:
    value, name = cluster.metadata.annotations[REQUEST_PREFIX + type], ""

    def is_done(current: KubeadmCluster) -> bool:
        nonlocal name
        result = current.status.answers.get(type)
        if result and result.request == value:
            if result.refusal:
                raise MusterError(result.refusal)
            name = result.operation
        return bool(name and (current.status.operation != name or current.status.settled))

    final = await _follow(hub, cluster, timeout, is_done)
    if final is None:
        raise MusterError(f"{cluster.name} has been deleted")
    operation = await hub.get(OPERATIONS, name)
    if operation.phase != "Succeeded":
        raise MusterError(
            f"{name} has not succeeded: {operation.status.message}\nSee `muster operation logs {name}`."
        )
    return final


async def await_deletion(hub: Client, cluster: KubeadmCluster, timeout: float) -> None:
    def is_done(current: KubeadmCluster) -> bool:
        ready = find(current.status.conditions, READY)
        if not ready or ready.observed_generation < cluster.metadata.generation or current.request("replan"):
            return False
        if ready.reason in (reasons.BLOCKED, reasons.FAILED):
            raise MusterError(
                f"{ready.message}\nRun this again to retry, or with --force to leave that node as it is."
            )
        return False

    await _follow(hub, cluster, timeout, is_done)


async def await_available(hub: Client, name: str) -> None:
    with suppress(TimeoutError):
        async with clock.timeout(JOIN_SECONDS):
            while not ((managed := await hub.find(CLUSTERS, name)) and is_ready(managed)):
                await clock.sleep(POLL_SECONDS)
            return
    raise MusterError(
        f"{name} is built, but its agent has not reported to the hub.\n"
        "See `journalctl -u muster-agent` on a control-plane node, or the agent's pod."
    )


async def _follow(
    hub: Client, cluster: KubeadmCluster, timeout: float, is_done: Callable[[KubeadmCluster], bool]
) -> KubeadmCluster | None:
    """Prints each operation's steps until `is_done`, which also judges failures. None if the cluster is gone."""
    shown, idle = cluster.status.operation if cluster.status.settled else "", 0.0
    try:
        async with clock.timeout(timeout):
            while True:
                await clock.sleep(POLL_SECONDS)
                try:
                    current = await hub.find(KUBEADM_CLUSTERS, cluster.name)
                except (Unauthorized, Forbidden):
                    raise
                except KubeError:  # The work continues while the API server restarts.
                    continue
                if current is None or current.metadata.uid != cluster.metadata.uid:
                    return None
                if current.status.operation != shown:
                    shown = current.status.operation
                    with suppress(MusterError):
                        operation = await hub.get(OPERATIONS, shown)
                        say(f"{operation.spec.type} ({shown})")
                        await show_progress(hub, operation)
                elif is_done(current):
                    return current
                elif current.status == cluster.status and (idle := idle + POLL_SECONDS) == HINT_AFTER_SECONDS:
                    note("The hub has not started on it yet; is `muster hub` running?")
    except TimeoutError:
        raise MusterError(
            f"{cluster.name} is not done after {timeout:g} s, and the hub continues with it;"
            f" see `muster operation list --target cluster/{cluster.name}`"
        ) from None
