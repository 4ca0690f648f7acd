"""The observability flags, for a command that has no Options class."""

from muster.cli.common_flags import ObservabilityOptions
from muster.cli.options import Parser


def add_observation(parser: Parser) -> None:
    ObservabilityOptions.add_to(parser)
