"""`muster operation retry`."""

from muster.cli.common_flags import timeout_option
from muster.cli.operation.flags import WaitingOptions
from muster.cli.options import Commands, command
from muster.cli.output import say


def register(verbs: Commands) -> None:
    command(verbs, "retry", retry, "muster operation retry edge-create-1")


class RetryOptions(WaitingOptions):
    timeout: float = timeout_option("2h")


async def retry(options: RetryOptions) -> None:
    """Resume a failed or cancelled operation.

    It continues at the step that did not finish, on the nodes where that has not succeeded.
    """
    from muster.admin.nodes import operations
    from muster.cli.connect import hub_client
    from muster.cli.operation.progress import show_progress

    async with hub_client(options) as hub:
        operation = await operations.retry(hub, options.name)
        if options.wait:
            await show_progress(hub, operation, options.timeout)
    say(f"{options.name} {'has succeeded' if options.wait else 'will be resumed'}.")
