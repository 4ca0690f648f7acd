"""`muster node describe`."""

from muster.cli.node.flags import NodeOptions
from muster.cli.node.listing import gibibytes, node_state
from muster.cli.options import Commands, command
from muster.cli.output import Table, say


def register(verbs: Commands) -> None:
    command(verbs, "describe", describe, "muster node describe n1")


async def describe(options: NodeOptions) -> None:
    """Show one node in detail, with its latest tasks."""
    from muster.admin.nodes.fleet_nodes import get_node
    from muster.api.builtin import LEASES
    from muster.api.node import NAMESPACE
    from muster.api.operation import TASKS
    from muster.cli.connect import hub_client
    from muster.cli.operation.age import age

    async with hub_client(options) as hub:
        node = await get_node(hub, options.name)
        lease = await hub.find(LEASES, node.name, NAMESPACE)
        tasks = [task for task in await hub.list(TASKS) if task.spec.node_uid == node.metadata.uid]
    host = node.status.host
    facts = {
        "Name": node.name,
        "Status": node_state(node),
        "Last heard": f"{age(lease.spec.renew_time)} ago" if lease else "never",
        "Labels": ", ".join(f"{key}={value}" for key, value in node.metadata.labels.items()),
        "Host name": host.hostname,
        "Machine ID": host.machine_id,
        "System": f"{host.platform} {host.platform_version} {host.os} {host.kernel_version} {host.architecture}",
        "CPUs": str(host.cpus or ""),
        "Memory": gibibytes(host.memory),
        "Storage": gibibytes(host.storage),
        "IP": host.ip,
        "Node IP": host.node_ip,
        "Gateway": host.gateway,
        "Region": host.region,
        "Proxy server": host.proxy_server,
        "Image mirror": host.image_mirror,
        "Runs any command": "yes" if host.allow_exec else "no",
        "Agent": host.agent_build or host.agent_version,
        "Public key": node.spec.public_key,
    }
    Table().print([f"{name}:", value] for name, value in facts.items() if value.strip())
    tasks.sort(key=lambda task: task.status.start_time or task.metadata.creation_timestamp or "")
    tables: dict[str, list[list[object]]] = {
        "Conditions": [
            [condition.type, condition.status, condition.reason, condition.message]
            for condition in node.status.conditions
        ],
        "Addresses": [[address.interface, address.address] for address in host.addresses],
        "Mounts": [[mount.device, mount.path, mount.type, gibibytes(mount.size)] for mount in host.mounts],
        "Tasks": [
            [task.spec.operation, task.spec.step, task.phase, task.status.message[:100]]
            for task in tasks[-10:]
        ],
    }
    for title, rows in tables.items():
        if rows:
            say(f"{title}:")
            Table("  ").print(rows)
