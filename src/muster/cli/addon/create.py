"""addon create."""

from muster.cli.addon.flags import AddOnOptions, namespaced_name
from muster.cli.common_flags import manifests_option, repeated_option
from muster.cli.options import Commands, command, option, text
from muster.cli.output import note, say
from muster.text import counted


def register(commands: Commands) -> None:
    examples = """
        muster addon create logs -f logs/
        muster addon create logs -f logs/ --version 1.2 --placement default/everywhere --cluster-role log-writer
    """
    command(commands, "create", create, examples)


class CreateOptions(AddOnOptions):
    paths: list[str] = manifests_option()
    version: str | None = option(
        "--version", type=text, help="the suffix of the template's name (default: a hash of its contents)"
    )
    namespace: str | None = option(
        "-n",
        "--namespace",
        type=text,
        metavar="NS",
        help="for objects that name none (default: open-cluster-management-agent-addon)",
    )
    placements: list[str] = repeated_option(
        "--placement",
        "also install it on the clusters of this Placement",
        type=namespaced_name,
        metavar="NS/NAME",
    )
    config: str | None = option(
        "--config", type=namespaced_name, metavar="NS/NAME", help="its default AddOnDeploymentConfig"
    )
    hub_registration: bool = option(
        "--hub-registration", action="store_true", help="give its agent a hub credential"
    )
    cluster_roles: list[str] = repeated_option(
        "--cluster-role",
        "grant that credential this role in its cluster's hub namespace",
        type=text,
        metavar="ROLE",
    )
    overwrite: bool = option(
        "--overwrite", action="store_true", help="replace a template of the same version"
    )


async def create(options: CreateOptions) -> None:
    """Create an add-on from manifests, or a new version of one.

    The manifests become an AddOnTemplate, which is made the add-on's default. A new version rolls out to
    the clusters that have the add-on, following its rollout strategy.
    """
    from muster.admin.addons.definition import AddOnDefinition, define, make_template
    from muster.api.meta import split_key
    from muster.api.placement import PLACEMENTS
    from muster.cli.connect import hub_client
    from muster.kube.discovery import Discovery
    from muster.sources.files import read_manifests

    manifests = read_manifests(options.paths)
    definition = AddOnDefinition(
        name=options.name,
        version=options.version or "",
        namespace=options.namespace or "",
        registration=options.hub_registration,
        cluster_roles=options.cluster_roles,
        placements=options.placements,
        config=options.config or "",
        overwrite=options.overwrite,
    )
    async with hub_client(options) as hub:
        template = await make_template(definition, manifests, Discovery(hub))
        management = await define(hub, definition, template)
        objects = counted(len(template["spec"]["agentSpec"]["workload"]["manifests"]), "object")
        say(f"Add-on {options.name} uses the template {template['metadata']['name']} ({objects})")
        for key in options.placements:
            if await hub.find(PLACEMENTS, *split_key(key)) is None:
                note(f"There is no Placement {key} yet, so it installs nothing.")
    note(f"Next: muster addon {'enable' if management.placements is None else 'status'} {options.name}")
