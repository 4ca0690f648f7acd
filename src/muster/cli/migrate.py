"""migrate."""

import sys
from collections.abc import Sequence

from muster.cli.options import Commands, LegacyOptions, add_kubeconfig, add_timeout, command, path, text
from muster.cli.output import note, say
from muster.errors import MusterError, UsageError


def register(commands: Commands) -> None:
    examples = """
        muster migrate hub --kubeconfig hub.kubeconfig --image registry.example.com/muster:1.0 --dry-run
        muster migrate agent --kubeconfig edge1.kubeconfig --image registry.example.com/muster:1.0
    """
    parser = command(commands, "migrate", migrate, examples)
    parser.add_argument("side", choices=["hub", "agent"], help="which one")
    add_kubeconfig(parser, "the cluster that it runs on (default: $KUBECONFIG, else ~/.kube/config)")
    parser.add_argument(
        "--image", type=text, metavar="REF", help="have an operator run it from this; otherwise you start it"
    )
    parser.add_argument(
        "--pull-secret", type=path, metavar="FILE", help="a Docker config.json for that image"
    )
    parser.add_argument(
        "--namespace",
        metavar="NS",
        type=text,
        help="of an agent that has no Klusterlet (default: open-cluster-management-agent)",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    parser.add_argument(
        "--accept-changes", action="store_true", help="go on although the plan lists changes to workloads"
    )
    parser.add_argument("--yes", action="store_true", help="do not ask, even at a terminal")
    add_timeout(parser, "5m")


async def migrate(options: LegacyOptions) -> None:
    """Move a hub or an agent over from OCM's programs, in place.

    No cluster joins again. It first lists what would change for workloads, and stops if anything would.
    OCM's Deployments are scaled to zero, and stay. If it is interrupted, run it again.
    """
    from contextlib import AsyncExitStack

    from muster.admin.migrate import agent, hub
    from muster.admin.migrate.move import Terms
    from muster.api.cluster import AGENT_NAMESPACE
    from muster.cli.connect import find_server
    from muster.cli.operator.commands import pull_secret_of
    from muster.cli.output import confirm
    from muster.install.pods import check_image
    from muster.kube.client import Client

    if options.image:
        check_image(options.image)
    elif options.pull_secret:
        raise UsageError("--pull-secret goes with --image")
    if options.namespace and options.side == "hub":
        raise UsageError("--namespace is for an agent")
    terms = Terms(options.image or "", pull_secret_of(options), options.timeout, note)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(find_server(options)))
        if options.side == "hub":
            move = await hub.plan(client, terms, stack)
        else:
            move = await agent.plan(client, terms, options.namespace or AGENT_NAMESPACE, stack)
        _section("In the way", move.blockers)
        if options.side == "hub":
            _section("Changes to workloads", move.changes or ["none"])
        _section("Notes", move.notes)
        if move.blockers:
            raise MusterError(f"the {options.side} cannot be moved yet. Nothing was changed.")
        _section("Steps", [f"{number}. {step}" for number, (step, _) in enumerate(move.steps, 1)])
        if options.dry_run:
            return say("Nothing was changed.")
        if move.changes and not options.accept_changes:
            raise MusterError(
                "the move would change workloads, so nothing was done.\n"
                "Edit those objects until none is listed, or pass --accept-changes."
            )
        if sys.stdin.isatty() and not options.yes:
            confirm(f"This replaces OCM's {options.side} on {client.server}.")
        await move.make(note)
        say(f"Muster runs the {options.side} now. `muster doctor` checks it.")


def _section(title: str, lines: Sequence[str]) -> None:
    if lines:
        say("\n  ".join([f"{title}:", *lines]))
