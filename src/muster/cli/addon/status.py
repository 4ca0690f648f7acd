"""addon status."""

from muster.cli.addon.flags import AddOnOptions
from muster.cli.options import Commands, command
from muster.cli.output import Table, say


def register(commands: Commands) -> None:
    command(commands, "status", status, "muster addon status logs")


async def status(options: AddOnOptions) -> None:
    """Show an add-on's rollout, and its state on each cluster."""
    from muster.addon_templates.selection import template_ref
    from muster.admin.addons.lookup import installed, require_management
    from muster.admin.addons.status import current_problem
    from muster.api.addon import AVAILABLE, MANAGEMENT_ADDONS, PROGRESSING
    from muster.api.conditions import find
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        addons = await installed(hub, options.name)
        management = await (
            hub.find(MANAGEMENT_ADDONS, options.name) if addons else require_management(hub, options.name)
        )
    if management is None:
        say(f"{options.name} has no ClusterManagementAddOn.")
    elif management.placements == []:
        say("Its install strategy lists no placement, so nothing is installed or uninstalled.")
    for progress in management.status.install_progressions if management else []:
        for condition in progress.conditions:
            say(f"Placement {progress.namespace}/{progress.name}: {condition.reason}: {condition.message}")
    rows = []
    for cluster, addon in sorted(addons.items()):
        available, progressing = (find(addon.status.conditions, type) for type in (AVAILABLE, PROGRESSING))
        availability = available.status if available else "Unknown"
        rollout = "Deleting" if addon.deleting else progressing.reason if progressing else "-"
        template = template_ref(addon)
        rows.append(
            (cluster, availability, rollout, template.name if template else "-", current_problem(addon))
        )
    if rows:
        Table().print([("CLUSTER", "AVAILABLE", "ROLLOUT", "TEMPLATE", "MESSAGE"), *rows])
    else:
        say(f"No cluster has {options.name}.")
