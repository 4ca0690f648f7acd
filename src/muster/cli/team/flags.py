"""The options that the team commands share."""

from muster.cli.common_flags import HubOptions, timeout_option
from muster.cli.options import option, text


class TeamOptions(HubOptions):
    name: str = option(
        metavar="NAME", type=text, help="the team's name, and that of its namespace on the hub"
    )


class WaitingTeamOptions(TeamOptions):
    timeout: float = timeout_option("30s")
