"""`muster node upgrade`."""

import argparse
import re

from muster.cli.common_flags import HubOptions
from muster.cli.node.flags import PackageOptions
from muster.cli.options import Commands, command, option, seconds, text
from muster.cli.output import note, say
from muster.errors import MusterError, UsageError
from muster.text import counted, listed


def register(verbs: Commands) -> None:
    command(
        verbs,
        "upgrade",
        upgrade,
        "muster node upgrade --all\nmuster node upgrade -l topology.kubernetes.io/region=eu --wave 5",
    )


def _wave(value: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,5}|([1-9][0-9]?|100)%", value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a number of nodes or a percentage")
    return value


class UpgradeOptions(PackageOptions, HubOptions):
    nodes: list[str] = option(type=text, nargs="*", metavar="NAME", help="the nodes")
    selector: str | None = option(
        "-l", "--selector", type=text, metavar="SELECTOR", help="those with these labels"
    )
    all: bool = option("--all", action="store_true", help="every node")
    wave: str = option(
        "--wave",
        type=_wave,
        default="10%",
        metavar="N",
        help="nodes in each wave after the first (default: 10%%)",
    )
    rollback_after: float = option(
        "--rollback-after",
        type=seconds,
        default="2m",
        metavar="TIME",
        help="how long a new agent has to reach the hub (default: 2m)",
    )
    dry_run: bool = option("--dry-run", action="store_true", help="only print the waves")
    wait: bool = option("--no-wait", action="store_false", help="return once the nodes have the package")


async def upgrade(options: UpgradeOptions) -> None:
    """Give nodes this version of the agent, in waves, starting with one node.

    An agent that does not come back returns to its old version by itself, and no later wave starts.
    """
    from muster.admin.nodes import upgrades
    from muster.admin.nodes.agent_package import AgentPackages
    from muster.admin.nodes.fleet_nodes import get_node
    from muster.api.node import FLEET_NODES
    from muster.cli.cluster_results import ClusterResults
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import show_progress

    if sum(map(bool, (options.nodes, options.selector, options.all))) != 1:
        raise UsageError("name nodes, or give -l or --all")
    if not 20 <= options.rollback_after <= 3600:
        raise UsageError("--rollback-after must be between 20s and 1h")
    packages = AgentPackages(options.packages)
    async with hub_client(options) as hub:
        named = [await get_node(hub, name) for name in dict.fromkeys(options.nodes)]
        if not (nodes := named or await hub.list(FLEET_NODES, labels=options.selector or "")):
            raise MusterError("no node matches; see `muster node list`")
        outdated = [node for node in nodes if node.status.host.agent_build != packages.build]
        skipped = {node.name: cause for node in outdated if (cause := upgrades.obstacle(node, packages))}
        for name, cause in skipped.items():
            note(f"{name} is left out: {cause}")
        outdated = [node for node in outdated if node.name not in skipped]
        if outdated and options.dry_run:
            for number, wave in enumerate(upgrades.waves([node.name for node in outdated], options.wave), 1):
                say(f"Wave {number}: {', '.join(wave)}")
        elif outdated:
            results = ClusterResults(len(outdated), "has the package")
            checksums = await upgrades.send_packages(hub, outdated, packages, results.add)
            results.conclude("no agent was changed, since the package did not reach")
            waves = upgrades.waves([node.name for node in outdated], options.wave)
            operation = await upgrades.start(
                hub, waves, packages.build, checksums, int(options.rollback_after)
            )
            say(f"The hub switches {counted(len(outdated), 'node')} to {packages.build} ({operation.name}).")
            if options.wait:
                await show_progress(hub, operation)
    if skipped:
        raise MusterError(f"{counted(len(skipped), 'node')} left out: {listed(skipped)}")
    if not outdated or (options.wait and not options.dry_run):
        say(f"The agent is {packages.build} on {counted(len(nodes), 'node')}.")
