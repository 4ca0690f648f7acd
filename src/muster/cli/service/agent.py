"""agent."""

from argparse import Namespace
from pathlib import Path
from typing import Literal

from muster.cli.common_flags import (
    ReplicaOptions,
    ServerOptions,
    kubeconfig_option,
    repeated_option,
)
from muster.cli.options import (
    Commands,
    command,
    count,
    option,
    pair,
    path,
    seconds,
    text,
)
from muster.cli.service.preload import preload_aiohttp


def register(commands: Commands) -> None:
    examples = """
        muster token -o kubeconfig > bootstrap.kubeconfig
        muster agent --cluster-name edge1 --kubeconfig edge1.kubeconfig --bootstrap-kubeconfig bootstrap.kubeconfig
    """
    command(commands, "agent", agent, examples)


class AgentOptions(ServerOptions, ReplicaOptions):
    cluster_name: str = option(
        "--cluster-name", required=True, metavar="NAME", help="the cluster's name on the hub"
    )
    kubeconfig: Path | None = kubeconfig_option(
        "the managed cluster (default: $KUBECONFIG, else the pod's account)"
    )
    bootstrap_kubeconfig: list[Path] = option(
        "--bootstrap-kubeconfig",
        type=path,
        action="append",
        required=True,
        metavar="FILE",
        help="from `muster token -o kubeconfig`; changes to it take effect at once; repeat it for standby hubs",
    )
    hub_timeout: float = option(
        "--hub-timeout",
        type=seconds,
        default="2m",
        metavar="TIME",
        help="how long a hub must fail before the agent switches to a standby (default: %(default)s)",
    )
    agent_id: str = option(
        "--agent-id",
        default="",
        metavar="ID",
        help="the agent's id, which is part of its user name on the hub (default: generated)",
    )
    namespace: str = option(
        "--namespace",
        default="open-cluster-management-agent",
        metavar="NS",
        help="where its state is kept (default: %(default)s)",
    )
    external_url: list[str] = repeated_option(
        "--external-url", "an address of the cluster's API server, for the hub", type=text, metavar="URL"
    )
    annotation: list[tuple[str, str]] = repeated_option(
        "--annotation", "an agent.open-cluster-management.io annotation", type=pair, metavar="KEY=VALUE"
    )
    label: list[tuple[str, str]] = repeated_option(
        "--label", "a label for the new ManagedCluster", type=pair, metavar="KEY=VALUE"
    )
    hosted: bool = option(
        "--hosted",
        action="store_true",
        help="keep its state where it runs ($KUBECONFIG, else the pod's account), not on the managed cluster",
    )
    certificate_lifetime: float | None = option(
        "--certificate-lifetime",
        type=seconds,
        metavar="TIME",
        help="the lifetime to request; at least 1h, and for a token at most 24h",
    )
    max_custom_claims: int = option(
        "--max-custom-claims",
        type=count,
        default=20,
        metavar="N",
        help="the most custom ClusterClaims to report (default: 20)",
    )
    reserved_claim_suffix: list[str] = repeated_option(
        "--reserved-claim-suffix", "claims with this suffix do not count as custom", type=text, metavar="TEXT"
    )
    eviction_grace_period: float | None = option(
        "--eviction-grace-period",
        type=seconds,
        metavar="TIME",
        help="delete a work's objects once it has been missing from the hub this long (default: never)",
    )
    addon_driver: Literal["csr", "token"] = option(
        "--addon-driver",
        choices=["csr", "token"],
        default="csr",
        help="give add-ons a certificate for the hub, or a token (default: csr, or token if the agent has one)",
    )
    tunnel: bool = option(
        "--no-tunnel", action="store_false", help="let nobody reach the cluster through the hub's gateway"
    )


def agent(options: AgentOptions) -> None:
    """Run a cluster's agent: join the hub, report to it, and apply its work.

    It only makes outgoing connections, and keeps all its state in the cluster.
    """
    preload_aiohttp()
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
        tunnel=options.tunnel,
    )
    logs.configure(options.log_level, options.log_format)
    from_environment = ServerOptions(Namespace(kubeconfig=None, context=None))
    host = find_server(from_environment, in_cluster=True) if options.hosted else None
    run_service(lambda: Agent(find_server(options, in_cluster=True), settings, host), options.health_address)
