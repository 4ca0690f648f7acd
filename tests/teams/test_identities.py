"""Checks every cell of the table of identities in SECURITY.md, with real credentials."""

import re
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from muster.api import builtin
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE, LEASE_NAME, SET_BINDINGS
from muster.api.content import PIECES
from muster.api.kept import KEPT
from muster.api.node import NAMESPACE as NODES_NAMESPACE
from muster.api.notifier import NOTIFIERS
from muster.api.operation import OPERATIONS
from muster.api.query import QUERIES
from muster.api.release import RELEASES
from muster.api.source import SOURCES
from muster.api.team import TEAMS
from muster.api.work import WORKS
from muster.bus.authority import NatsAuthority
from muster.bus.keys import Key
from muster.install import cluster_mirror
from muster.install.cluster_rbac import rule
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden, NotFound, Unauthorized
from muster.releases import stamps
from muster.runtime.tasks import gather_all
from tests.agent.addons.test_registration import mounted, register
from tests.support.access import client_of
from tests.support.addons import kube_client
from tests.support.objects import CONFIG_MAPS
from tests.support.waiting import eventually, unique

SECURITY = Path(__file__).parents[2] / "SECURITY.md"
DRY = {"dryRun": "All"}


@pytest.fixture
def hub_groups():
    return "registration", "placement", "releases", "teams", "addons"


def documented():
    """By action and identity."""
    section = SECURITY.read_text().partition("## Identities")[2].partition("\n## ")[0]
    header, _, *rows = (
        [x.strip() for x in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", section, re.M)
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


class Side:
    """A cluster, a team that has it, and a release of that team."""

    def __init__(self, member, team, app):
        self.cluster, self.team, self.app = member.name, team.name, app.name
        self.work = stamps.base_name(app.name, team.name)


async def read_cluster(client, side):
    with suppress(Forbidden):
        return await client.get(CLUSTERS, side.cluster)
    return await client.get(cluster_mirror.MIRRORS, cluster_mirror.NAME, side.cluster)


async def renew_lease(client, side):
    lease = await client.get(builtin.LEASES.seen_as(CONFIG_MAPS.model), LEASE_NAME, side.cluster)
    return await client.replace(builtin.LEASES, lease.json(), **DRY)


ACTIONS = {
    "Read a ManagedCluster": read_cluster,
    "Create a ManagedCluster that is not accepted": lambda c, _: c.create(
        CLUSTERS, CLUSTERS.body(unique("c"), spec={}), **DRY
    ),
    "Accept, label or taint a cluster": lambda c, x: c.patch(
        CLUSTERS, x.cluster, "", {"metadata": {"labels": {"a": "b"}}}, **DRY
    ),
    "Report a cluster's status": lambda c, x: c.patch(
        CLUSTERS, x.cluster, "", {"status": {"version": {"kubernetes": "v0"}}}, "status", **DRY
    ),
    "Renew a cluster's lease": renew_lease,
    "Read works": lambda c, x: c.get(WORKS, x.work, x.cluster),
    "List stored content": lambda c, _: c.list(PIECES),
    "Write stored content": lambda c, _: c.create(
        PIECES, PIECES.body(unique("piece"), spec={"data": ""}), **DRY
    ),
    "Write a work's spec": lambda c, x: c.patch(
        WORKS, x.work, x.cluster, {"spec": {"executor": None}}, **DRY
    ),
    "Report on a work": lambda c, x: c.patch(
        WORKS, x.work, x.cluster, {"status": {"conditions": []}}, "status", **DRY
    ),
    "Ask a cluster's agent, as `diff` does": lambda c, x: c.create(
        QUERIES, QUERIES.body(f"{'0' * 16}-{next(NUMBERS)}", x.cluster, spec={})
    ),
    "Have kept objects deleted": lambda c, x: c.patch(
        KEPT, "listed", x.cluster, {"spec": {"prune": {"uids": []}}}
    ),
    "Read a team's Releases": lambda c, x: c.get(RELEASES, x.app, x.team),
    "Write a team's Releases": lambda c, x: c.patch(
        RELEASES, x.app, x.team, {"spec": {"paused": True}}, **DRY
    ),
    "Read a team's revisions and Secrets": lambda c, x: c.list(builtin.SECRETS, x.team),
    "Read a Team": lambda c, x: c.get(TEAMS, x.team),
    "Write a Team": lambda c, x: c.patch(TEAMS, x.team, "", {"spec": {"role": "cluster-admin"}}, **DRY),
    "Bind a set": lambda c, x: c.create(
        SET_BINDINGS, SET_BINDINGS.body("global", x.team, spec={"clusterSet": "global"}), **DRY
    ),
    "Write Releases in `muster`": lambda c, _: c.create(
        RELEASES, RELEASES.body(unique("app"), "muster", spec={}), **DRY
    ),
    "Write a team's Sources and Notifiers": lambda c, x: gather_all(
        c.create(SOURCES, SOURCES.body(unique("source"), x.team, spec={"url": "https://git.test"}), **DRY),
        c.create(NOTIFIERS, NOTIFIERS.body(unique("notifier"), x.team, spec={}), **DRY),
    ),
    "Write Sources in `muster`": lambda c, _: c.create(
        SOURCES, SOURCES.body(unique("source"), "muster", spec={"url": "https://git.test"}), **DRY
    ),
    "Read the hub's Secrets": lambda c, _: c.list(builtin.SECRETS, HUB_NAMESPACE),
    "Read nodes' operations": lambda c, _: c.list(OPERATIONS, NODES_NAMESPACE),
    "Use what an add-on's template grants in a cluster's namespace": lambda c, x: c.list(
        CONFIG_MAPS, x.cluster
    ),
}
NUMBERS = iter(range(1000))


async def is_allowed(action, client, side):
    try:
        await action(client, side)
    except (Forbidden, Unauthorized, NotFound):  # A team is told that what is not its own does not exist.
        return False
    return True


@pytest.mark.parametrize("driver", ["csr", "token"])
async def test_every_cell(driver, new_team, new_member, hub, cluster, addon, namespace, tmp_path):
    members, teams, sides = [await new_member(driver=driver).join() for _ in range(2)], [], []
    for member in members:
        teams.append(team := await new_team().create(member))
        await (app := team.app()).apply([CONFIG_MAPS.body("app")])
        sides.append(Side(member, team, app))
    role = builtin.CLUSTER_ROLES.body(unique("reader"), rules=[rule("", "configmaps", "list")])
    await register(
        addon, namespace, members[:1], kube_client((await hub.create(builtin.CLUSTER_ROLES, role)).name)
    )
    secret = await eventually(
        lambda: cluster.find(builtin.SECRETS, f"{addon.name}-hub-kubeconfig", namespace)
    )
    for member, side in zip(members, sides, strict=True):
        await member.stop()  # Or it would delete the empty list.
        labels = {"labels": stamps.labels_for(side.app, side.team)}
        await hub.create(KEPT, KEPT.body("listed", side.cluster, labels, spec={}))

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        node = replace(
            hub.transport.connection.anonymous(),
            token=NatsAuthority.new("", "").node_jwt(Key.new().public, "node"),
        )
        clients = {
            "Administrator": hub,
            "Team": await enter(teams[0].client()),
            "Cluster": await enter(await client_of(members[0])),
            "Bootstrap token": await enter(Client(kubeconfig.load([members[0].bootstrap]))),
            "Add-on": await enter(mounted(secret, tmp_path)),
            "Node": await enter(Client(node)),
        }
        await eventually(partial(is_allowed, list(ACTIONS.values())[-1], clients["Add-on"], sides[0]))
        words = {(True, True): "all", (True, False): "own", (False, False): "no"}
        found = {
            title: {
                identity: words.get(tuple([await is_allowed(action, client, side) for side in sides]))
                for identity, client in clients.items()
            }
            for title, action in ACTIONS.items()
        }
    assert found == documented()
