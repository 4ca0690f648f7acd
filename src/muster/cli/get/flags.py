"""The options that select objects, which get and describe share."""

from muster.cli.common_flags import HubOptions
from muster.cli.options import option, text


class QueryOptions(HubOptions):
    kind: str = option(
        metavar="KIND",
        type=text,
        help="clusters, releases, works, kept, sets, placements, decisions, replicasets, addons,"
        " or any kind on the hub",
    )
    name: str | None = option(metavar="NAME", type=text, nargs="?", help="only objects of this name")
    namespace: str | None = option(
        "-n",
        "--namespace",
        "--cluster",
        exclusive="namespace",
        type=text,
        metavar="NS",
        help="only this namespace or cluster",
    )
    all_namespaces: bool = option(
        "-A",
        "--all-namespaces",
        exclusive="namespace",
        action="store_true",
        help="every namespace, which is the default",
    )
    selector: str | None = option(
        "-l", "--selector", type=text, metavar="LABELS", help="only objects with these labels"
    )
