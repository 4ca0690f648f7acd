"""migrate."""

from collections.abc import Sequence
from pathlib import Path

from muster.cli.common_flags import (
    ServerOptions,
    kubeconfig_option,
    timeout_option,
)
from muster.cli.image_flags import (
    image_option,
    pull_secret_option,
    read_pull_secret,
)
from muster.cli.options import (
    Commands,
    command,
    option,
    text,
)
from muster.cli.output import confirm, note, say
from muster.errors import MusterError, UsageError


def register(commands: Commands) -> None:
    examples = """
        muster migrate hub --kubeconfig hub.kubeconfig --image registry.example.com/muster:1.0 --dry-run
        muster migrate agent --kubeconfig edge1.kubeconfig --image registry.example.com/muster:1.0
    """
    command(commands, "migrate", migrate, examples)


class MigrateOptions(ServerOptions):
    side: str = option(choices=["hub", "agent"], help="what to migrate")
    kubeconfig: Path | None = kubeconfig_option(
        "the cluster that it runs on (default: $KUBECONFIG, else ~/.kube/config)"
    )
    image: str | None = image_option(
        "install an operator that runs it from this image; otherwise you start it"
    )
    pull_secret: Path | None = pull_secret_option()
    namespace: str | None = option(
        "--namespace",
        metavar="NS",
        type=text,
        help="the namespace of an agent that has no Klusterlet (default: open-cluster-management-agent)",
    )
    dry_run: bool = option("--dry-run", action="store_true", help="show the plan, and change nothing")
    accept_changes: bool = option(
        "--accept-changes", action="store_true", help="continue although the plan lists changes to workloads"
    )
    yes: bool = option("--yes", action="store_true", help="do not ask; required without a terminal")
    timeout: float = timeout_option("5m")


async def migrate(options: MigrateOptions) -> None:
    """Migrate a hub or an agent from OCM to Muster, in place.

    No cluster joins again. It first lists what would change for workloads, and stops if anything would.
    OCM's Deployments are scaled to zero, and kept. If it is interrupted, run it again.
    """
    from contextlib import AsyncExitStack

    from muster.admin.migrate import agent, hub
    from muster.admin.migrate.plan import MigrationSettings
    from muster.api.cluster import AGENT_NAMESPACE
    from muster.cli.connect import find_server
    from muster.install.pods import check_image
    from muster.kube.client import Client

    if options.image:
        check_image(options.image)
    elif options.pull_secret:
        raise UsageError("--pull-secret goes with --image")
    if options.namespace and options.side == "hub":
        raise UsageError("--namespace is for an agent")
    settings = MigrationSettings(
        options.image or "", read_pull_secret(options.pull_secret), options.timeout, note
    )
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(find_server(options)))
        if options.side == "hub":
            plan = await hub.plan(client, settings, stack)
        else:
            plan = await agent.plan(client, settings, options.namespace or AGENT_NAMESPACE, stack)
        _print_section("Blockers", plan.blockers)
        if options.side == "hub":
            _print_section("Changes to workloads", plan.changes or ["none"])
        _print_section("Notes", plan.notes)
        if plan.blockers:
            raise MusterError(f"the {options.side} cannot be migrated yet. Nothing was changed.")
        _print_section("Steps", [f"{number}. {step}" for number, (step, _) in enumerate(plan.steps, 1)])
        if options.dry_run:
            return say("Nothing was changed.")
        if plan.changes and not options.accept_changes:
            raise MusterError(
                "the migration would change workloads, so nothing was done.\n"
                "Edit those objects until none is listed, or pass --accept-changes."
            )
        if not options.yes:
            confirm(f"This replaces OCM's {options.side} on {client.server}.")
        await plan.run(note)
        say(f"Muster runs the {options.side} now. `muster doctor` checks it.")


def _print_section(title: str, lines: Sequence[str]) -> None:
    if lines:
        say("\n  ".join([f"{title}:", *lines]))
