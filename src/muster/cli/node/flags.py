"""The options that several node commands share."""

import sys
from pathlib import Path
from typing import Any

from muster.cli.common_flags import HubOptions
from muster.cli.options import Options, nats_addresses, option, path, text
from muster.errors import MusterError


def nats_servers_option(flag: str, help: str, *, required: bool = False) -> Any:
    return option(
        flag, type=nats_addresses, action="extend", required=required, metavar="HOST:PORT", help=help
    )


class NodeOptions(HubOptions):
    name: str = option(type=text, metavar="NAME", help="the node")


class MachineOptions(Options):
    """For the commands that run on the node itself."""

    config: Path | None = option(
        "--config", type=path, metavar="FILE", help="the agent's config (default: /etc/muster/node.yaml)"
    )

    def config_file(self) -> Path:
        from muster.node.settings import DEFAULT_CONFIG

        if sys.platform != "linux":
            raise MusterError("the node agent runs on Linux only")
        return (self.config or DEFAULT_CONFIG).absolute()
