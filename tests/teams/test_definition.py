"""Creating and changing teams, and who is in them."""

from dataclasses import replace

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.cluster import SET_BINDINGS
from muster.api.release import RELEASES
from muster.api.team import TEAMS
from muster.install.accounts import request_token
from muster.install.cluster_rbac import rule
from muster.install.objects import apply_all
from muster.install.process_rbac import WRITE, Account
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unauthorized
from muster.kube.impersonation import Impersonator
from tests.hub.releases.shipping import App, refusal
from tests.support.access import becomes_forbidden
from tests.support.fleet import write_kubeconfig
from tests.support.objects import CONFIG_MAPS
from tests.support.waiting import eventually, gone, reaches, unique


async def test_bad_definitions_are_refused_by_name(new_team, member, hub_namespace):
    admin = new_team().admin
    for name, sets, namespaces, cause in [
        ("Shop", "global", "shop", "metadata.name"),
        ("muster", "global", "shop", "reserved on the hub"),
        (unique("t"), "typo", "shop", "no cluster set typo"),
        (unique("t"), "global", "shop,kube-system", "kube-system is reserved"),
        (unique("t"), "global", "open-cluster-management-agent", "is reserved"),
        (member.name, "global", "shop", "a cluster's namespace"),
        (hub_namespace, "global", "shop", "--adopt"),
    ]:
        assert cause in await refusal(
            admin.muster("team", "create", name, "--sets", sets, "--namespaces", namespaces)
        )
        assert await admin.hub.find(TEAMS, name) is None


async def test_a_team_written_as_yaml_takes_no_existing_namespace(running_hub, hub, hub_namespace):
    team = await hub.create(
        TEAMS, TEAMS.body(hub_namespace, spec={"clusterSets": ["global"], "namespaces": ["shop"]})
    )
    await reaches(hub, TEAMS, team.name, "", "Ready", "False", "NamespaceTaken")
    assert not await hub.list(SET_BINDINGS, hub_namespace)
    await hub.delete(TEAMS, team)


@pytest.mark.slow
async def test_members_come_and_go_and_credentials_can_be_revoked(new_team, hub):
    team = await new_team().create(options=["--users", "ada", "--groups", "shop devs"])
    ada, grace = Impersonator(hub, "ada"), Impersonator(hub, "grace", ["shop devs"])
    for user in ada, grace:
        await eventually(lambda user=user: user.peek(RELEASES, team.name))
    await team.command("update", "--users", "-")
    await becomes_forbidden(lambda: ada.list(RELEASES, team.name))
    assert "group shop devs" in await team.command("describe")

    async with Client(kubeconfig.load([team.kubeconfig])) as old:
        await team.command("revoke")
        await becomes_forbidden(lambda: old.list(RELEASES, team.name), Unauthorized)
    await team.write_kubeconfig()
    await team.command("delete")
    await becomes_forbidden(lambda: grace.list(RELEASES, team.name))
    await gone(hub, NAMESPACES, team.name)


async def test_a_release_outside_a_team_needs_an_administrator_until_its_namespace_is_adopted(
    running_hub, member, hub, hub_namespace, new_team, cluster, tmp_path
):
    """The set-up with a hand-written Role, with which a release could do anything."""
    account, team = Account("deployer", hub_namespace), new_team()
    rules = [rule(RELEASES.group, RELEASES.plural, WRITE)]
    await apply_all(hub, [account.manifest(), *account.grant("deployer", rules, hub_namespace)])
    body = RELEASES.body("app", hub_namespace, spec={"manifests": [CONFIG_MAPS.body("app", team.namespace)]})
    deployer = Impersonator(hub, account.user)
    await eventually(lambda: deployer.peek(RELEASES, hub_namespace))
    with pytest.raises(Forbidden, match=f"muster team create {hub_namespace} --adopt"):
        await deployer.create(RELEASES, body)

    team.name = hub_namespace
    await team.create(member, options=["--adopt", "--users", account.user])
    await eventually(lambda: deployer.create(RELEASES, body))
    await eventually(lambda: cluster.find(CONFIG_MAPS, "app", team.namespace))

    # A member's own kubeconfig names no namespace.
    token, _ = await request_token(hub, account, 600)
    own = write_kubeconfig(tmp_path / "own", replace(hub.transport.connection.anonymous(), token=token))
    await App(hub, own, tmp_path).muster("delete", "app", "--release-namespace", hub_namespace)
    assert await cluster.find(CONFIG_MAPS, "app", team.namespace) is None
