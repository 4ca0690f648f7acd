"""Finds what would stop a machine from running the self-contained agent. It changes nothing there."""

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from muster.admin.nodes.agent_package import GLIBC, MACHINES
from muster.admin.nodes.ssh import RemoteHost
from muster.api.meta import Model
from muster.bus.addresses import host_of
from muster.bus.keys import subject_of
from muster.node.settings import CURRENT, ROOT, NodeConfig

MIN_DISK_MIB = 1024  # Two builds, and the package of a third.
MAX_CLOCK_SECONDS = 300
_PROGRAMS = "tar", "gzip", "sha256sum", "systemctl"
# The node's private key is taken out on the machine.
_SCRIPT = f"""
fact() {{ printf 'muster-fact %s=%s\\n' "$1" "$2"; }}
fact time "$(date +%s)"
fact system "$(uname -s)"
fact machine "$(uname -m)"
fact hostname "$(uname -n)"
fact id "$(cat /etc/machine-id /proc/sys/kernel/random/boot_id | tr -d '\\n')"
fact glibc "$(getconf GNU_LIBC_VERSION)"
fact systemd "$([ -d /run/systemd/system ] && echo yes)"
fact missing "$(for name in {" ".join(_PROGRAMS)}; do command -v $name >/dev/null || printf '%s ' $name; done)"
fact disk "$({{ df -Pk {ROOT} || df -Pk {ROOT.parent} || df -Pk /; }} | tail -n 1)"
fact build "$(readlink {CURRENT})"
fact identity "$(sed 's/"seed": *"[^"]*"/"seed":""/' {NodeConfig.state_dir}/identity.json | tr -d '\\n')"
reach() {{
    command -v bash >/dev/null && command -v timeout >/dev/null || return 0
    timeout 5 bash -c ': 3<>"/dev/tcp/$0/$1"' "$1" "$2"
}}
"""


class _Identity(Model):
    name: str = ""
    ca: str = ""
    jwt: str = ""


@dataclass(frozen=True, kw_only=True)
class HostFacts:
    system: str = "Linux"
    machine: str = "x86_64"
    hostname: str = ""
    id: str = ""  # The same only for the same running machine.
    glibc: str = ""
    has_systemd: bool = True
    missing: Sequence[str] = ()
    free_mib: int = MIN_DISK_MIB
    clock_offset: float = 0
    reaches_nats: bool = True
    build: str = ""  # Of the agent that it has.
    node_name: str = ""
    public_key: str = ""
    ca: str = ""

    @property
    def architecture(self) -> str:
        return next((name for name, machine in MACHINES.items() if machine == self.machine), self.machine)


async def inspect(host: RemoteHost, servers: Sequence[str]) -> HostFacts:
    """`servers` are the addresses of NATS, of which it must reach one."""
    attempts = " || ".join(
        f"reach {shlex.quote(host_of(server))} {int(server.rpartition(':')[2])}" for server in servers
    )
    before = time.time()
    output = await host.run("sh -s", f'{_SCRIPT}fact nats "$({attempts} && echo yes)"\n'.encode())
    facts = dict(re.findall(r"muster-fact (\w+)=(.*)", output))
    identity, key = _Identity(), ""
    with suppress(ValueError, msgspec.DecodeError):
        identity = msgspec.json.decode(facts.get("identity", ""), type=_Identity)
        key = subject_of(identity.jwt)
    remote_time, free = int(facts.get("time") or 0), re.search(r"(\d+)\s+\d+%", facts.get("disk", ""))
    return HostFacts(
        **{name: facts.get(name, "") for name in ("system", "machine", "hostname", "id", "glibc")},
        has_systemd=bool(facts.get("systemd")),
        missing=facts.get("missing", "").split(),
        free_mib=int(free[1]) >> 10 if free else MIN_DISK_MIB,
        clock_offset=remote_time - min(max(remote_time, before), time.time()),
        reaches_nats=bool(facts.get("nats")),
        build=facts.get("build", "").rpartition("/")[2],
        node_name=identity.name,
        public_key=key,
        ca=identity.ca,
    )


def problems(facts: HostFacts, servers: Sequence[str]) -> Iterator[str]:
    if facts.system != "Linux" or facts.architecture not in MACHINES:
        yield f"it is {facts.system} on {facts.machine}, and the agent needs Linux on {' or '.join(MACHINES)}"
        return
    glibc = re.search(r"2\.(\d+)", facts.glibc)
    if not glibc or int(glibc[1]) < GLIBC:
        yield f"the agent needs glibc 2.{GLIBC} or later, and it has {glibc[0] if glibc else 'none'}"
    if not facts.has_systemd:
        yield "systemd is not running"
    if facts.missing:
        yield f"it lacks {', '.join(facts.missing)}"
    if facts.free_mib < MIN_DISK_MIB and not facts.build:
        yield f"{ROOT} needs {MIN_DISK_MIB} MiB free, and has {facts.free_mib}"
    if abs(facts.clock_offset) > MAX_CLOCK_SECONDS:
        direction = "ahead of" if facts.clock_offset > 0 else "behind"
        yield f"its clock is {abs(facts.clock_offset):.0f} s {direction} this machine's"
    if not facts.reaches_nats:
        yield f"it cannot reach NATS at {', '.join(servers)}; see `muster up --listen --advertise`, or set servers"
