"""Enrols machines over SSH, and takes the agent off them again."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from muster import clock
from muster.admin.nodes import host_checks, tokens
from muster.admin.nodes.agent_package import AgentPackages
from muster.admin.nodes.fleet_nodes import is_connected, remove_nodes
from muster.admin.nodes.host_checks import HostFacts
from muster.admin.nodes.nats import require_authority
from muster.admin.nodes.ssh import RemoteHost, SshSettings, SshTarget
from muster.api.meta import Json
from muster.api.node import FLEET_NODES, SETTINGS_ANNOTATION, SSH_ANNOTATION, FleetNode, name_problem
from muster.bus.addresses import join_host_port
from muster.bus.tokens import token_id
from muster.errors import MusterError
from muster.kube.client import Client
from muster.node.service import check_settings
from muster.node.settings import BUILDS, CURRENT, UNIT, SetupRequest
from muster.runtime.tasks import map_concurrently

PARALLEL_HOSTS = 10  # A jump host's sshd refuses more logins at once.
TOKEN_SECONDS = 600
READY_SECONDS = 120

Progress = Callable[[str], None]


@dataclass
class Candidate:
    """A machine to enrol. The checks fill in the rest, and `problem` once anything has failed."""

    host: RemoteHost
    name: str = ""
    settings: Json = field(default_factory=dict)  # Keys of its agent's config.
    may_replace: bool = False  # It may take the name of a node whose machine is gone.
    is_declared: bool = False  # Settings that were given before and are not now are removed.
    facts: HostFacts = field(default_factory=HostFacts)
    existing: FleetNode | None = None
    problem: str = ""

    @property
    def replaces(self) -> bool:
        return self.existing is not None and self.existing.spec.public_key not in ("", self.facts.public_key)

    @property
    def is_new(self) -> bool:
        """Whether the checks have found a machine that is not this node yet."""
        return bool(self.facts.id) and (self.existing is None or self.replaces)

    def __str__(self) -> str:
        return f"{self.name} ({self.host.target})" if self.name else str(self.host.target)


def settings_summary(settings: Json) -> str:
    """Shows whether they have changed, and which keys they have, without a proxy's password."""
    return " ".join(
        [hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:8], *sorted(settings)]
    )


class Enrolment:
    def __init__(
        self, hub: Client, packages: AgentPackages, progress: Progress, *, force: bool = False
    ) -> None:
        self._hub, self._packages, self._progress, self._force = hub, packages, progress, force

    async def check(self, candidates: Sequence[Candidate]) -> None:
        """Changes nothing."""
        await require_authority(self._hub)
        await self._each(self._check, candidates)
        names = Counter(candidate.name for candidate in candidates if not candidate.problem)
        ids = Counter(candidate.facts.id for candidate in candidates if not candidate.problem)
        for candidate in candidates:
            if not candidate.problem and (names[candidate.name] > 1 or ids[candidate.facts.id] > 1):
                is_twice = ids[candidate.facts.id] > 1
                self._fail(
                    candidate,
                    "it is listed twice"
                    if is_twice
                    else f"another host has the name {candidate.name}; give each its own",
                )

    async def enrol(self, candidates: Sequence[Candidate]) -> None:
        """Goes on with those that have passed the checks."""
        for architecture in {
            candidate.facts.architecture
            for candidate in candidates
            if not candidate.problem and self._needs_agent(candidate)
        }:
            self._packages.file(architecture)
        await self._each(self._enrol, candidates)

    async def _each(
        self, step: Callable[[Candidate], Awaitable[None]], candidates: Sequence[Candidate]
    ) -> None:
        async def attempt(candidate: Candidate) -> None:
            try:
                await step(candidate)
            except MusterError as error:
                self._fail(candidate, str(error))

        await map_concurrently(
            attempt, [candidate for candidate in candidates if not candidate.problem], PARALLEL_HOSTS
        )

    def _fail(self, candidate: Candidate, problem: str) -> None:
        candidate.problem = problem
        self._progress(f"{candidate}: failed: {problem}")

    async def _check(self, candidate: Candidate) -> None:
        authority, config = (
            await require_authority(self._hub),
            check_settings(candidate.settings, str(candidate)),
        )
        servers = config.servers if candidate.settings.get("servers") else authority.servers
        if config.proxy_server:
            servers = [join_host_port(config.proxy_server, server.rpartition(":")[2]) for server in servers]
        facts = candidate.facts = await host_checks.inspect(candidate.host, servers)
        is_ours = facts.ca == authority.trusted_ca
        candidate.name = (
            candidate.name or (is_ours and facts.node_name) or facts.hostname.partition(".")[0].lower()
        )
        if problem := name_problem(candidate.name):
            raise MusterError(problem)
        found = list(host_checks.problems(facts, servers))
        if not found and not self._packages.has(facts.architecture):
            found.append(f"no package is given for {facts.architecture}")
        if facts.ca and not is_ours and not self._force:
            found.append(
                f"it is the node {facts.node_name} of another hub; `muster node add --force` makes it leave that"
            )
        if is_ours and facts.node_name != candidate.name:
            earlier = await self._hub.find(FLEET_NODES, facts.node_name)
            if earlier and earlier.spec.public_key == facts.public_key:
                found.append(f"it is already the node {earlier.name}; `muster node remove` that first")
        existing = candidate.existing = await self._hub.find(FLEET_NODES, candidate.name)
        if existing and candidate.replaces:
            if not candidate.may_replace:
                found.append(
                    f"another machine is the node {existing.name}; if that one is gone, pass --replace"
                )
            elif await is_connected(self._hub, existing):
                found.append(f"another machine is the node {existing.name}, and it is still running")
        if found:
            raise MusterError("; ".join(found))
        self._progress(f"{candidate}: checked")

    def _needs_agent(self, candidate: Candidate) -> bool:
        """An agent that works is left to `muster node upgrade`, which can take a step back."""
        node = candidate.existing
        return not (
            node
            and node.ready
            and not candidate.replaces
            and node.status.host.agent_build == candidate.facts.build != ""
        )

    async def _enrol(self, candidate: Candidate) -> None:
        build, host = candidate.facts.build, candidate.host
        if self._needs_agent(candidate):
            self._progress(f"{candidate}: copying the agent")
            await host.run(
                _unpack_script(build := self._packages.build),
                self._packages.file(candidate.facts.architecture),
            )
        if candidate.replaces:
            await remove_nodes(self._hub, [candidate.name], force=True, timeout=60)
        before = (
            candidate.existing.metadata.annotations.get(SETTINGS_ANNOTATION, "") if candidate.existing else ""
        )
        dropped = dict.fromkeys(before.split()[1:] if candidate.is_declared else ())
        dropped.pop("servers", None)  # The token's then apply.
        settings = dropped | candidate.settings | {"agentID": candidate.name}
        token, record = await tokens.new_token(self._hub, TOKEN_SECONDS, candidate.name)
        try:
            await _set_up(host, build, SetupRequest("install", token.pack(), settings, self._force))
        finally:
            await tokens.revoke_token(self._hub, token_id(record.key))
        annotations = {
            SSH_ANNOTATION: str(host.target),
            SETTINGS_ANNOTATION: settings_summary(candidate.settings),
        }
        await self._hub.patch(FLEET_NODES, candidate.name, "", {"metadata": {"annotations": annotations}})
        await self._await_ready(candidate.name, build)
        self._progress(f"{candidate}: Ready")

    async def _await_ready(self, name: str, build: str) -> None:
        with suppress(TimeoutError):
            async with clock.timeout(READY_SECONDS):
                while True:
                    node = await self._hub.get(FLEET_NODES, name)
                    if (
                        node.ready
                        and node.status.host.agent_build == build
                        and await is_connected(self._hub, node)
                    ):
                        return
                    await clock.sleep(0.25)
        raise MusterError(f"it has joined, but its agent does not report; see `journalctl -u {UNIT}` on it")


async def uninstall(
    hub: Client, nodes: Sequence[FleetNode], ssh: SshSettings, progress: Progress, timeout: float
) -> None:
    """Checks every machine first. A node is removed from the hub only once its agent is gone."""

    async def run(node: FleetNode, host: RemoteHost, action: str) -> None:
        try:
            await _set_up(
                host, "", msgspec.convert({"action": action, "publicKey": node.spec.public_key}, SetupRequest)
            )
        except MusterError as error:
            raise MusterError(f"{node.name} ({host.target}): {error}") from None
        if action == "uninstall":
            await remove_nodes(hub, [node.name], force=True, timeout=timeout)
            progress(f"{node.name} is removed, and its agent is uninstalled.")

    if unknown := [node.name for node in nodes if SSH_ANNOTATION not in node.metadata.annotations]:
        raise MusterError(
            f"{unknown[0]} was not enrolled by `muster node add`, so Muster cannot uninstall it"
        )
    hosts = [
        (node, RemoteHost(SshTarget.parse(node.metadata.annotations[SSH_ANNOTATION]), ssh)) for node in nodes
    ]
    await map_concurrently(lambda pair: run(*pair, "check"), hosts, PARALLEL_HOSTS)
    await map_concurrently(lambda pair: run(*pair, "uninstall"), hosts, PARALLEL_HOSTS)


async def _set_up(host: RemoteHost, build: str, request: SetupRequest) -> None:
    python = shlex.quote(str((BUILDS / build if build else CURRENT) / "bin/python3"))
    script = f"[ -x {python} ] || {{ echo 'it has no agent from Muster' >&2; exit 1; }}; "
    script += f"umask 022; exec {python} -I -m muster.node.setup"
    await host.run(script, msgspec.json.encode(request))


def _unpack_script(build: str) -> str:
    """A folder gets a build's name only once it is whole, and starts."""
    folder = shlex.quote(str(BUILDS / build))
    steps = [
        "set -e",
        "umask 022",
        f"[ ! -d {folder} ] || exit 0",
        f"mkdir -p {BUILDS}",
        f"new=$(mktemp -d {BUILDS}/.new.XXXXXX)",
        """trap 'rm -rf "$new"' EXIT""",
        'tar -xzf - -C "$new" --no-same-owner',
        'chmod 755 "$new"',
        '"$new/muster" --version',
        f'mv -T "$new" {folder}',
    ]
    return "; ".join(steps)
