"""accept."""

from muster.cli.common_flags import (
    HubOptions,
    timeout_option,
)
from muster.cli.options import (
    Commands,
    command,
    names,
    option,
    text,
)
from muster.cli.output import note, say
from muster.errors import MusterError, UsageError


def register(commands: Commands) -> None:
    command(commands, "accept", accept, "muster accept edge1\nmuster accept edge1 --request edge1-4f09c1d2aa")


class AcceptOptions(HubOptions):
    names: list[list[str]] = option(metavar="NAME", type=names, nargs="+", help="the clusters")
    request: str | None = option(
        "--request", type=text, metavar="NAME", help="the request to approve, if several agents ask"
    )
    timeout: float = timeout_option("1m")


async def accept(options: AcceptOptions) -> None:
    """Accept clusters that have asked to join, or that were denied."""
    from muster.admin.membership import acceptance
    from muster.api.cluster import ACCEPTED, SET_LABEL
    from muster.api.conditions import find
    from muster.api.reasons import cluster as reasons
    from muster.cli.connect import hub_client
    from muster.runtime.tasks import map_concurrently

    clusters = dict.fromkeys(name for given in options.names for name in given)
    if options.request and len(clusters) > 1:
        raise UsageError("--request goes with one cluster")
    async with hub_client(options) as hub:

        async def accept_cluster(name: str) -> None:
            cluster = await acceptance.accept(
                hub, name, request=options.request or "", timeout=options.timeout
            )
            if not cluster.takes_work:
                accepted = find(cluster.status.conditions, ACCEPTED)
                cause = "is `muster hub` running?"
                if accepted and accepted.reason == reasons.ACCEPTANCE_FAILED:
                    cause = accepted.message
                raise MusterError(f"{name} is marked as accepted, but has not been given its access: {cause}")
            if options.timeout:
                await acceptance.check_signed(hub, cluster)
            ready = acceptance.is_ready(cluster)
            say(
                f"{name} is accepted"
                + (" and Available." if ready else ", but no agent has reported for it yet.")
            )
            # Whoever created the cluster chose these, and they decide what placements send it.
            labels = [f"{key}={value}" for key, value in cluster.metadata.labels.items() if key != SET_LABEL]
            if labels:
                note(f"Its labels: {', '.join(sorted(labels))}")

        await map_concurrently(accept_cluster, clusters)
