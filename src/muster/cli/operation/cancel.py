"""`muster operation cancel`."""

from muster.cli.common_flags import timeout_option
from muster.cli.operation.flags import WaitingOptions
from muster.cli.options import Commands, command, option
from muster.cli.output import say
from muster.errors import MusterError


def register(verbs: Commands) -> None:
    command(verbs, "cancel", cancel, "muster operation cancel edge-create-1")


class CancelOptions(WaitingOptions):
    force: bool = option(
        "--force", action="store_true", help="do not wait for nodes to confirm; for a machine that is gone"
    )
    timeout: float = timeout_option("2m")


async def cancel(options: CancelOptions) -> None:
    """Cancel an operation: start no more tasks, and stop the running ones.

    What has been done is not undone.
    """
    from muster import clock
    from muster.admin.nodes import operations
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        operation = await operations.cancel(hub, options.name, abandon=options.force)
        if not options.wait:
            return say(f"{options.name} will be cancelled.")
        async with operations.watch_operation(hub, operation) as watch:
            try:
                async with clock.timeout(options.timeout):
                    while not watch.operation.ended:
                        await watch.wait_for_change()
            except TimeoutError:
                state = watch.operation.status.message or "no status from the hub"
                raise MusterError(
                    f"{options.name} has not stopped yet ({state}).\n"
                    "If a node is gone for good, pass --force."
                ) from None
            return say(f"{options.name} has ended: {watch.operation.phase}.")
