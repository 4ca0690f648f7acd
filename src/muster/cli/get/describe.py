"""describe: shows objects on the hub in detail."""

from muster.cli.get.flags import QueryOptions


async def describe(options: QueryOptions) -> None:
    """Show objects on the hub in detail, with their conditions and events."""
    from muster.cli.connect import hub_client
    from muster.cli.get import details, listing

    async with hub_client(options, options.namespace) as hub:
        query = await listing.build_query(
            hub, options.kind, options.name, options.namespace, options.selector
        )
        await details.print_details(query)
