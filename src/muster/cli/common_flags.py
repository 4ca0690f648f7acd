"""The options that commands of several subjects share."""

from pathlib import Path
from typing import Any

from muster.cli.options import Options, address, option, path, seconds, text


def kubeconfig_option(of: str, *, required: bool = False) -> Any:
    return option(
        "--kubeconfig", type=path, metavar="FILE", required=required, help=f"the kubeconfig of {of}"
    )


def timeout_option(default: str) -> Any:
    about = "how long to wait (default: %(default)s)"
    return option("--timeout", type=seconds, default=default, metavar="TIME", help=about)


def yes_option() -> Any:
    return option("-y", "--yes", action="store_true", help="do not ask; required without a terminal")


def manifests_option() -> Any:
    about = "YAML or JSON files, folders, or - for standard input"
    return option(
        "-f", "--filename", metavar="PATH", type=text, nargs="+", action="extend", required=True, help=about
    )


def repeated_option(flag: str, help: str, **settings: Any) -> Any:
    return option(flag, action="append", default=[], help=f"{help}; repeatable", **settings)


class FolderOptions(Options):
    dir: Path | None = option(
        "--dir",
        type=path,
        metavar="FOLDER",
        help="the local fleet's folder (default: $MUSTER_DIR, else ~/.local/share/muster/fleet)",
    )


class ServerOptions(Options):
    """A subclass declares `kubeconfig` again, to say which server it means."""

    kubeconfig: Path | None = kubeconfig_option("the cluster")
    context: str | None = option(
        "--context", metavar="NAME", type=text, help="the context in it (default: its current one)"
    )


class HubOptions(ServerOptions, FolderOptions):
    kubeconfig: Path | None = kubeconfig_option(
        "the hub (default: $KUBECONFIG, else the running local fleet, else ~/.kube/config)"
    )

    def team_candidates(self, given: str | None, in_context: str) -> list[str]:
        return list(filter(None, [given, in_context]))

    def act_as(self, team: str) -> None:
        """Called once the credential has turned out to be a member's."""


class ObservabilityOptions(Options):
    health_address: tuple[str, int] | None = option(
        "--health-address",
        type=address,
        metavar="HOST:PORT",
        help="serve /healthz, /readyz and /metrics there",
    )
    log_level: str = option(
        "--log-level", choices=["debug", "info", "warning"], default="info", help="(default: info)"
    )
    log_format: str = option("--log-format", choices=["text", "json"], default="text", help="(default: text)")


class ReplicaOptions(ObservabilityOptions):
    leader_election: bool = option(
        "--no-leader-election", action="store_false", help="for when only one can be running"
    )
