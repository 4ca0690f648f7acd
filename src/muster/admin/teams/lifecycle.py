"""Creates, changes and deletes a Team, and issues and revokes its credentials."""

from collections.abc import Sequence
from dataclasses import replace

from muster.admin.waiting import watch_until
from muster.api.builtin import NAMESPACES, SERVICE_ACCOUNTS
from muster.api.cluster import CLUSTER_LABEL, SET_BINDINGS, SETS
from muster.api.conditions import find
from muster.api.meta import Object
from muster.api.release import RELEASES
from muster.api.team import READY, TEAM_LABEL, TEAM_REQUESTS, TEAMS, TEAMS_NAMESPACE, Team, TeamSpec
from muster.errors import MusterError, UsageError
from muster.install.accounts import request_token
from muster.install.namespaces import delete_if_empty, discover_kinds
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.runtime.informer import Informer
from muster.text import listed

MIN_TOKEN_SECONDS = 600


async def get_team(hub: Client, name: str) -> Team:
    if (team := await hub.find(TEAMS, name)) is None:
        raise MusterError(f"there is no team {name}; see `muster team list`")
    return team


async def create_team(hub: Client, name: str, spec: TeamSpec, *, adopt: bool) -> Team:
    """With `adopt`, an existing namespace of that name becomes the team's, with all that is in it."""
    await _require_sets(hub, spec.cluster_sets)
    body = TEAMS.body(name, spec=spec)
    try:
        await hub.create(TEAMS, body, dryRun="All")
    except Conflict:
        raise MusterError(f"there is a team {name} already; change it with `muster team update`") from None
    if namespace := await hub.find(NAMESPACES, name):
        if CLUSTER_LABEL in namespace.metadata.labels:
            raise MusterError(f"{name} is a cluster's namespace on the hub; choose another name")
        if not adopt:
            raise MusterError(
                f"the hub has a namespace {name} already; --adopt gives it to the team, with its Secrets"
            )
        if lost := sorted({x.name for x in await hub.list(SET_BINDINGS, name)} - set(spec.cluster_sets)):
            raise MusterError(
                f"{name} is bound to {listed(lost)}; add that to --sets, or delete the binding first"
            )
    team = await hub.create(TEAMS, body)
    if namespace:
        await hub.update(NAMESPACES, namespace, {"metadata": {"labels": {TEAM_LABEL: name}}})
    return team


async def update_team(hub: Client, team: Team, spec: TeamSpec) -> Team:
    await _require_sets(hub, [name for name in spec.cluster_sets if name not in team.spec.cluster_sets])
    return await hub.update(TEAMS, team, difference({"spec": team.spec}, {"spec": spec}))


async def wait_until_ready(hub: Client, team: Team, timeout: float) -> None:
    teams = Informer(hub, TEAMS, name=team.name)

    def obstacle() -> str:
        latest = teams.get(team.name)
        ready = find(latest.status.conditions, READY) if latest else None
        if ready is None or ready.observed_generation < team.metadata.generation:
            return "the hub has not set the team up; is `muster hub` running?"
        return "" if ready.status == "True" else ready.message

    await watch_until(teams, obstacle, timeout)


async def delete_team(hub: Client, name: str, timeout: float, *, keep_releases: bool) -> str:
    """Returns an object for whose sake the team's namespace on the hub stays."""
    team = await get_team(hub, name)
    if not keep_releases and (releases := await hub.list(RELEASES.seen_as(Object), name)):
        raise MusterError(
            f"{name} still has the releases {listed(sorted(release.name for release in releases))};"
            " delete those first, or pass --keep-releases to leave their workloads running"
        )
    await hub.delete(TEAMS, team)
    accounts = Informer(hub, SERVICE_ACCOUNTS, TEAMS_NAMESPACE, name=name)
    await watch_until(accounts, lambda: "the hub has not revoked the team's access" * len(accounts), timeout)
    if (namespace := await hub.find(NAMESPACES, name)) is None or TEAM_LABEL not in namespace.metadata.labels:
        return ""
    return await delete_if_empty(
        hub,
        name,
        await discover_kinds(hub),
        lambda plural, obj: plural == TEAM_REQUESTS.plural or TEAM_LABEL in obj.metadata.labels,
    )


async def team_kubeconfig(hub: Client, name: str, seconds: float, server: str) -> tuple[bytes, str]:
    """Returns it with its expiry time."""
    if seconds < MIN_TOKEN_SECONDS:
        raise UsageError("a credential must last at least 10m")
    await get_team(hub, name)
    token, expiry = await request_token(hub, Account(name, TEAMS_NAMESPACE), int(seconds))
    # The caller's proxy URL may contain a password.
    connection = replace(
        hub.transport.connection.anonymous(), server=server or hub.server, proxy_url="", cluster_name="hub"
    )
    config = kubeconfig.render(connection, {"token": token}, context=name, user_name=name, namespace=name)
    kubeconfig.parse(config, "--server")  # Validates the address.
    return config, expiry


async def revoke_credentials(hub: Client, name: str, timeout: float) -> None:
    """A token names its account's UID, and the hub makes a new account."""
    await get_team(hub, name)
    old = await hub.get(SERVICE_ACCOUNTS, name, TEAMS_NAMESPACE)
    await hub.delete(SERVICE_ACCOUNTS, old)
    accounts = Informer(hub, SERVICE_ACCOUNTS, TEAMS_NAMESPACE, name=name)

    def obstacle() -> str:
        is_new = any(account.metadata.uid != old.metadata.uid for account in accounts)
        return "" if is_new else "the credentials are revoked, but the hub has not made a new account"

    await watch_until(accounts, obstacle, timeout)


async def _require_sets(hub: Client, names: Sequence[str]) -> None:
    for name in names:
        if await hub.find(SETS, name) is None:
            raise MusterError(f"there is no cluster set {name}; see `muster get sets`")
