"""team kubeconfig and revoke."""

from muster.cli.options import Commands, command, option, seconds, text
from muster.cli.output import note, say
from muster.cli.team.flags import TeamOptions, WaitingTeamOptions


def register(commands: Commands) -> None:
    command(commands, "kubeconfig", kubeconfig, "muster team kubeconfig shop --ttl 7d > shop.kubeconfig")
    command(commands, "revoke", revoke, "muster team revoke shop")


class KubeconfigOptions(TeamOptions):
    ttl: float = option(
        "--ttl", type=seconds, default="30d", metavar="TIME", help="its lifetime (default: 30d)"
    )
    server: str | None = option(
        "--server", type=text, metavar="URL", help="the hub's address as the team sees it"
    )


async def kubeconfig(options: KubeconfigOptions) -> None:
    """Print a kubeconfig with which the release commands act as the team."""
    from muster.admin.teams.lifecycle import team_kubeconfig
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        config, expiry = await team_kubeconfig(hub, options.name, options.ttl, options.server or "")
    print(config.decode().rstrip())
    note(f"Valid until {expiry}.")


async def revoke(options: WaitingTeamOptions) -> None:
    """Make every kubeconfig that was printed for the team invalid. Its users and groups stay members."""
    from muster.admin.teams.lifecycle import revoke_credentials
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        await revoke_credentials(hub, options.name, options.timeout)
    say(f"The kubeconfigs of {options.name} are revoked. The API server may remember one for another 10 s.")
