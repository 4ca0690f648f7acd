"""The agent's side of a ClusterQuery."""

import base64
from dataclasses import replace

import msgspec

from muster.agent.optional_informer import MAX_PROBE_SECONDS, OptionalInformer
from muster.agent.queries import live_diff
from muster.api import builtin
from muster.api.builtin import SERVICE_ACCOUNTS
from muster.api.klusterlet import IDENTITY_SECRET
from muster.api.meta import Document
from muster.api.query import EXPIRY_SECONDS, QUERIES, ObjectChange
from muster.clock import using
from muster.install.accounts import request_token
from muster.install.cluster_rbac import rule
from muster.install.objects import apply_all
from muster.install.process_rbac import READ, Account
from muster.kube.access import subject_is_allowed
from muster.kube.client import Client
from muster.pki.identity import stored_identity
from tests.support.clock import MovableClock
from tests.support.objects import SECRETS, config_map
from tests.support.waiting import eventually, unique


async def ask(member, **question):
    """Returns the answered query's status, as JSON."""
    name = unique("q")
    await member.hub.create(
        QUERIES, QUERIES.body(name, member.name, spec={"diff": question} if question else {})
    )

    async def answered():
        status = (await member.hub.get(QUERIES.seen_as(Document), name, member.name)).json().get("status", {})
        return status.get("phase") in ("Answered", "Failed") and status

    return await eventually(answered)


def about(*manifests, **work):
    annotations = {"fleet.muster.dev/default-strategy": "ServerSideApply"}
    return {"work": {"workload": {"manifests": manifests}, **work}, "annotations": annotations}


async def test_an_answer_holds_no_secret_unless_asked_and_nothing_beyond_the_executors_rights(
    member, cluster, namespace
):
    def secret(word):
        return SECRETS.body("login", namespace, stringData={"word": word})

    await cluster.create(SECRETS, secret("swordfish"))
    old, new = (base64.b64encode(word).decode() for word in (b"swordfish", b"marlinspike"))
    mistyped = SECRETS.body("pin", namespace, data={"pin": 271828})
    status = await ask(member, **about(secret("marlinspike"), mistyped))
    changed, failed = status["diff"]["manifests"]
    assert (changed["fields"], failed["action"]) == (["~ data.word: changed (hidden)"], "Fail")
    assert [value for value in (old, new, "swordfish", "marlinspike", "271828") if value in str(status)] == []
    shown = await ask(member, **about(secret("marlinspike")), showSecrets=True)
    assert shown["diff"]["manifests"][0]["fields"] == [f'~ data.word: "{old}" -> "{new}"']

    executor = {
        "subject": {"type": "ServiceAccount", "serviceAccount": {"name": "nobody", "namespace": namespace}}
    }
    denied = await ask(member, **about(secret("marlinspike"), executor=executor), showSecrets=True)
    assert denied["diff"]["manifests"][0]["reason"] == "AccessDenied"
    assert old not in str(denied)


async def test_an_agent_may_only_answer_its_own_queries_and_removes_one_left_behind(
    running_hub, new_member, hub
):
    with using(agent_clock := MovableClock()):
        member = await new_member(leader_election=False).join()
    assert await ask(member) == {"phase": "Failed", "message": "it does not know this kind of question"}
    identity = stored_identity(
        await member.cluster.get(builtin.SECRETS, IDENTITY_SECRET, member.settings.namespace)
    )
    agent = {"user": identity.user()}

    def may(verb, namespace, **more):
        return subject_is_allowed(
            hub, agent, verb=verb, group=QUERIES.group, resource=QUERIES.plural, namespace=namespace, **more
        )

    assert await may("patch", member.name, subresource="status")
    assert [await may(verb, member.name) for verb in ("create", "patch")] == [False, False]
    assert not await may("list", "default")

    async def expired():
        return await hub.list(QUERIES, member.name) == []

    await agent_clock.advance_until(expired, EXPIRY_SECONDS)


async def test_a_hub_that_refuses_queries_is_probed_rarely_and_quietly_until_it_offers_them(
    hub, hub_plane, hub_namespace, background, clock, caplog
):
    account = Account("agent", hub_namespace)
    await hub.create(SERVICE_ACCOUNTS, account.manifest())
    token, _ = await request_token(hub, account, 3600)
    async with Client(replace(hub_plane.connection.anonymous(), token=token)) as client:
        codes = []
        client.transport.on_response = lambda _method, code: codes.append(int(code))
        informer = OptionalInformer(client, QUERIES, hub_namespace)
        background.start(informer.run())
        started = clock.monotonic()
        await clock.advance_until(lambda: clock.monotonic() - started > 1800, 30)
        assert set(codes) == {403}
        assert len(codes) <= 20  # An informer's own retries would make about 60.
        assert "watch failed" not in caplog.text

        await apply_all(
            hub, account.grant("queries", [rule(QUERIES.group, QUERIES.plural, READ)], hub_namespace)
        )
        await clock.advance_until(informer.synced.is_set, MAX_PROBE_SECONDS)


def test_a_comparison_leaves_out_what_servers_and_agents_keep_for_themselves():
    live = config_map("a", "n", v="1") | {"status": {"seen": 1}}
    owner = {"apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork", "name": "w"}
    noise = {
        "resourceVersion": "2",
        "generation": 2,
        "managedFields": [{}],
        "ownerReferences": [owner],
        "annotations": {"deprecated.daemonset.template.generation": "2"},
        "labels": {"team": "web"},
    }
    result = live | {"metadata": live["metadata"] | noise, "status": {"seen": 2}}
    assert live_diff.live_changes(live, result, show_secrets=False) == ['+ metadata.labels.team: "web"']


def test_an_answer_is_bounded_by_cutting_the_largest_objects_lines():
    small = ObjectChange("Update", "ConfigMap", "small", fields=["~ data.v: 1 -> 2"])
    large = ObjectChange("Update", "ConfigMap", "large", fields=['"é' * 5000] * 1000)
    *cut, kept = answer = live_diff.bounded([large] * 3 + [small])
    assert kept == small
    assert all(change.fields[1:] and change.fields[-1].endswith("more lines") for change in cut)
    assert len(msgspec.json.encode(answer)) < live_diff.FIELD_BYTES + 2000
