"""`muster node nats-setup`."""

from pathlib import Path

from muster.cli.common_flags import HubOptions
from muster.cli.node.flags import nats_servers_option
from muster.cli.options import Commands, command, nats_addresses, option, path
from muster.cli.output import say
from muster.errors import MusterError


def register(verbs: Commands) -> None:
    command(
        verbs,
        "nats-setup",
        nats_setup,
        "muster node nats-setup --server nats1.example.com,nats2.example.com,nats3.example.com -o nats/",
    )


class NatsSetupOptions(HubOptions):
    servers: list[str] = nats_servers_option("--server", "the servers, as nodes see them", required=True)
    hub_servers: list[str] | None = nats_servers_option(
        "--hub-server", "the servers as the hub sees them, if that differs"
    )
    output: Path = option(
        "-o", "--output", type=path, required=True, metavar="FOLDER", help="where to write the files"
    )
    ca: Path | None = option(
        "--ca", type=path, metavar="FILE", help="the CA of the servers' own certificates"
    )
    hosts: list[str] = option(
        "--host",
        type=nats_addresses,
        action="extend",
        default=[],
        metavar="A,B",
        help="more names for the certificate",
    )


async def nats_setup(options: NatsSetupOptions) -> None:
    """Use NATS servers of your own: record their addresses on the hub, and write the files that they need.

    The hub's keys are generated the first time and then kept, so it can be repeated to change the servers.
    Each server includes muster.conf in its configuration, and needs TLS and a resolver of type full.
    """
    from muster.admin.nodes import nats
    from muster.bus.addresses import host_of
    from muster.cli.connect import hub_client
    from muster.local.files import write_private

    ca = nats.read_certificates(options.ca) if options.ca else ""
    options.output.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(options.output.iterdir()):  # It could be a server's folder, with a key that exists nowhere else.
        raise MusterError(f"{options.output} is not empty; name a new folder")
    hub_servers = options.hub_servers or ()
    hosts = [host_of(address) for address in (*options.servers, *hub_servers, *options.hosts)]
    async with hub_client(options) as hub:
        authority = await nats.record_servers(hub, options.servers, ca=ca, hub_servers=hub_servers)
    files = nats.server_files(authority, hosts)
    for name, content in files.items():
        write_private(options.output / name, content)
    say(f"Wrote {', '.join(files)} to {options.output}. Copy them to each server.")
