"""A node's credentials, and a token's, reach nothing of another node's."""

import msgspec
import pytest

from muster.admin.nodes import operations
from muster.admin.nodes.nats import require_authority
from muster.api.node import FLEET_NODES
from muster.bus import subjects
from muster.bus.keys import Key
from muster.bus.link import AuthenticationFailed, Login, NatsLink, Route
from muster.bus.messages import (
    CredentialGrant,
    Empty,
    EnrolmentRequest,
    PollResponse,
    RequestRejected,
    TaskPoll,
    TaskResult,
    enrolment_text,
)
from muster.runtime.tasks import gather_all
from tests.support.nodes import noop, shell
from tests.support.waiting import eventually


def token_link(token, handlers=None):
    return NatsLink(Route(token.servers, token.ca), Login(Key(token.seed), token.jwt), handlers)


@pytest.mark.parametrize("holder", ["node", "token"])
async def test_nats_refuses_every_subject_of_another_node(site, caplog, holder):
    other, own = await gather_all(site.node(), site.machine().join())
    key, heard = other.key.public, []

    async def hear(message):
        heard.append(message.subject)

    listens = [
        ">",
        "muster.v1.>",
        subjects.to_node(key, "*"),
        subjects.to_hub(key, "*"),
        f"{subjects.inbox(key)}.>",
    ]
    listens += [subjects.to_node("*", subjects.LOG), subjects.to_hub("*", "*"), subjects.enrol("*")]
    sends = [subjects.to_hub(key, verb) for verb in (subjects.POLL, subjects.RESULT, subjects.LEAVE)]
    sends += [subjects.to_node(key, subjects.LOG), f"{subjects.inbox(key)}.x", subjects.ACCOUNT_UPDATE]
    link = own.link() if holder == "node" else token_link(await site.token())
    async with link.connect_once():
        for subject in listens:
            await link._client.subscribe(subject, cb=hear)
        for subject in sends:
            await link.send(subject, b"{}")
        refusals = lambda: [record for record in caplog.records if record.message == "NATS refused a subject"]  # noqa: E731
        await eventually(lambda: len(refusals()) == len(listens) + len(sends))
        await site.run(noop("unheard", [other]))
        await link._client.flush()
    assert heard == []


async def test_the_hub_neither_gives_nor_takes_another_nodes_task(site, hub, gate):
    other, own = await gather_all(site.node(), site.machine().join())
    running = await site.begin(shell("work", [other], gate.script))
    await gate.reached()
    pending = await site.begin(noop("next", [other]))
    await eventually(lambda: site.attempts(pending))
    (task,) = await operations.tasks_of(hub, running)
    poll, result = (subjects.to_hub(own.key.public, verb) for verb in (subjects.POLL, subjects.RESULT))
    answers = []

    async def hear(message):
        answers.append(message.subject)

    inbox = f"{subjects.inbox(other.key.public)}.watched"
    async with own.link().connect_once() as link, other.link({inbox: hear}).connect_once() as others_link:
        # The hub may publish there, so it must not let a sender direct an answer there.
        await link._client.publish(poll, msgspec.json.encode(TaskPoll("x")), reply=inbox)
        assert (await link.ask(poll, TaskPoll(task.status.executor), PollResponse)).task is None
        await link.ask(result, TaskResult(task.name, task.metadata.uid, "Succeeded"), Empty)
        with pytest.raises(RequestRejected, match="cannot read the request"):
            await link.ask(result, Empty(), Empty)
        await others_link._client.flush()
    assert answers == []
    assert await site.attempts(running) == [("work", other.name, "Running")]
    assert await site.attempts(pending) == [("next", other.name, "Pending")]
    gate.open()
    await gather_all(site.ends(running), site.ends(pending))


async def test_another_nodes_key_or_jwt_is_useless_without_its_seed(site, hub):
    other, token, own = await site.machine().join(), await site.token(), Key.new()
    token_key = Key(token.seed).public
    request = EnrolmentRequest("twin", other.key.public, own.sign(enrolment_text(token_key, "twin")))
    async with token_link(token).connect_once() as link:
        with pytest.raises(RequestRejected, match="not signed with the key"):
            await link.ask(subjects.enrol(token_key), request, CredentialGrant)
    assert await hub.find(FLEET_NODES, "twin") is None

    route = Route(token.servers, token.ca)
    with pytest.raises(AuthenticationFailed):
        async with NatsLink(route, Login(own, other.link().login.jwt)).connect_once():
            pass
    # Were NATS to admit a key that is no node's, the hub would still not serve it.
    async with NatsLink(
        route, Login(own, (await require_authority(hub)).node_jwt(own.public, other.name))
    ).connect_once() as link:
        with pytest.raises(RequestRejected, match="not a member"):
            await link.ask(subjects.to_hub(own.public, subjects.POLL), TaskPoll("x"), PollResponse)
