"""The hub and the agent with only the RBAC that the operators grant."""

import pytest

from muster.admin.membership import acceptance
from muster.admin.membership.removal import remove_cluster
from muster.agent.service import Agent
from muster.api.builtin import CLUSTER_ROLES, CRDS, NODES, SECRETS
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE
from muster.hub.service import Hub
from muster.install import accounts, process_rbac
from muster.install.objects import apply_all
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from tests.support.objects import DEPLOYMENTS, config_map, custom_kind, deployment
from tests.support.waiting import eventually, gone, unique

pytestmark = pytest.mark.usefixtures("conversion_webhook")


@pytest.mark.slow
async def test_a_cluster_joins_works_and_leaves_under_the_granted_roles(
    hub, cluster, namespace, new_member, background
):
    as_hub = await accounts.connect_hub(hub)
    background.start(Hub(as_hub).run())
    member = new_member()
    await member.write_bootstrap()
    as_agent = await accounts.connect_agent(cluster, member.settings.namespace)
    background.start(Agent(as_agent, member.settings).run())
    assert acceptance.is_ready(await acceptance.accept(hub, member.name))

    crd, widgets = custom_kind()
    role = CLUSTER_ROLES.body(unique("reader"), rules=[{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])
    await member.deliver("app", [crd, role, config_map("settings", namespace), deployment("web", namespace)])
    await member.send("widget", [widgets.body("one", namespace)])
    assert "forbidden" in str((await member.work_reaches("widget", status="False")).status)
    await accounts.connect_agent(cluster, member.settings.namespace, any_kind=True)
    await member.deliver("widget", [widgets.body("two", namespace)])

    await member.withdraw("widget")
    await remove_cluster(hub, member.name)
    await gone(cluster, DEPLOYMENTS, "web", namespace)

    async with Client(as_hub) as client:
        for request in (
            client.list(SECRETS),
            client.list(NODES),
            client.create(DEPLOYMENTS, deployment("web", "default")),
            client.patch(CRDS, CLUSTERS.full_name, "", {}),
        ):
            with pytest.raises(Forbidden):
                await request


async def test_only_the_addon_role_lets_a_hub_bind_and_escalate(hub):
    name = unique("hub")
    account = process_rbac.hub_account(name, HUB_NAMESPACE)

    def may(verb):
        return subject_is_allowed(
            hub, {"user": account.user}, verb=verb, group=CLUSTER_ROLES.group, resource="clusterroles"
        )

    await apply_all(hub, process_rbac.hub_access(name, account))
    await eventually(lambda: may("create"))
    assert (await may("bind"), await may("escalate")) == (False, False)
    await apply_all(hub, process_rbac.addon_access(name, account))
    await eventually(lambda: may("escalate"))
