"""The options that several addon commands share."""

import argparse

from muster.cli.common_flags import HubOptions, timeout_option
from muster.cli.options import names, option, text


def namespaced_name(value: str) -> str:
    if value.count("/") != 1 or not all(value.split("/")):
        raise argparse.ArgumentTypeError(f"{value!r} is not NAMESPACE/NAME")
    return value


class AddOnOptions(HubOptions):
    name: str = option(type=text, metavar="NAME", help="the add-on's name")


class AddOnTargetOptions(AddOnOptions):
    """A subclass declares `--all`, whose meaning depends on the command."""

    clusters: list[str] | None = option(
        "--clusters",
        exclusive="targets",
        type=names,
        action="extend",
        metavar="A,B",
        help="only these clusters",
    )
    selector: str | None = option(
        "-l",
        "--selector",
        exclusive="targets",
        type=text,
        metavar="LABELS",
        help="only clusters with these labels",
    )
    wait: bool = option("--no-wait", action="store_false", help="return once the hub has the request")
    timeout: float = timeout_option("2m")
