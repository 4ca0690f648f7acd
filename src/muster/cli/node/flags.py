"""The options that several node commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster.cli.common_flags import HubOptions, repeated_option
from muster.cli.options import Options, names, nats_addresses, option, pair, path, text
from muster.errors import MusterError

if TYPE_CHECKING:
    from muster.admin.nodes.ssh import SshSettings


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


class SshOptions(Options):
    ssh_config: Path | None = option(
        "-F",
        "--ssh-config",
        section="ssh",
        type=path,
        metavar="FILE",
        help="another config than ~/.ssh/config",
    )
    identity: Path | None = option(
        "-i", "--identity", section="ssh", type=path, metavar="FILE", help="a private key"
    )
    jump: str | None = option("-J", "--jump", section="ssh", type=text, metavar="HOST", help="a jump host")
    ssh_options: list[tuple[str, str]] = repeated_option(
        "-o", "an option of ssh", section="ssh", type=pair, metavar="KEY=VALUE"
    )
    ask_sudo_password: bool = option(
        "--ask-sudo-password",
        section="ssh",
        action="store_true",
        help="read sudo's password from the terminal, or from standard input",
    )

    def ssh_settings(self) -> "SshSettings":
        from getpass import getpass

        from muster.admin.nodes.ssh import SshSettings

        flags = {"-F": self.ssh_config, "-i": self.identity, "-J": self.jump}
        arguments = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        password = ""
        if self.ask_sudo_password:
            password = (
                getpass("Password for sudo: ") if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
            )
        return SshSettings([*arguments, *(f"-o{key}={value}" for key, value in self.ssh_options)], password)


class PackageOptions(Options):
    packages: list[Path] = repeated_option(
        "--agent",
        "a file from `muster node package` (default: one of this Muster)",
        type=path,
        metavar="FILE",
    )


class AgentSettingOptions(Options):
    region: str | None = option("--region", type=text, metavar="NAME", help="its region")
    ip_detect: str | None = option(
        "--ip-detect",
        type=text,
        metavar="METHOD",
        help="first-found, interface=PATTERN, cidr=NETWORK or can-reach=HOST",
    )
    node_ip_detect: str | None = option(
        "--node-ip-detect", type=text, metavar="METHOD", help="the same, for the address that Kubernetes uses"
    )
    proxy_server: str | None = option(
        "--proxy-server", type=text, metavar="IP", help="reach NATS through this TCP proxy"
    )
    image_mirror: str | None = option(
        "--image-mirror", type=text, metavar="HOST", help="the registry to pull images from"
    )
    download_address: str | None = option(
        "--download-address", type=text, metavar="URL", help="where bundles are served"
    )
    servers: list[str] | None = option(
        "--server",
        type=names,
        action="extend",
        metavar="HOST:PORT",
        help="NATS' addresses (default: the hub's setting)",
    )
    http_proxy: str | None = option(
        "--http-proxy",
        type=text,
        metavar="URL",
        help="the HTTP proxy for downloads, images and the cluster's agent",
    )
    no_proxy: list[str] | None = option(
        "--no-proxy",
        type=names,
        action="extend",
        metavar="A,B",
        help="hosts, domains and networks to reach without it",
    )
    allow_exec: bool = option(
        "--allow-exec", action="store_true", help="let the hub run any command, and open shells"
    )

    def agent_settings(self) -> dict[str, Any]:
        values = {
            "region": self.region,
            "ipDetect": self.ip_detect,
            "nodeIPDetect": self.node_ip_detect,
            "proxyServer": self.proxy_server,
            "imageMirror": self.image_mirror,
            "downloadAddress": self.download_address,
            "servers": self.servers,
            "httpProxy": self.http_proxy,
            "noProxy": self.no_proxy,
            "allowExec": self.allow_exec,
        }
        return {key: value for key, value in values.items() if value}
