"""init, and the long-running hub and agent."""

import argparse
import importlib
import os
from collections.abc import Callable

from muster.cli.operator import commands as operators
from muster.cli.options import (
    Commands,
    LegacyOptions,
    Parser,
    add_hub,
    add_kubeconfig,
    command,
    count,
    names,
    nats_addresses,
    pair,
    path,
    seconds,
    text,
)
from muster.cli.output import say
from muster.errors import UsageError


def register(commands: Commands) -> None:
    examples = """
        muster init --kubeconfig hub.kubeconfig
        muster init --kubeconfig hub.kubeconfig --image registry.example.com/muster:1.0
    """
    parser = command(commands, "init", init, examples)
    add_hub(parser)
    operators.add_image(parser, "hub")
    parser.add_argument(
        "--joinable-sets",
        type=names,
        metavar="A,B",
        help="the cluster sets, besides default, that a joining cluster may put itself in",
    )

    examples = """
        muster hub --kubeconfig hub.kubeconfig
        muster hub --controllers registration --health-address 127.0.0.1:8081
    """
    parser = command(commands, "hub", hub, examples)
    add_hub(parser)
    parser.add_argument("--controllers", type=names, default=[], metavar="A,B", help="run only these groups")
    parser.add_argument("--skip-controllers", type=names, default=[], metavar="A,B", help="and not these")
    _add_repeated(parser, "--auto-approve-user", "USER", text, "accept new clusters that this user asks for")
    _add_repeated(parser, "--label", "KEY=VALUE", pair, "a label for each cluster's namespace and RBAC")
    parser.add_argument(
        "--missed-heartbeats",
        type=count,
        default=5,
        metavar="N",
        help="lease periods of silence before a cluster is Unknown (default: 5)",
    )
    parser.add_argument(
        "--addon-grace-period",
        type=seconds,
        default="10s",
        metavar="TIME",
        help="how long a cluster must be unchosen before its add-on is uninstalled (default: %(default)s)",
    )
    parser.add_argument(
        "--cluster-profiles",
        action="store_true",
        help="keep a ClusterProfile wherever a cluster's set is bound",
    )
    parser.add_argument(
        "--nats",
        type=nats_addresses,
        action="extend",
        default=[],
        metavar="URL",
        help="the NATS servers, for nodes (default: those given to `muster node nats-setup`)",
    )
    reached = parser.add_mutually_exclusive_group()
    for flag, metavar, where in (("url", "URL", "this https URL"), ("service", "NS/NAME", "port 9443 of it")):
        help = f"the API server reaches the add-on conversion webhook at {where}"
        reached.add_argument(f"--webhook-{flag}", type=text, metavar=metavar, help=help)
    reached.add_argument(
        "--webhook-certificates",
        type=path,
        metavar="FOLDER",
        help="serve it with the tls.crt and tls.key there, and leave the CRDs to an operator",
    )
    parser.add_argument(
        "--webhook-address", type=_address, metavar="HOST:PORT", help="where to listen for any of those"
    )
    add_process(parser)

    examples = """
        muster token -o kubeconfig > bootstrap.kubeconfig
        muster agent --cluster-name edge1 --kubeconfig edge1.kubeconfig --bootstrap-kubeconfig bootstrap.kubeconfig
    """
    parser = command(commands, "agent", agent, examples)
    parser.add_argument("--cluster-name", required=True, metavar="NAME", help="the cluster's name on the hub")
    add_kubeconfig(parser, "the managed cluster (default: $KUBECONFIG, else the pod's account)")
    parser.add_argument(
        "--bootstrap-kubeconfig",
        type=path,
        action="append",
        required=True,
        metavar="FILE",
        help="from `muster token -o kubeconfig`; changes to it take effect at once; repeat it for standby hubs",
    )
    parser.add_argument(
        "--hub-timeout",
        type=seconds,
        default="2m",
        metavar="TIME",
        help="how long a hub must fail before the agent turns to a standby (default: %(default)s)",
    )
    parser.add_argument(
        "--agent-id", default="", metavar="ID", help="its name in its certificate (default: generated)"
    )
    parser.add_argument(
        "--namespace",
        default="open-cluster-management-agent",
        metavar="NS",
        help="where its state is kept (default: %(default)s)",
    )
    _add_repeated(
        parser, "--external-url", "URL", text, "an address of the cluster's API server, for the hub"
    )
    _add_repeated(parser, "--annotation", "KEY=VALUE", pair, "an agent.open-cluster-management.io annotation")
    _add_repeated(parser, "--label", "KEY=VALUE", pair, "a label for the new ManagedCluster")
    parser.add_argument(
        "--hosted",
        action="store_true",
        help="keep its state where it runs ($KUBECONFIG, else the pod's account), not on the managed cluster",
    )
    parser.add_argument(
        "--certificate-lifetime", type=seconds, metavar="TIME", help="what to ask for; at least 1h"
    )
    parser.add_argument(
        "--max-custom-claims", type=count, default=20, metavar="N", help="to report (default: 20)"
    )
    _add_repeated(
        parser, "--reserved-claim-suffix", "TEXT", text, "claims that end so do not count as custom"
    )
    parser.add_argument(
        "--eviction-grace-period",
        type=seconds,
        metavar="TIME",
        help="delete the objects of a work that the hub has lacked this long (default: never)",
    )
    parser.add_argument(
        "--addon-driver",
        choices=["csr", "token"],
        default="csr",
        help="give add-ons a certificate for the hub, or a token (default: csr)",
    )
    add_process(parser)


def _add_repeated(parser: Parser, flag: str, metavar: str, type: Callable[[str], object], help: str) -> None:
    parser.add_argument(
        flag, type=type, action="append", default=[], metavar=metavar, help=f"{help}; repeatable"
    )


def add_process(parser: Parser) -> None:
    parser.add_argument(
        "--no-leader-election",
        dest="leader_election",
        action="store_false",
        help="for when only one can be running",
    )
    add_observation(parser)


def add_observation(parser: Parser) -> None:
    parser.add_argument(
        "--health-address",
        type=_address,
        metavar="HOST:PORT",
        help="serve /healthz, /readyz and /metrics there",
    )
    parser.add_argument(
        "--log-level", choices=["debug", "info", "warning"], default="info", help="(default: info)"
    )
    parser.add_argument("--log-format", choices=["text", "json"], default="text", help="(default: text)")


def _address(value: str) -> tuple[str, int]:
    host, _, port = value.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise argparse.ArgumentTypeError(f"{value!r} is not HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


async def init(options: LegacyOptions) -> None:
    """Make an existing cluster a hub: install its CRDs, RBAC and admission rules.

    It needs Kubernetes 1.30 or later, and can be repeated. Then run `muster hub` against it, or pass --image
    to have it run in the cluster.
    """
    from muster.cli.connect import find_hub
    from muster.install.setup import install_hub
    from muster.kube.client import Client

    if not options.image:
        operators.refuse_without_image(options)
    if options.image or options.output:
        return await operators.init(options)
    async with Client(find_hub(options)) as client:
        await install_hub(client, options.joinable_sets)
        say(f"{client.server} is ready to be a hub. Run `muster hub` against it.")


def _load_aiohttp() -> None:
    """On import it reads the system's CA certificates twice, 2 MiB in all, for defaults that Muster never uses."""
    before, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ.update({} if before is None else {"SSL_CERT_FILE": before})


def hub(options: LegacyOptions) -> None:
    """Run the hub's controllers."""
    _load_aiohttp()
    from muster.api.meta import LabelSelector
    from muster.cli.connect import find_hub
    from muster.hub.service import Hub
    from muster.hub.settings import HubSettings
    from muster.kube.selectors import SelectorError, matcher
    from muster.runtime import logs
    from muster.runtime.process import run_service

    if options.missed_heartbeats < 2:
        raise UsageError(
            "--missed-heartbeats must be at least 2, since a heartbeat may come a quarter period late"
        )
    try:
        matcher(LabelSelector(dict(options.label)))
    except SelectorError as error:
        raise UsageError(f"--label: {error}") from None
    settings = HubSettings(
        controllers=tuple(options.controllers),
        skipped=tuple(options.skip_controllers),
        leader_election=options.leader_election,
        auto_approve_users=tuple(options.auto_approve_user),
        labels=dict(options.label),
        missed_heartbeats=options.missed_heartbeats,
        addon_grace_seconds=options.addon_grace_period,
        cluster_profiles=options.cluster_profiles,
        nats=tuple(options.nats),
        webhook_url=options.webhook_url or "",
        webhook_service=options.webhook_service or "",
        webhook_address=options.webhook_address,
        webhook_certificates=options.webhook_certificates,
    )
    logs.configure(options.log_level, options.log_format)
    run_service(lambda: Hub(find_hub(options, in_cluster=True), settings), options.health_address)


def agent(options: LegacyOptions) -> None:
    """Run a cluster's agent: join the hub, report to it, and apply its work.

    It only makes outgoing connections, and keeps all its state in the cluster.
    """
    _load_aiohttp()
    from muster.agent.service import Agent
    from muster.agent.settings import AgentSettings
    from muster.cli.connect import find_server
    from muster.runtime import logs
    from muster.runtime.process import run_service

    lifetime = options.certificate_lifetime
    settings = AgentSettings(
        cluster_name=options.cluster_name,
        bootstrap_kubeconfig=options.bootstrap_kubeconfig[0],
        standby_kubeconfigs=tuple(options.bootstrap_kubeconfig[1:]),
        hub_timeout_seconds=options.hub_timeout,
        agent_id=options.agent_id,
        namespace=options.namespace,
        leader_election=options.leader_election,
        external_urls=tuple(options.external_url),
        annotations=dict(options.annotation),
        labels=dict(options.label),
        certificate_seconds=None if lifetime is None else int(lifetime),
        max_custom_claims=options.max_custom_claims,
        reserved_claim_suffixes=tuple(options.reserved_claim_suffix),
        eviction_seconds=options.eviction_grace_period,
        addon_driver=options.addon_driver,
    )
    logs.configure(options.log_level, options.log_format)
    host = (
        find_server(LegacyOptions(kubeconfig=None, context=None), in_cluster=True) if options.hosted else None
    )
    run_service(lambda: Agent(find_server(options, in_cluster=True), settings, host), options.health_address)
