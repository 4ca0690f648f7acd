"""Shows a plan, or follows what the hub does about a cluster until it is done."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from muster.admin.clusters.kubeadm import Started
from muster.admin.membership.acceptance import is_ready
from muster.api.cluster import CLUSTERS
from muster.api.conditions import find
from muster.api.kubeadm import KUBEADM_CLUSTERS, READY, REQUEST_PREFIX, KubeadmCluster, RequestType
from muster.api.operation import OPERATIONS
from muster.cli.operation.progress import show_progress
from muster.cli.options import LegacyOptions
from muster.cli.output import Table, note, say
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, KubeError, Unauthorized

POLL_SECONDS = 0.25
JOIN_SECONDS = 300
PATIENCE_SECONDS = 15


def is_waited_for(started: Started, options: LegacyOptions) -> bool:
    cluster, plan = started
    if not options.dry_run:
        if not options.wait:
            say(
                f"It is asked for. `muster operation list --target cluster/{cluster.name}` shows how it goes."
            )
        return bool(options.wait)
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
    return False


async def await_change(hub: Client, cluster: KubeadmCluster, timeout: float) -> KubeadmCluster:
    def judged(now: KubeadmCluster) -> bool:
        ready = find(now.status.conditions, READY)
        if not ready or ready.observed_generation < cluster.metadata.generation or now.request("replan"):
            return False
        if ready.reason == "Blocked":
            raise MusterError(f"{now.name} waits: {ready.message}")
        if ready.reason == "Failed":
            raise MusterError(
                f"{ready.message}\nSee `muster operation logs {now.status.operation}`, and when the cause is"
                f" gone run `muster cluster retry {now.name}`."
            )
        return ready.status == "True" and not now.deleting

    done = await _follow(hub, cluster, timeout, judged)
    if done is None:
        raise MusterError(f"{cluster.name} has been deleted")
    if (current := find(done.status.conditions, "NodesCurrent")) and current.status == "False":
        note(f"Some nodes missed the change, and will be caught up when they answer: {current.message}")
    return done


async def await_request(
    hub: Client, cluster: KubeadmCluster, type: RequestType, timeout: float
) -> KubeadmCluster:
    value, name = cluster.metadata.annotations[REQUEST_PREFIX + type], ""

    def judged(now: KubeadmCluster) -> bool:
        nonlocal name
        answer = now.status.answers.get(type)
        if answer and answer.request == value:
            if answer.refusal:
                raise MusterError(answer.refusal)
            name = answer.operation
        return bool(name and (now.status.operation != name or now.status.settled))

    done = await _follow(hub, cluster, timeout, judged)
    if done is None:
        raise MusterError(f"{cluster.name} has been deleted")
    operation = await hub.get(OPERATIONS, name)
    if operation.phase != "Succeeded":
        raise MusterError(
            f"{name} has not succeeded: {operation.status.message}\nSee `muster operation logs {name}`."
        )
    return done


async def await_deletion(hub: Client, cluster: KubeadmCluster, timeout: float) -> None:
    def judged(now: KubeadmCluster) -> bool:
        ready = find(now.status.conditions, READY)
        current = (
            ready and ready.observed_generation >= cluster.metadata.generation and not now.request("replan")
        )
        if ready and current and ready.reason in ("Blocked", "Failed"):
            raise MusterError(
                f"{ready.message}\nRun this again to retry, or with --force to leave that node as it is."
            )
        return False

    await _follow(hub, cluster, timeout, judged)


async def await_available(hub: Client, name: str) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(JOIN_SECONDS):
            while not ((managed := await hub.find(CLUSTERS, name)) and is_ready(managed)):
                await asyncio.sleep(POLL_SECONDS)
            return
    raise MusterError(
        f"{name} is built, but its agent has not reported to the hub.\n"
        "See `journalctl -u muster-agent` on a control-plane node, or the agent's pod."
    )


async def _follow(
    hub: Client, cluster: KubeadmCluster, timeout: float, judged: Callable[[KubeadmCluster], bool]
) -> KubeadmCluster | None:
    """Prints each operation's steps. Whether a failed one matters is for `judged` to say. None if it has gone."""
    shown, idle = cluster.status.operation if cluster.status.settled else "", 0.0
    try:
        async with asyncio.timeout(timeout):
            while True:
                await asyncio.sleep(POLL_SECONDS)
                try:
                    now = await hub.find(KUBEADM_CLUSTERS, cluster.name)
                except (Unauthorized, Forbidden):
                    raise
                except KubeError:  # The work goes on while the API server restarts.
                    continue
                if now is None or now.metadata.uid != cluster.metadata.uid:
                    return None
                if now.status.operation != shown:
                    shown = now.status.operation
                    with suppress(MusterError):
                        operation = await hub.get(OPERATIONS, shown)
                        say(f"{operation.spec.type} ({shown})")
                        await show_progress(hub, operation)
                elif judged(now):
                    return now
                elif now.status == cluster.status and (idle := idle + POLL_SECONDS) == PATIENCE_SECONDS:
                    note("The hub has not taken it up yet; is `muster hub` running?")
    except TimeoutError:
        raise MusterError(
            f"{cluster.name} is not done after {timeout:g} s, and the hub goes on with it;"
            f" see `muster operation list --target cluster/{cluster.name}`"
        ) from None
