"""get and describe."""

from muster.cli.options import Commands, LegacyOptions, Parser, add_hub, command, text


def register(commands: Commands) -> None:
    examples = """
        muster get clusters
        muster get works --cluster edge1 -o wide
        muster get cluster edge1 -o yaml
        muster get placements --watch
    """
    parser = command(commands, "get", get, examples)
    _add_subject(parser)
    parser.add_argument("-o", "--output", choices=["wide", "json", "yaml", "name"], help="(default: a table)")
    parser.add_argument("-w", "--watch", action="store_true", help="then print each change")
    parser.add_argument("--show-secrets", action="store_true", help="do not mask the values of Secrets")

    examples = "muster describe cluster edge1\nmuster describe work shop --cluster edge1"
    _add_subject(command(commands, "describe", describe, examples))


def _add_subject(parser: Parser) -> None:
    parser.add_argument(
        "kind",
        metavar="KIND",
        type=text,
        help="clusters, releases, works, sets, placements, decisions, replicasets, addons, or any kind on the hub",
    )
    parser.add_argument("name", metavar="NAME", type=text, nargs="?", help="only objects of this name")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-n", "--namespace", "--cluster", type=text, metavar="NS", help="only this namespace or cluster"
    )
    where.add_argument(
        "-A", "--all-namespaces", action="store_true", help="every namespace, which is the default"
    )
    parser.add_argument(
        "-l", "--selector", type=text, metavar="LABELS", help="only objects with these labels"
    )
    add_hub(parser)


async def get(options: LegacyOptions) -> None:
    """List objects on the hub."""
    from dataclasses import replace

    from muster.cli.connect import hub_client
    from muster.cli.get import listing

    async with hub_client(options) as hub:
        query = await listing.query(hub, options.kind, options.name, options.namespace, options.selector)
        await listing.show(
            replace(query, show_secrets=options.show_secrets), options.output or "table", watch=options.watch
        )


async def describe(options: LegacyOptions) -> None:
    """Show objects on the hub in detail, with their conditions and events."""
    from muster.cli.connect import hub_client
    from muster.cli.get import details, listing

    async with hub_client(options) as hub:
        await details.show(
            await listing.query(hub, options.kind, options.name, options.namespace, options.selector)
        )
