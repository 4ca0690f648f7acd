"""The options that several operation commands share."""

from muster.cli.common_flags import HubOptions
from muster.cli.options import option, text


class OperationOptions(HubOptions):
    name: str = option(type=text, metavar="NAME", help="the operation")


class WaitingOptions(OperationOptions):
    wait: bool = option("--no-wait", action="store_false", help="return once it is requested")
