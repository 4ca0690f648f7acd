"""get: lists objects on the hub."""

from muster.cli.get.flags import QueryOptions
from muster.cli.options import option


class GetOptions(QueryOptions):
    output: str | None = option(
        "-o", "--output", choices=["wide", "json", "yaml", "name"], help="(default: a table)"
    )
    watch: bool = option("-w", "--watch", action="store_true", help="after listing, print each change")
    show_secrets: bool = option(
        "--show-secrets", action="store_true", help="do not mask the values of Secrets"
    )


async def get(options: GetOptions) -> None:
    """List objects on the hub."""
    from dataclasses import replace

    from muster.cli.connect import hub_client
    from muster.cli.get import listing

    async with hub_client(options, options.namespace) as hub:
        query = await listing.build_query(
            hub, options.kind, options.name, options.namespace, options.selector
        )
        await listing.print_objects(
            replace(query, show_secrets=options.show_secrets), options.output or "table", watch=options.watch
        )
