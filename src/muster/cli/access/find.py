"""find."""

from typing import TYPE_CHECKING

from muster.cli.access.flags import AccessOptions, fail_for_unanswered
from muster.cli.common_flags import timeout_option
from muster.cli.options import Commands, command, names, option, text
from muster.cli.output import Table, note

if TYPE_CHECKING:
    from muster.admin.access.search import Match


def register(commands: Commands) -> None:
    examples = """
        muster find pods --image nginx:1.25
        muster find deployments 'web-*' -n shop --cluster-selector env=prod
        muster find certificates -l app=shop -o json
    """
    command(commands, "find", find, examples)


class FindOptions(AccessOptions):
    kind: str = option(metavar="KIND", type=text, help="as kubectl names it")
    name: str | None = option(metavar="NAME", nargs="?", type=text, help="a name, which may have * and ?")
    namespace: str | None = option(
        "-n", "--namespace", type=text, metavar="NS", help="(default: all, or your team's)"
    )
    selector: str | None = option(
        "-l", "--selector", type=text, metavar="LABELS", help="only objects with these labels"
    )
    image: str | None = option(
        "--image", type=text, metavar="TEXT", help="only objects with an image or digest that has this text"
    )
    clusters: list[str] | None = option(
        "--clusters", exclusive="where", type=names, action="extend", metavar="A,B", help="ask only these"
    )
    cluster_selector: str | None = option(
        "--cluster-selector",
        exclusive="where",
        type=text,
        metavar="LABELS",
        help="ask only clusters with these labels",
    )
    output: str = option(
        "-o", "--output", choices=["table", "json"], default="table", help="json is one line for each object"
    )
    timeout: float = timeout_option("10s")


async def find(options: FindOptions) -> None:
    """Ask every cluster for its objects of a kind, as you, and print them as they come.

    It names the clusters that did not answer, and then exits 1. The values of Secrets are hidden.
    """
    import json

    from muster.admin.access.gateway import cluster_access
    from muster.admin.access.search import Search, search_fleet
    from muster.admin.cluster_selection import select_clusters
    from muster.api.cluster import JOINED
    from muster.api.conditions import find as find_condition
    from muster.cli.connect import hub_client

    search = Search(
        options.kind,
        options.name or "",
        options.namespace or "",
        options.selector or "",
        options.image or "",
        options.output == "json",
        options.timeout,
    )
    table, header, total = Table(), list[str](), 0

    def show(matches: list["Match"]) -> None:
        nonlocal total
        rows: list[list[str]] = []
        if search.whole:
            print(
                "\n".join(json.dumps({"cluster": x.cluster, "object": x.object}) for x in matches), flush=True
            )
        else:
            if not total:
                header.extend(matches[0].columns)
                rows.append(
                    [
                        x.upper()
                        for x in ["cluster", "namespace", "name", *header, *["images"] * bool(search.image)]
                    ]
                )
            for x in matches:
                rows.append(
                    [
                        x.cluster,
                        x.namespace,
                        x.name,
                        *(x.columns.get(key, "") for key in header),
                        ",".join(x.images),
                    ]
                )
            table.print(rows)
        total += len(matches)

    async with hub_client(options) as hub, cluster_access(hub) as access:
        selected = await select_clusters(hub, options.clusters, options.cluster_selector or "")
        clusters = [
            x.name for x in selected if options.clusters or find_condition(x.status.conditions, JOINED)
        ]
        unanswered = await search_fleet(hub, access, clusters, search, show)
    fail_for_unanswered(unanswered)
    if not total:
        note("Nothing was found.")
