"""`muster node join`."""

import shlex
import sys
from pathlib import Path
from typing import Any

from muster.cli.common_flags import timeout_option
from muster.cli.node.flags import AgentSettingOptions, MachineOptions
from muster.cli.options import Commands, command, option, path, text
from muster.cli.output import say


def register(verbs: Commands) -> None:
    examples = """
        muster node join "$TOKEN" --name n1
        muster node join - --name n1 --config n1.yaml --state-dir n1 --allow-exec --no-service
    """
    command(verbs, "join", join, examples)


class JoinOptions(AgentSettingOptions, MachineOptions):
    token: str = option(metavar="TOKEN", help="from `muster node token`, or - for standard input")
    name: str | None = option(
        "--name",
        type=text,
        metavar="NAME",
        help="the node's name on the hub (default: the config's, else the host name)",
    )
    state_dir: Path | None = option(
        "--state-dir",
        type=path,
        metavar="FOLDER",
        help="for its key and logs (default: /var/lib/muster-node)",
    )
    hosts_file: Path | None = option(
        "--hosts-file", type=path, metavar="FILE", help="for the proxy's alias (default: /etc/hosts)"
    )
    install_unit: bool = option("--no-service", action="store_false", help="install no systemd unit")
    force: bool = option("--force", action="store_true", help="even if it is a node of another hub")
    timeout: float = timeout_option("30s")


async def join(options: JoinOptions) -> None:
    """Make this machine a node: enrol it, write its config, and start its agent as a systemd unit.

    Settings in an existing config are kept, unless an option gives another value. It can be repeated.
    """
    from muster.bus import tokens
    from muster.node import service
    from muster.node.settings import UNIT

    file = options.config_file()
    token = tokens.unpack(sys.stdin.read() if options.token == "-" else options.token)
    config = await service.join(
        token,
        file,
        _config_values(options),
        timeout=options.timeout,
        force=options.force,
        install_unit=options.install_unit,
    )
    if options.install_unit:
        say(f"{config.agent_id} has joined, and its agent runs as {UNIT}.")
    else:
        say(
            f"{config.agent_id} has joined. Start its agent with: muster node agent --config {shlex.quote(str(file))}"
        )


def _config_values(options: JoinOptions) -> dict[str, Any]:
    values = {
        "agentID": options.name,
        **options.agent_settings(),
        "stateDir": options.state_dir and str(options.state_dir.absolute()),
        "hostsFile": options.hosts_file and str(options.hosts_file.absolute()),
    }
    return {key: value for key, value in values.items() if value}
