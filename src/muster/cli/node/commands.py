"""The node group: token, list, describe, exec, remove and nats-setup here, and the rest from other modules."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from muster.cli.node import agent, kubeadm
from muster.cli.options import (
    Commands,
    LegacyOptions,
    Parser,
    add_hub,
    add_timeout,
    command,
    nats_addresses,
    path,
    seconds,
    text,
)
from muster.cli.output import Table, note, say
from muster.errors import MusterError

if TYPE_CHECKING:
    from muster.api.node import FleetNode


class _VerbParser(Parser):
    """Passes on all that follows `--` as it is. argparse would drop a second `--` from it."""

    takes_command = False

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(args or ())
        if not self.takes_command or "--" not in words[:-1]:
            return super().parse_known_args(words, namespace)
        options, unknown = super().parse_known_args([*words[: words.index("--") + 1], "COMMAND"], namespace)
        options.command[-1:] = words[words.index("--") + 1 :]
        return options, unknown


def register(commands: Commands) -> None:
    summary = "Enrol machines, see them, and run commands on them."
    group = commands.add_parser(
        "node", help=summary, description=summary, epilog="examples:\n  muster node list"
    )
    verbs: Any = group.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=_VerbParser
    )

    examples = """
        muster node token
        muster node token --ttl 10m --name n1
        muster node token --list
    """
    parser = command(verbs, "token", token, examples)
    parser.add_argument(
        "--ttl", type=seconds, default="24h", metavar="TIME", help="its lifetime (default: 24h)"
    )
    parser.add_argument("--name", type=text, help="let it enrol this node only")
    _add_servers(parser, "NATS as the machine sees it (default: the hub's setting)")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="list the tokens that are valid")
    instead.add_argument("--revoke", type=text, metavar="ID", help="make that token void")
    add_hub(parser)

    agent.register(verbs)
    kubeadm.register(verbs)

    parser = command(
        verbs, "list", list_, "muster node list\nmuster node list -l kubernetes.io/arch=arm64 -o wide"
    )
    parser.add_argument(
        "-l", "--selector", type=text, metavar="SELECTOR", help="only those with these labels"
    )
    parser.add_argument("-o", "--output", choices=["wide", "json", "yaml", "name"], help="the format")
    add_hub(parser)

    parser = command(verbs, "describe", describe, "muster node describe n1")
    parser.add_argument("name", type=text, metavar="NAME", help="the node")
    add_hub(parser)

    examples = "muster node exec n1 -- uname -a\nmuster node exec n1 --timeout 30s -- sh -c 'df | grep /var'"
    parser = command(verbs, "exec", exec_, examples)
    assert isinstance(parser, _VerbParser)
    parser.takes_command = True
    parser.add_argument("name", type=text, metavar="NAME", help="the node")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="after --; no shell reads it")
    parser.add_argument(
        "--timeout", type=seconds, default="10m", metavar="TIME", help="stop the command then (default: 10m)"
    )
    add_hub(parser)

    parser = command(verbs, "remove", remove, "muster node remove n1 n2")
    parser.add_argument("names", type=text, nargs="+", metavar="NAME", help="the nodes")
    parser.add_argument("--force", action="store_true", help="even if it is in a cluster, or running a task")
    add_timeout(parser, "1m")
    add_hub(parser)

    examples = (
        "muster node nats-setup --server nats1.example.com,nats2.example.com,nats3.example.com -o nats/"
    )
    parser = command(verbs, "nats-setup", nats_setup, examples)
    _add_servers(parser, "the servers, as nodes see them", required=True)
    _add_servers(parser, "the servers as the hub sees them, if that differs", "--hub-server")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FOLDER", help="for the files")
    parser.add_argument("--ca", type=path, metavar="FILE", help="the CA of the servers' own certificates")
    parser.add_argument(
        "--host",
        type=nats_addresses,
        action="extend",
        default=[],
        metavar="A,B",
        help="more names for the certificate",
    )
    add_hub(parser)


def _add_servers(parser: Parser, help: str, flag: str = "--server", required: bool = False) -> None:
    parser.add_argument(
        flag, type=nats_addresses, action="extend", required=required, metavar="HOST:PORT", help=help
    )


async def token(options: LegacyOptions) -> None:
    """Print a token with which machines can join, until it expires."""
    from muster.admin.nodes import enrolment
    from muster.api.times import timestamp
    from muster.bus.addresses import host_of
    from muster.bus.tokens import token_id
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        if options.revoke:
            await enrolment.revoke_token(hub, options.revoke)
            return say(f"The token {options.revoke} is void. Nodes that joined with it stay.")
        if options.list:
            rows = [
                [token_id(x.key), timestamp(x.expires), x.node or "any"]
                for x in await enrolment.valid_tokens(hub)
            ]
            return (
                Table().print([["ID", "EXPIRES", "NODE"], *rows])
                if rows
                else note("There are no valid tokens.")
            )
        made, terms = await enrolment.new_token(hub, options.ttl, options.name or "", options.server or ())
    say(made.pack())
    note(
        f"Token {token_id(terms.key)} is valid until {timestamp(terms.expires)}. Use it with `muster node join`."
    )
    if all(host_of(server) in ("127.0.0.1", "::1", "localhost") for server in made.servers):
        note("It works on this machine only; for others, start the fleet with --listen and --advertise.")
    return None


async def list_(options: LegacyOptions) -> None:
    """List the nodes."""
    from muster.admin.nodes.nats import require_authority
    from muster.api.node import CLUSTER_LABEL, FLEET_NODES
    from muster.cli.connect import hub_client
    from muster.cli.get import listing
    from muster.cli.operation.progress import age

    async with hub_client(options) as hub:
        if options.output in ("json", "yaml", "name"):
            query = await listing.query(hub, FLEET_NODES.full_name, None, None, options.selector)
            return await listing.show(query, options.output, watch=False)
        nodes = await hub.list(FLEET_NODES, labels=options.selector or "")
        if not nodes:
            await require_authority(hub)
            return note(
                "No node matches." if options.selector else "There are no nodes; see `muster node token`."
            )
    rows = [
        ["NAME", "STATUS", "IP", "REGION", "CLUSTER", "AGE", "NODE-IP", "SYSTEM", "CPUS", "MEMORY", "AGENT"]
    ]
    for node in nodes:
        host, meta = node.status.host, node.metadata
        system = f"{host.platform} {host.platform_version} {host.architecture}".strip()
        rows.append(
            [
                *(node.name, _state(node), host.ip, host.region, meta.labels.get(CLUSTER_LABEL, "")),
                *(age(meta.creation_timestamp), host.node_ip, system, str(host.cpus), _gib(host.memory)),
                host.agent_version,
            ]
        )
    return Table().print([cell or "-" for cell in row[: None if options.output else 6]] for row in rows)


def _state(node: "FleetNode") -> str:
    ready = next((each.status for each in node.status.conditions if each.type == "Ready"), "")
    return (
        "Removing"
        if node.deleting
        else {"True": "Ready", "False": "Stopped", "": "Joining"}.get(ready, ready)
    )


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f}Gi" if size else ""


async def describe(options: LegacyOptions) -> None:
    """Show one node in detail, with its latest tasks."""
    from muster.admin.nodes.enrolment import get_node
    from muster.api.builtin import LEASES
    from muster.api.node import NAMESPACE
    from muster.api.operation import TASKS
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import age

    async with hub_client(options) as hub:
        node = await get_node(hub, options.name)
        lease = await hub.find(LEASES, node.name, NAMESPACE)
        tasks = [task for task in await hub.list(TASKS) if task.spec.node_uid == node.metadata.uid]
    host = node.status.host
    facts = {
        "Name": node.name,
        "Status": _state(node),
        "Last heard": f"{age(lease.spec.renew_time)} ago" if lease else "never",
        "Labels": ", ".join(f"{key}={value}" for key, value in node.metadata.labels.items()),
        "Host name": host.hostname,
        "Machine ID": host.machine_id,
        "System": f"{host.platform} {host.platform_version} {host.os} {host.kernel_version} {host.architecture}",
        "CPUs": str(host.cpus or ""),
        "Memory": _gib(host.memory),
        "Storage": _gib(host.storage),
        "IP": host.ip,
        "Node IP": host.node_ip,
        "Gateway": host.gateway,
        "Region": host.region,
        "Proxy server": host.proxy_server,
        "Image mirror": host.image_mirror,
        "Runs any command": "yes" if host.allow_exec else "no",
        "Agent": host.agent_version,
        "Public key": node.spec.public_key,
    }
    Table().print([f"{name}:", value] for name, value in facts.items() if value.strip())
    tasks.sort(key=lambda task: task.status.start_time or task.metadata.creation_timestamp or "")
    tables: dict[str, list[list[object]]] = {
        "Conditions": [[x.type, x.status, x.reason, x.message] for x in node.status.conditions],
        "Addresses": [[x.interface, x.address] for x in host.addresses],
        "Mounts": [[x.device, x.path, x.type, _gib(x.size)] for x in host.mounts],
        "Tasks": [[x.spec.operation, x.spec.step, x.phase, x.status.message[:100]] for x in tasks[-10:]],
    }
    for title, rows in tables.items():
        if rows:
            say(f"{title}:")
            Table("  ").print(rows)


def exec_(options: LegacyOptions) -> None:
    """Run a command on a node, print its output as it comes, and exit as it does.

    The node's own config must have `allowExec: true`. The command line is stored on the hub for a day.
    """
    import asyncio

    from muster.cli.connect import hub_client
    from muster.cli.node.remote_command import run_command

    async def run() -> int:
        async with hub_client(options) as hub:
            return await run_command(hub, options.name, options.command, options.timeout)

    if status := asyncio.run(run()):
        sys.exit(status)


async def remove(options: LegacyOptions) -> None:
    """Remove nodes from the hub, and revoke their credentials. Nothing on the machines changes."""
    from muster.admin.nodes.enrolment import remove_nodes
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        await remove_nodes(hub, options.names, force=options.force, timeout=options.timeout)
    for name in dict.fromkeys(options.names):
        say(f"{name} is removed, and its credentials are revoked.")


async def nats_setup(options: LegacyOptions) -> None:
    """Use NATS servers of your own: record their addresses on the hub, and write the files that they need.

    The hub's keys are made the first time and then kept, so it can be repeated to change the servers.
    Each server includes muster.conf in its configuration, and needs TLS and a resolver of type full.
    """
    from muster.admin.nodes import nats
    from muster.bus.addresses import host_of
    from muster.cli.connect import hub_client
    from muster.local.files import write_private

    ca = nats.certificates_in(options.ca) if options.ca else ""
    options.output.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(options.output.iterdir()):  # It could be a server's folder, with a key that exists nowhere else.
        raise MusterError(f"{options.output} is not empty; name a new folder")
    own = options.hub_server or ()
    hosts = [host_of(address) for address in (*options.server, *own, *options.host)]
    async with hub_client(options) as hub:
        authority = await nats.record_servers(hub, options.server, ca=ca, hub_servers=own)
    files = nats.server_files(authority, hosts)
    for name, content in files.items():
        write_private(options.output / name, content)
    say(f"Wrote {', '.join(files)} to {options.output}. Copy them to each server.")
