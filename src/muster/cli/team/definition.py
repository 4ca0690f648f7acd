"""team create, update and delete."""

from typing import TYPE_CHECKING, Any

from muster.cli.options import Commands, command, option, text
from muster.cli.output import note, say
from muster.cli.team.flags import WaitingTeamOptions
from muster.errors import UsageError
from muster.text import listed

if TYPE_CHECKING:
    from muster.api.team import TeamSpec

NONE = "-"


def register(commands: Commands) -> None:
    command(
        commands,
        "create",
        create,
        "muster team create shop --sets prod --namespaces shop,shop-jobs --groups shop-devs",
    )
    command(
        commands,
        "update",
        update,
        "muster team update shop --sets prod,staging\nmuster team update shop --users -",
    )
    command(commands, "delete", delete, "muster team delete shop")


def _commas(value: str) -> list[str]:
    """The name of a user or group can have spaces."""
    return [] if value == NONE else list(dict.fromkeys(filter(None, map(str.strip, text(value).split(",")))))


def _list_option(flag: str, help: str) -> Any:
    return option(flag, type=_commas, action="extend", metavar="A,B", help=help)


class SpecOptions(WaitingTeamOptions):
    sets: list[str] | None = _list_option("--sets", "the cluster sets that it may deliver to")
    namespaces: list[str] | None = _list_option(
        "--namespaces", "its namespaces there; the first is its default"
    )
    users: list[str] | None = _list_option("--users", "its members, as the hub's API server names them")
    groups: list[str] | None = _list_option("--groups", "groups whose users are members")
    role: str | None = option(
        "--role",
        type=text,
        metavar="NAME",
        help="the ClusterRole that it has in its namespaces (default: admin)",
    )

    def applied_to(self, spec: "TeamSpec") -> "TeamSpec":
        from muster.api.team import Member, TeamSpec

        members = [x for x in spec.members if (self.users if x.kind == "User" else self.groups) is None]
        members += [Member("User", name) for name in self.users or ()]
        members += [Member("Group", name) for name in self.groups or ()]
        return TeamSpec(
            spec.cluster_sets if self.sets is None else self.sets,
            spec.namespaces if self.namespaces is None else self.namespaces,
            members,
            self.role or spec.role,
        )


class CreateOptions(SpecOptions):
    adopt: bool = option(
        "--adopt", action="store_true", help="give it the hub's existing namespace of that name"
    )


async def create(options: CreateOptions) -> None:
    """Create a team, whose releases reach only its namespaces on the clusters of its sets.

    --sets and --namespaces are required. The namespaces are made on each cluster where they are missing.
    """
    from muster.admin.teams import lifecycle
    from muster.api.team import TeamSpec
    from muster.cli.connect import hub_client

    if not (options.sets and options.namespaces):
        raise UsageError("--sets and --namespaces are required")
    async with hub_client(options) as hub:
        team = await lifecycle.create_team(
            hub, options.name, options.applied_to(TeamSpec()), adopt=options.adopt
        )
        await lifecycle.wait_until_ready(hub, team, options.timeout)
    say(f"Created the team {team.name}. `muster team kubeconfig {team.name}` prints a credential for it.")


async def update(options: SpecOptions) -> None:
    """Change a team. Each option replaces the whole list, and - empties it.

    Where the team loses a set or a namespace, its releases stop writing at once. Their objects stay.
    """
    from muster.admin.teams import lifecycle
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        old = await lifecycle.get_team(hub, options.name)
        team = await lifecycle.update_team(hub, old, options.applied_to(old.spec))
        await lifecycle.wait_until_ready(hub, team, options.timeout)
    say(f"Updated the team {team.name}." if team.spec != old.spec else f"The team {team.name} is unchanged.")
    lost = [f"the set {x}" for x in old.spec.cluster_sets if x not in team.spec.cluster_sets]
    lost += [f"the namespace {x}" for x in old.spec.namespaces if x not in team.spec.namespaces]
    if lost:
        note(
            f"It has lost {listed(lost)}. What its releases have there keeps running, and is no longer updated."
        )


class DeleteOptions(WaitingTeamOptions):
    keep_releases: bool = option(
        "--keep-releases",
        action="store_true",
        help="do so although it has releases, which stop where they are",
    )


async def delete(options: DeleteOptions) -> None:
    """Delete a team, and end all its access.

    No workload, and no namespace on any cluster, is deleted. Its namespace on the hub goes only if it is empty.
    """
    from muster.admin.teams import lifecycle
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        left = await lifecycle.delete_team(
            hub, options.name, options.timeout, keep_releases=options.keep_releases
        )
    say(
        f"Deleted the team {options.name}."
        + (f" Its namespace on the hub stays, since it holds {left}." if left else "")
    )
