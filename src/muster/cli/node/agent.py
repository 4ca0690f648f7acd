"""`muster node agent`."""

from muster.cli.node.flags import MachineOptions
from muster.cli.options import Commands, command, option


def register(verbs: Commands) -> None:
    command(verbs, "agent", agent, "muster node agent --config /etc/muster/node.yaml")


class AgentOptions(MachineOptions):
    proxy_server: str | None = option(
        "--proxy-server", metavar="IP", help="overrides the config; empty for none"
    )
    log_level: str = option(
        "--log-level", choices=["debug", "info", "warning"], default="info", help="(default: info)"
    )
    log_format: str = option("--log-format", choices=["text", "json"], default="text", help="(default: text)")


def agent(options: AgentOptions) -> None:
    """Run this machine's node agent: report to the hub, and carry out its tasks.

    It only makes one outgoing connection, to NATS.
    """
    from muster.node.service import run_agent
    from muster.runtime import logs

    logs.configure(options.log_level, options.log_format)
    run_agent(options.config_file(), options.proxy_server)
