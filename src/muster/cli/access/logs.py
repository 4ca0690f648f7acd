"""logs and events."""

from typing import TYPE_CHECKING

from muster.cli.access.flags import fail_for_unanswered
from muster.cli.options import Commands, command, count, option, seconds, text
from muster.cli.output import Table, note, say
from muster.cli.release.flags import ClusterOptions, ReleaseOptions

if TYPE_CHECKING:
    from muster.admin.access.release_pods import Delivered
    from muster.kube.client import Client


def register(commands: Commands) -> None:
    command(commands, "logs", logs, "muster logs shop --tail 20\nmuster logs shop -f --clusters edge1 -c web")
    command(commands, "events", events, "muster events shop\nmuster events shop --warnings -l env=prod")


class SpanOptions(ClusterOptions, ReleaseOptions):
    pass


class LogsOptions(SpanOptions):
    follow: bool = option("-f", "--follow", action="store_true", help="keep printing, also from new pods")
    container: str | None = option(
        "-c", "--container", type=text, metavar="NAME", help="only containers of this name"
    )
    tail: int | None = option(
        "--tail", type=count, metavar="N", help="the last lines of each (default: 100, or all with --since)"
    )
    since: float | None = option(
        "--since", type=seconds, metavar="TIME", help="only lines that are newer than this"
    )
    previous: bool = option("--previous", action="store_true", help="of the run before the last restart")
    timestamps: bool = option("--timestamps", action="store_true", help="begin each line with its time")


async def logs(options: LogsOptions) -> None:
    """Print the logs of a release's pods on all its clusters, each line with its cluster, pod and container."""
    from muster.admin.access.gateway import cluster_access
    from muster.admin.access.logs import LogRequest, LogSource, ReleaseLogs
    from muster.cli.connect import hub_client
    from muster.text import as_displayed

    tail = 100 if options.tail is None and not options.since else options.tail
    request = LogRequest(
        options.container or "",
        tail,
        options.since or 0,
        options.previous,
        options.follow,
        options.timestamps,
    )
    problems: dict[str, str] = {}

    def show(source: LogSource, line: bytes) -> None:
        say(
            f"[{source.cluster}/{source.pod}/{source.container}] {as_displayed(line.decode(errors='replace'))}"
        )

    def on_problem(cluster: str, cause: str) -> None:
        if options.follow and problems.get(cluster) != cause:
            note(f"No answer from {cluster}: {cause}")
        problems[cluster] = cause

    async with hub_client(options) as hub, cluster_access(hub) as access:
        reader = ReleaseLogs(
            hub, access, (options.name, options.release_namespace), request, show, on_problem
        )
        containers = await reader.run(await _clusters(hub, options))
    fail_for_unanswered(problems)
    if not containers:
        note(f"No container of {options.name} has such a log; see `muster events {options.name}`.")


class EventsOptions(SpanOptions):
    warnings: bool = option("--warnings", action="store_true", help="leave out the normal ones")


async def events(options: EventsOptions) -> None:
    """Print the events of a release's objects and pods on all its clusters, oldest first."""
    from muster.admin.access.gateway import cluster_access
    from muster.admin.access.release_pods import Event, objects_of, read_events, read_running
    from muster.cli.connect import hub_client
    from muster.kube.errors import KubeError
    from muster.runtime.tasks import map_concurrently

    found, problems = list[tuple[str, Event]](), dict[str, str]()
    async with hub_client(options) as hub, cluster_access(hub) as access:

        async def read(delivered: "Delivered") -> None:
            client = access.client(delivered.cluster)
            try:
                running = await read_running(
                    client, await objects_of(hub, options.name, options.release_namespace, delivered)
                )
                found.extend((delivered.cluster, event) for event in await read_events(client, running))
            except KubeError as error:
                problems[delivered.cluster] = str(error)

        await map_concurrently(read, await _clusters(hub, options))
    rows = [
        [
            x.time[:19] + "Z",
            cluster,
            x.type,
            x.reason,
            f"{x.involved_object.kind}/{x.involved_object.name}",
            x.count or 1,
            x.text,
        ]
        for cluster, x in sorted(found, key=lambda entry: entry[1].time)
        if x.type == "Warning" or not options.warnings
    ]
    if rows:
        Table().print([["LAST SEEN", "CLUSTER", "TYPE", "REASON", "OBJECT", "COUNT", "MESSAGE"], *rows])
    fail_for_unanswered(problems)
    if not rows:
        note(f"{options.name} has no such events.")


async def _clusters(hub: "Client", options: SpanOptions) -> list["Delivered"]:
    from muster.admin.access.release_pods import delivered_to
    from muster.admin.cluster_selection import selected_names
    from muster.api.cluster import check_label_name

    check_label_name(options.name, "release")
    only = await selected_names(hub, options.clusters, options.selector)
    return await delivered_to(hub, options.name, options.release_namespace, only)
