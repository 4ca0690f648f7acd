"""`muster node list`."""

from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command, option, text
from muster.cli.output import Table, note

if TYPE_CHECKING:
    from muster.api.node import FleetNode


def register(verbs: Commands) -> None:
    examples = """
        muster node list
        muster node list -l kubernetes.io/arch=arm64 -o wide
    """
    command(verbs, "list", list_nodes, examples)


_COLUMNS = ["NAME", "STATUS", "IP", "REGION", "CLUSTER", "AGE"]
_WIDE_COLUMNS = [*_COLUMNS, "NODE-IP", "SYSTEM", "CPUS", "MEMORY", "AGENT"]


class ListOptions(HubOptions):
    selector: str | None = option(
        "-l", "--selector", type=text, metavar="SELECTOR", help="only those with these labels"
    )
    output: str | None = option("-o", "--output", choices=["wide", "json", "yaml", "name"], help="the format")


async def list_nodes(options: ListOptions) -> None:
    """List the nodes."""
    from muster.admin.nodes.nats import require_authority
    from muster.api.node import FLEET_NODES
    from muster.cli.connect import hub_client
    from muster.cli.get import listing

    async with hub_client(options) as hub:
        if options.output and options.output != "wide":
            query = await listing.build_query(hub, FLEET_NODES.full_name, None, None, options.selector)
            return await listing.print_objects(query, options.output, watch=False)
        nodes = await hub.list(FLEET_NODES, labels=options.selector or "")
        if not nodes:
            await require_authority(hub)
            return note(
                "No node matches." if options.selector else "There are no nodes; see `muster node add`."
            )
    columns = _WIDE_COLUMNS if options.output else _COLUMNS
    return Table().print([columns, *([cell or "-" for cell in _row(node)[: len(columns)]] for node in nodes)])


def _row(node: "FleetNode") -> list[str]:
    from muster.api.node import CLUSTER_LABEL
    from muster.cli.operation.age import age

    host = node.status.host
    return [
        node.name,
        node_state(node),
        host.ip,
        host.region,
        node.metadata.labels.get(CLUSTER_LABEL, ""),
        age(node.metadata.creation_timestamp),
        host.node_ip,
        f"{host.platform} {host.platform_version} {host.architecture}".strip(),
        str(host.cpus),
        gibibytes(host.memory),
        host.agent_build or host.agent_version,
    ]


def node_state(node: "FleetNode") -> str:
    if node.deleting:
        return "Removing"
    ready = next((condition.status for condition in node.status.conditions if condition.type == "Ready"), "")
    return {"True": "Ready", "False": "Stopped", "": "Joining"}.get(ready, ready)


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.1f}Gi" if size else ""
