"""addon create, enable, disable, list, status and run."""

import argparse
import os
from collections import Counter

from muster.cli.options import (
    Commands,
    LegacyOptions,
    Parser,
    add_hub,
    add_kubeconfig,
    add_manifests,
    add_timeout,
    command,
    names,
    path,
    text,
)
from muster.cli.output import Table, note, say
from muster.cli.service.commands import add_observation
from muster.cli.tally import Tally
from muster.errors import MusterError, UsageError
from muster.text import counted


def register(commands: Commands) -> None:
    summary = "Define add-ons, put them on clusters, and see how they are."
    group = commands.add_parser("addon", help=summary, description=summary)
    verbs = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    examples = """
        muster addon create logs -f logs/
        muster addon create logs -f logs/ --version 1.2 --placement default/everywhere --cluster-role log-writer
    """
    parser = _named(command(verbs, "create", create, examples))
    add_manifests(parser)
    parser.add_argument(
        "--version", type=text, help="ends the template's name (default: a hash of its contents)"
    )
    parser.add_argument(
        "-n",
        "--namespace",
        type=text,
        metavar="NS",
        help="for objects that name none (default: open-cluster-management-agent-addon)",
    )
    parser.add_argument(
        "--placement",
        type=_key,
        action="append",
        default=[],
        metavar="NS/NAME",
        help="also install it on what this Placement chooses; repeatable",
    )
    parser.add_argument("--config", type=_key, metavar="NS/NAME", help="its default AddOnDeploymentConfig")
    parser.add_argument("--hub-registration", action="store_true", help="give its agent a hub credential")
    parser.add_argument(
        "--cluster-role",
        type=text,
        action="append",
        default=[],
        metavar="ROLE",
        help="grant that credential this role in its cluster's hub namespace; repeatable",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a template of the same version")

    examples = "muster addon enable logs\nmuster addon enable logs --clusters east --config default/verbose"
    parser = _named(command(verbs, "enable", enable, examples))
    _add_targets(parser, explicit=False)
    parser.add_argument(
        "--config", type=_key, metavar="NS/NAME", help="an AddOnDeploymentConfig for these clusters"
    )

    examples = "muster addon disable logs --clusters east\nmuster addon disable logs --all"
    parser = _named(command(verbs, "disable", disable, examples))
    _add_targets(parser, explicit=True)
    parser.add_argument(
        "--skip-hooks", action="store_true", help="do not run or wait for its pre-delete hooks"
    )

    add_hub(command(verbs, "list", list_addons, "muster addon list"))
    _named(command(verbs, "status", status, "muster addon status logs"))

    examples = "muster addon run resource-usage --cluster-name east --hub-kubeconfig credential/kubeconfig"
    parser = command(verbs, "run", run, examples)
    parser.add_argument("name", choices=["resource-usage"], help="the add-on")
    parser.add_argument("--cluster-name", type=text, metavar="NAME", help="(default: $CLUSTER_NAME)")
    parser.add_argument(
        "--hub-kubeconfig", type=path, metavar="FILE", help="its hub credential (default: $HUB_KUBECONFIG)"
    )
    add_kubeconfig(parser, "the managed cluster (default: $KUBECONFIG, else the pod's account)")
    add_observation(parser)


def _named(parser: Parser) -> Parser:
    parser.add_argument("name", type=text, metavar="NAME", help="the add-on's name")
    add_hub(parser)
    return parser


def _add_targets(parser: Parser, *, explicit: bool) -> None:
    targets = parser.add_mutually_exclusive_group(required=explicit)
    targets.add_argument("--clusters", type=names, action="extend", metavar="A,B", help="only these")
    targets.add_argument(
        "-l", "--selector", type=text, metavar="LABELS", help="only clusters with these labels"
    )
    targets.add_argument(
        "--all", action="store_true", help="every cluster" + ("" if explicit else " (the default)")
    )
    parser.add_argument(
        "--no-wait", dest="wait", action="store_false", help="return once the hub has the request"
    )
    add_timeout(parser, "2m")


def _key(value: str) -> str:
    if value.count("/") != 1 or not all(value.split("/")):
        raise argparse.ArgumentTypeError(f"{value!r} is not NAMESPACE/NAME")
    return value


async def create(options: LegacyOptions) -> None:
    """Turn manifests into an add-on, or into a new version of one.

    They become an AddOnTemplate, which is made the add-on's default. A new version rolls out to
    the clusters that have the add-on, at the pace of its rollout strategy.
    """
    from muster.admin.addons import manage
    from muster.api.meta import split_key
    from muster.api.placement import PLACEMENTS
    from muster.cli.connect import hub_client
    from muster.kube.discovery import Discovery
    from muster.sources.files import read_manifests

    manifests = read_manifests(options.paths)
    definition = manage.Definition(
        name=options.name,
        version=options.version or "",
        namespace=options.namespace or "",
        registration=options.hub_registration,
        cluster_roles=options.cluster_role,
        placements=options.placement,
        config=options.config or "",
        overwrite=options.overwrite,
    )
    async with hub_client(options) as hub:
        template = await manage.make_template(definition, manifests, Discovery(hub))
        management = await manage.define(hub, definition, template)
        objects = counted(len(template["spec"]["agentSpec"]["workload"]["manifests"]), "object")
        say(f"Add-on {options.name} uses the template {template['metadata']['name']} ({objects})")
        for key in options.placement:
            if await hub.find(PLACEMENTS, *split_key(key)) is None:
                note(f"There is no Placement {key} yet, so it installs nothing.")
    note(f"Next: muster addon {'enable' if management.placements is None else 'status'} {options.name}")


async def enable(options: LegacyOptions) -> None:
    """Put an add-on on clusters, and wait until its manifests are applied."""
    from muster.admin.addons import manage
    from muster.admin.releases import targets
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        management = await manage.management_named(hub, options.name)
        manage.require_manual(management)
        able, unable = await targets.able(hub, options.clusters, options.selector or "")
        for cluster in unable:
            note(f"Skipping {cluster.name}, which {targets.why_not(cluster)}")
        clusters = [cluster.name for cluster in able]
        await manage.enable(hub, options.name, clusters, options.config or "")
        say(f"Enabling {options.name} on {counted(len(clusters), 'cluster')}")
        tally = Tally(len(clusters), "applied")
        if options.wait and management.has_template:  # Any other add-on's own manager need not report.
            await manage.wait(hub, options.name, clusters, manage.is_applied, tally.add, options.timeout)
    tally.conclude(f"{options.name} is not applied on")


async def disable(options: LegacyOptions) -> None:
    """Take an add-on off clusters, after its pre-delete hooks have run."""
    from muster.admin.addons import manage
    from muster.admin.releases import targets
    from muster.api.addon import MANAGEMENT_ADDONS
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        present = await manage.installed(hub, options.name)
        if not options.all:
            selected = await targets.select(hub, options.clusters, options.selector or "")
            present = {cluster.name: present[cluster.name] for cluster in selected if cluster.name in present}
        if not present:
            raise MusterError(f"no selected cluster has an add-on {options.name!r}; see `muster addon list`")
        if not all(addon.deleting for addon in present.values()):
            manage.require_manual(await hub.find(MANAGEMENT_ADDONS, options.name))
        say(f"Disabling {options.name} on {counted(len(present), 'cluster')}")
        await manage.disable(hub, list(present.values()), skip_hooks=options.skip_hooks)
        tally, uids = Tally(len(present), "disabled"), {addon.metadata.uid for addon in present.values()}
        if options.wait:
            await manage.wait(
                hub,
                options.name,
                list(present),
                lambda x: x is None or x.metadata.uid not in uids,
                tally.add,
                options.timeout,
            )
    tally.conclude(f"{options.name} has not gone from")


async def list_addons(options: LegacyOptions) -> None:
    """List the add-ons, with how many clusters have each."""
    from muster.api.addon import ADDONS, AVAILABLE, MANAGEMENT_ADDONS
    from muster.api.conditions import is_true
    from muster.cli.connect import hub_client
    from muster.hub.addons.configs import TEMPLATE, defaults

    async with hub_client(options) as hub:
        managements, addons = await hub.list(MANAGEMENT_ADDONS), await hub.list(ADDONS)
    total = Counter(each.name for each in addons)
    well = Counter(each.name for each in addons if is_true(each.status.conditions, AVAILABLE))
    described = dict.fromkeys(total, ("(not defined)", "-"))
    for each in managements:
        placed = ",".join(f"{x.namespace}/{x.name}" for x in each.placements or []) or "no placement"
        install = (
            "its own manager" if each.manages_itself else "by hand" if each.placements is None else placed
        )
        described[each.name] = install, next((x.name for x in defaults(each) if x.kind == TEMPLATE), "-")
    if not described:
        note("There are no add-ons; define one with `muster addon create`.")
        return
    rows = [(name, *about, total[name], well[name]) for name, about in sorted(described.items())]
    Table().print([("NAME", "INSTALL", "TEMPLATE", "CLUSTERS", "AVAILABLE"), *rows])


async def status(options: LegacyOptions) -> None:
    """Show an add-on's rollout, and its state on each cluster."""
    from muster.admin.addons import manage
    from muster.api.addon import AVAILABLE, MANAGEMENT_ADDONS, PROGRESSING
    from muster.api.conditions import find
    from muster.cli.connect import hub_client
    from muster.hub.addons.configs import TEMPLATE, first_of, recorded

    async with hub_client(options) as hub:
        present = await manage.installed(hub, options.name)
        management = await (
            hub.find(MANAGEMENT_ADDONS, options.name)
            if present
            else manage.management_named(hub, options.name)
        )
    if management is None:
        say(f"{options.name} has no ClusterManagementAddOn.")
    elif management.placements == []:
        say("Its install strategy lists no placement, so nothing is installed or uninstalled.")
    for progress in management.status.install_progressions if management else []:
        for each in progress.conditions:
            say(f"Placement {progress.namespace}/{progress.name}: {each.reason}: {each.message}")
    rows = []
    for cluster, addon in sorted(present.items()):
        available, moving = (find(addon.status.conditions, type) for type in (AVAILABLE, PROGRESSING))
        template = first_of(recorded(addon.status.config_references), TEMPLATE)
        stage = "Deleting" if addon.deleting else moving.reason if moving else "-"
        rows.append(
            (
                cluster,
                available.status if available else "Unknown",
                stage,
                template.name if template else "-",
                manage.trouble(addon),
            )
        )
    if rows:
        Table().print([("CLUSTER", "AVAILABLE", "ROLLOUT", "TEMPLATE", "MESSAGE"), *rows])
    else:
        say(f"No cluster has {options.name}.")


def run(options: LegacyOptions) -> None:
    """Run an add-on that ships with Muster.

    resource-usage publishes the cluster's free CPU and memory to the hub, for placements to rank it by.
    """
    from muster.addons.resource_usage import ResourceUsage
    from muster.api.cluster import check_cluster_name
    from muster.cli.connect import find_server
    from muster.kube import kubeconfig
    from muster.runtime import logs
    from muster.runtime.process import run_service

    name = options.cluster_name or os.environ.get("CLUSTER_NAME")
    credential = options.hub_kubeconfig or os.environ.get("HUB_KUBECONFIG")
    if not name or not credential:
        raise UsageError("give --cluster-name and --hub-kubeconfig, or set CLUSTER_NAME and HUB_KUBECONFIG")
    check_cluster_name(name)
    hub = kubeconfig.load([path(str(credential))])
    logs.configure(options.log_level, options.log_format)
    run_service(
        lambda: ResourceUsage(find_server(options, in_cluster=True), hub, name), options.health_address
    )
