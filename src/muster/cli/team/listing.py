"""team list and describe."""

from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command
from muster.cli.output import Table, note, say
from muster.cli.team.flags import TeamOptions
from muster.text import listed

if TYPE_CHECKING:
    from muster.api.team import Team


def register(commands: Commands) -> None:
    command(commands, "list", list_teams, "muster team list")
    command(commands, "describe", describe, "muster team describe shop")


async def list_teams(options: HubOptions) -> None:
    """List the teams. A member sees only their own."""
    from collections import Counter

    from muster.api.meta import Object
    from muster.api.release import RELEASES
    from muster.api.team import TEAMS
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        teams = await hub.list(TEAMS)
        releases = Counter(release.metadata.namespace for release in await hub.list(RELEASES.seen_as(Object)))
    if not teams:
        note("There are no teams; create one with `muster team create`.")
        return
    rows = [
        (
            x.name,
            ",".join(x.spec.cluster_sets) or "-",
            ",".join(x.spec.namespaces) or "-",
            releases[x.name],
            _state(x),
        )
        for x in teams
    ]
    Table().print([("NAME", "SETS", "NAMESPACES", "RELEASES", "STATE"), *rows])


async def describe(options: TeamOptions) -> None:
    """Show a team's members, clusters and releases."""
    from muster.admin.teams.lifecycle import get_team
    from muster.api.cluster import CLUSTERS, SETS
    from muster.api.release import RELEASES
    from muster.cli.connect import hub_client
    from muster.kube.selectors import set_matcher

    async with hub_client(options, options.name) as hub:
        team = await get_team(hub, options.name)
        matchers = [set_matcher(x) for x in await hub.list(SETS) if x.name in team.spec.cluster_sets]
        clusters = [
            x.name for x in await hub.list(CLUSTERS) if any(test(x.metadata.labels) for test in matchers)
        ]
        releases = await hub.list(RELEASES, team.name)
    spec = team.spec
    Table().print(
        [
            ("Name:", team.name),
            ("State:", _state(team)),
            ("Sets:", ", ".join(spec.cluster_sets) or "none"),
            ("Clusters:", listed(clusters, 20) or "none"),
            ("Namespaces:", ", ".join(spec.namespaces) or "none"),
            ("Role:", spec.role),
            (
                "Members:",
                ", ".join(f"{x.kind.lower()} {x.name}" for x in spec.members) or "only its kubeconfigs",
            ),
        ]
    )
    if releases:
        say("Releases:")
        rows = [(x.name, x.status.phase or "", x.status.message) for x in releases]
        Table("  ").print([("NAME", "PHASE", "MESSAGE"), *rows])


def _state(team: "Team") -> str:
    from muster.api.conditions import find
    from muster.api.team import READY

    ready = find(team.status.conditions, READY)
    return "not set up yet" if ready is None else "Ready" if ready.status == "True" else ready.message
