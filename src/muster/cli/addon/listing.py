"""addon list."""

from collections import Counter

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command
from muster.cli.output import Table, note


def register(commands: Commands) -> None:
    command(commands, "list", list_addons, "muster addon list")


async def list_addons(options: HubOptions) -> None:
    """List the add-ons, with how many clusters have each."""
    from muster.addon_templates.configs import TEMPLATE_KIND, default_refs
    from muster.api.addon import ADDONS, AVAILABLE, MANAGEMENT_ADDONS
    from muster.api.conditions import is_true
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        managements, addons = await hub.list(MANAGEMENT_ADDONS), await hub.list(ADDONS)
    total = Counter(addon.name for addon in addons)
    available = Counter(addon.name for addon in addons if is_true(addon.status.conditions, AVAILABLE))
    definitions = dict.fromkeys(total, ("(not defined)", "-"))
    for management in managements:
        if management.manages_itself:
            install = "its own manager"
        elif management.placements is None:
            install = "by hand"
        else:
            install = ",".join(
                f"{placement.namespace}/{placement.name}" for placement in management.placements
            )
        template = next((ref.name for ref in default_refs(management) if ref.kind == TEMPLATE_KIND), "-")
        definitions[management.name] = install or "no placement", template
    if not definitions:
        note("There are no add-ons; define one with `muster addon create`.")
        return
    rows = [(name, *columns, total[name], available[name]) for name, columns in sorted(definitions.items())]
    Table().print([("NAME", "INSTALL", "TEMPLATE", "CLUSTERS", "AVAILABLE"), *rows])
