"""What the hub relays for a team that shares a cluster with another."""

import pytest

from muster.api.builtin import SECRETS
from muster.api.cluster import CLUSTERS
from muster.api.hook_run import HOOK_RUNS
from muster.api.meta import Document
from muster.api.placement import DECISIONS
from muster.api.query import QUERIES
from muster.api.release import RELEASE_NAMESPACE_LABEL
from muster.api.team import TEAM_REQUESTS, TeamRequestSpec
from muster.api.work import WORKS
from muster.hub.teams import forwarding
from muster.hub.teams.relay import EXPIRY_SECONDS
from muster.install.team_rbac import RELAYED
from muster.kube.errors import Forbidden, NotFound
from muster.runtime.informer import Informer
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.waiting import eventually, gone, unique


async def test_nothing_of_a_neighbour_shows(team, new_team, member, new_member):
    elsewhere = await new_member().join()
    neighbour = await new_team().create(elsewhere, sets=[team.set])
    theirs, ours = neighbour.app(), team.app()
    for app in theirs, ours:
        await app.apply([CONFIG_MAPS.body("app")], "--wait-healthy")
    async with team.client() as client:
        seen = b"".join(
            [x.text for kind in RELAYED for x in await client.list(kind.seen_as(Document))]
        ).decode()
        assert ours.name in seen
        assert not [name for name in (theirs.name, neighbour.name, elsewhere.name) if name in seen]
        # The load on its clusters does, which a count's choice depends on.
        assert {x.metadata.namespace for x in await client.list(DECISIONS)} == {team.name, "others"}
        selector = f"{RELEASE_NAMESPACE_LABEL}={neighbour.name}"
        assert await client.list(WORKS, labels=selector) == []
        assert (await client.peek(CLUSTERS)).remaining_item_count == 0
        with pytest.raises(NotFound):
            await client.get(WORKS, f"{theirs.name}.in.{neighbour.name}", member.name)
    for kind in "clusters", "works", "releases", "placements", "decisions", "teams", "sets", "bindings":
        printed = await ours.muster("get", kind)
        assert neighbour.name not in printed
        assert elsewhere.name not in printed


async def test_it_writes_only_its_own_questions_and_they_are_asked_as_the_team(team, member, new_member, hub):
    app, elsewhere = team.app(), await new_member().join()
    await app.apply([config_map("app", team.namespace)])
    own_work, question = (
        f"{app.name}.in.{team.name}",
        {"team": "", "facts": {"release": "x", "namespace": "default"}},
    )
    async with team.client() as client:
        query = await client.create(QUERIES, QUERIES.body(f"{'0' * 16}-1", member.name, spec=question))
        assert query.spec.team == team.name
        for request in (
            client.create(QUERIES, QUERIES.body(f"{'0' * 16}-1", elsewhere.name, spec=question)),
            client.create(HOOK_RUNS, HOOK_RUNS.body("shop.1.pre-install", member.name, spec={})),
            client.create(WORKS, work("own", member.name, [config_map("app", "default")])),
            client.patch(WORKS, own_work, member.name, {"spec": {"executor": None}}),
            client.request("DELETE", WORKS.path(own_work, member.name)),
            client.patch(CLUSTERS, member.name, "", {"metadata": {"labels": {"env": "prod"}}}),
            client.list(SECRETS, "muster"),
        ):
            with pytest.raises(Forbidden):
                await request
        for path in (
            SECRETS.path(None, "muster"),
            f"{WORKS.path(own_work, member.name)}/../../../muster/secrets",
            "/",
        ):
            body = TEAM_REQUESTS.body(unique("request"), team.name, spec=TeamRequestSpec("GET", path))
            name = (await client.create(TEAM_REQUESTS, body)).name

            async def answer(name=name):
                return (await hub.get(TEAM_REQUESTS, name, team.name)).status.code

            assert await eventually(answer) == 403


async def test_long_lists_come_in_pages_and_watches_follow(team, member, hub, background, monkeypatch, clock):
    monkeypatch.setattr(forwarding, "PAGE_BYTES", 1)
    await member.stop()

    def add(name, namespace=team.name):
        body = work(name, member.name, [config_map(name, "default")])
        return hub.create(
            WORKS, body | {"metadata": body["metadata"] | {"labels": {RELEASE_NAMESPACE_LABEL: namespace}}}
        )

    for name in "abc":
        await add(name)
        await add(f"{name}-foreign", "another")
    async with team.client() as client:
        works = Informer(client, WORKS)
        task = background.start(works.run())
        await works.synced.wait()
        assert [x.name for x in works] == list("abc")
        await add("d-foreign", "another")
        await add("d")
        await hub.request("DELETE", WORKS.path("a", member.name))
        await eventually(lambda: sorted(x.name for x in works) == list("bcd"))
        await background.stop(task)

    left = await hub.create(
        TEAM_REQUESTS, TEAM_REQUESTS.body("left", team.name, spec=TeamRequestSpec("GET", "/"))
    )
    await eventually(lambda: answered(hub, left))
    clock.advance(EXPIRY_SECONDS + 1)
    await gone(hub, TEAM_REQUESTS, left.name, team.name)


async def answered(hub, request):
    return (await hub.get(TEAM_REQUESTS, request.name, request.metadata.namespace)).status.code
