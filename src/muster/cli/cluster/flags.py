"""The options that several cluster commands share."""

from typing import Any

from muster.cli.common_flags import HubOptions, timeout_option
from muster.cli.options import Options, names, option, text


def nodes_option(flag: str, help: str) -> Any:
    return option(flag, type=names, action="extend", default=[], metavar="A,B", help=help)


def force_drain_option() -> Any:
    return option("--force-drain", action="store_true", help="also delete pods that have no controller")


class ClusterOptions(HubOptions):
    name: str = option(type=text, metavar="NAME", help="the cluster")


class OperationOptions(Options):
    """For the commands that make the hub run an operation."""

    dry_run: bool = option(
        "--dry-run", action="store_true", help="check it and print its steps, and change nothing"
    )
    wait: bool = option("--no-wait", action="store_false", help="return once it is requested")
    timeout: float = timeout_option("2h")


class ChangeOptions(OperationOptions, ClusterOptions):
    pass


class BundleSourceOptions(Options):
    bundle: str | None = option(
        "--bundle",
        type=text,
        metavar="WHERE",
        help="from `muster node bundle`: a URL, or a path on the nodes",
    )
    sha256: str | None = option("--sha256", type=text, metavar="HEX", help="the bundle's checksum")
