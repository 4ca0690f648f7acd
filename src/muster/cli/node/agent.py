"""node join and node agent: the two commands that run on the machine itself."""

import shlex
import sys
from pathlib import Path

from muster.cli.options import Commands, LegacyOptions, Parser, add_timeout, command, names, path, text
from muster.cli.output import say
from muster.errors import MusterError, UsageError

_SETTINGS = (
    ("--name", "agentID", "NAME", "the node's name on the hub (default: the config's, else the host name)"),
    ("--region", "region", "NAME", "its region"),
    ("--ip-detect", "ipDetect", "METHOD", "first-found, interface=PATTERN, cidr=NETWORK or can-reach=HOST"),
    ("--node-ip-detect", "nodeIPDetect", "METHOD", "the same, for the address that Kubernetes uses"),
    ("--proxy-server", "proxyServer", "IP", "reach NATS through this TCP proxy"),
    ("--image-mirror", "imageMirror", "HOST", "the registry to pull images from"),
    ("--download-address", "downloadAddress", "URL", "where bundles are served"),
)


def register(verbs: Commands) -> None:
    examples = """
        muster node join "$TOKEN" --name n1
        muster node join - --name n1 --config n1.yaml --state-dir n1 --allow-exec --no-service
    """
    parser = command(verbs, "join", join, examples)
    parser.add_argument("token", metavar="TOKEN", help="from `muster node token`, or - for standard input")
    _add_config(parser)
    for flag, key, metavar, help in _SETTINGS:
        parser.add_argument(flag, dest=key, type=text, metavar=metavar, help=help)
    parser.add_argument(
        "--server", type=names, action="extend", metavar="HOST:PORT", help="NATS, if not the token's"
    )
    parser.add_argument(
        "--state-dir",
        type=path,
        metavar="FOLDER",
        help="for its key and logs (default: /var/lib/muster-node)",
    )
    parser.add_argument(
        "--hosts-file", type=path, metavar="FILE", help="for the proxy's alias (default: /etc/hosts)"
    )
    parser.add_argument("--allow-exec", action="store_true", help="let the hub run any command here")
    parser.add_argument("--no-service", dest="service", action="store_false", help="install no systemd unit")
    parser.add_argument("--force", action="store_true", help="even if it is a node of another hub")
    add_timeout(parser, "30s")

    parser = command(verbs, "agent", agent, "muster node agent --config /etc/muster/node.yaml")
    _add_config(parser)
    parser.add_argument("--proxy-server", metavar="IP", help="instead of the config's; empty for none")
    parser.add_argument(
        "--log-level", choices=["debug", "info", "warning"], default="info", help="(default: info)"
    )
    parser.add_argument("--log-format", choices=["text", "json"], default="text", help="(default: text)")


def _add_config(parser: Parser) -> None:
    parser.add_argument(
        "--config", type=path, metavar="FILE", help="the agent's (default: /etc/muster/node.yaml)"
    )


def _config_path(options: LegacyOptions) -> Path:
    from muster.node.config import DEFAULT_CONFIG

    if sys.platform != "linux":
        raise MusterError("the node agent runs on Linux only")
    return Path(options.config or DEFAULT_CONFIG).absolute()


async def join(options: LegacyOptions) -> None:
    """Make this machine a node: enrol it, write its config, and start its agent as a systemd unit.

    Settings in an existing config are kept, unless an option gives another value. It can be repeated.
    """
    import socket

    from muster.api.node import name_problem
    from muster.bus import tokens
    from muster.node import config_file, joining, unit

    file = _config_path(options)
    token = tokens.unpack(sys.stdin.read() if options.token == "-" else options.token)
    given = {key: getattr(options, key) for _, key, _, _ in _SETTINGS}
    given |= {"servers": options.server, "allowExec": options.allow_exec}
    given |= {
        key: str(value.absolute())
        for key, value in (("stateDir", options.state_dir), ("hostsFile", options.hosts_file))
        if value
    }
    if not given["agentID"] and not (file.exists() and config_file.read_settings(file).get("agentID")):
        given["agentID"] = socket.gethostname().partition(".")[0].lower()
    if given["agentID"] and (problem := name_problem(given["agentID"])):
        raise UsageError(f"--name: {problem}")
    if options.service:
        unit.require_systemd()
    given = {key: value for key, value in given.items() if value}
    config = await joining.join(token, file, given, timeout=options.timeout, force=options.force)
    if options.service:
        unit.install_service(file, config)
        say(f"{config.agent_id} has joined, and its agent runs as {unit.UNIT}.")
    else:
        say(
            f"{config.agent_id} has joined. Start its agent with: muster node agent --config {shlex.quote(str(file))}"
        )


def agent(options: LegacyOptions) -> None:
    """Run this machine's node agent: report to the hub, and carry out its tasks.

    It only makes one outgoing connection, to NATS.
    """
    from muster.node import config_file
    from muster.node.service import run_agent
    from muster.runtime import logs

    file = _config_path(options)
    settings = config_file.read_settings(file)
    config = config_file.parse(settings, str(file))
    if options.proxy_server is not None:
        config = config_file.parse(settings | {"proxyServer": options.proxy_server}, "--proxy-server")
    logs.configure(options.log_level, options.log_format)
    run_agent(config)
