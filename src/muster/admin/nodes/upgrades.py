"""Upgrades self-contained agents: sends them the package, and has the hub switch them in waves."""

import math
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

from muster.admin.nodes.agent_package import AgentPackages
from muster.admin.nodes.nats import node_link
from muster.api.node import FleetNode
from muster.api.operation import OPERATIONS, Operation, Step, new_operation
from muster.bus import subjects
from muster.bus.link import NatsLink
from muster.bus.messages import UploadChunk, UploadProgress
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kubeadm.packages.bundle import checksum
from muster.runtime.tasks import map_concurrently

TARGET = "node-agents"
MAX_WAVES, MAX_STEP_NODES = 200, 1000  # An operation has at most 256 steps.
_CHUNK_BYTES = 256 << 10
_OUTAGE_SECONDS = 20


def obstacle(node: FleetNode, packages: AgentPackages) -> str:
    if not node.ready:
        return "it is not Ready"
    if not node.status.host.agent_build:
        return "its agent was not installed by `muster node add`; run that once, or upgrade it with pip"
    return (
        ""
        if packages.has(node.status.host.architecture)
        else f"there is no package for {node.status.host.architecture}"
    )


def waves(names: Sequence[str], size: str) -> list[list[str]]:
    """One node goes first, alone. `size` is a number of nodes, or a percentage."""
    each = math.ceil(len(names) * int(size[:-1]) / 100) if size.endswith("%") else int(size)
    each = min(max(each, math.ceil(len(names) / MAX_WAVES), 1), MAX_STEP_NODES)
    return [list(names[:1]), *(list(names[start : start + each]) for start in range(1, len(names), each))]


async def send_packages(
    hub: Client,
    nodes: Sequence[FleetNode],
    packages: AgentPackages,
    report: Callable[[str, MusterError | None], None],
) -> dict[str, str]:
    """Reports on each node. Returns the packages' checksums, by architecture."""
    files = {
        architecture: packages.file(architecture)
        for architecture in {node.status.host.architecture for node in nodes}
    }
    checksums = {architecture: checksum(file) for architecture, file in files.items()}

    async def send(node: FleetNode) -> None:
        architecture = node.status.host.architecture
        try:
            await _upload(link, node, files[architecture], checksums[architecture])
        except MusterError as error:
            return report(node.name, error)
        return report(node.name, None)

    async with node_link(hub, subjects.UPLOAD) as link:
        await map_concurrently(send, nodes)
    return checksums


async def _upload(link: NatsLink, node: FleetNode, path: Path, sha256: str) -> None:
    subject, chunk = subjects.to_node(node.spec.public_key, subjects.UPLOAD), UploadChunk(sha256, 0)
    with path.open("rb") as file:
        while True:
            offset = file.seek((await link.insist(subject, chunk, UploadProgress, _OUTAGE_SECONDS)).size)
            if not (data := file.read(_CHUNK_BYTES)):
                return
            chunk = UploadChunk(sha256, offset, data)


async def start(
    hub: Client, in_waves: Sequence[list[str]], build: str, checksums: dict[str, str], rollback_seconds: int
) -> Operation:
    """Every node unpacks and tries the build before any switches. A failed wave ends the operation."""
    names, staging = [name for wave in in_waves for name in wave], {"build": build, "checksums": checksums}
    switching = {"build": build, "rollbackSeconds": rollback_seconds}
    steps = [
        Step(
            f"unpack-{first // MAX_STEP_NODES + 1}",
            "agent.stage",
            names[first : first + MAX_STEP_NODES],
            parameters=staging,
        )
        for first in range(0, len(names), MAX_STEP_NODES)
    ]
    steps += [
        Step(
            f"wave-{number}",
            "agent.switch",
            wave,
            parameters=switching,
            timeout_seconds=rollback_seconds + 300,
        )
        for number, wave in enumerate(in_waves, 1)
    ]
    limit, name = (
        min(sum(step.timeout_seconds for step in steps), 7 * 86400),
        f"upgrade-agents-{secrets.token_hex(4)}",
    )
    body = new_operation(
        name, TARGET, steps, type="UpgradeAgents", timeout_seconds=limit, ttl_seconds=30 * 86400
    )
    return await hub.create(OPERATIONS, body)
