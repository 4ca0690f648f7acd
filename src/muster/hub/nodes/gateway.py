"""Takes the nodes' requests from NATS, establishes who sent each, and has it answered.

One node's requests are handled in order, and those of different nodes side by side.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from muster.api.meta import Model
from muster.api.node import FleetNode
from muster.bus import messages, subjects
from muster.bus.messages import REVOKED, TRY_AGAIN, Refusal
from muster.hub.nodes.bus import Bus
from muster.hub.nodes.dispatch import Dispatch
from muster.hub.nodes.enrolment import Enrolments
from muster.hub.nodes.members import Members
from muster.kube.errors import Conflict
from muster.runtime import logs
from muster.runtime.controller import Controller

if TYPE_CHECKING:
    from nats.aio.msg import Msg

# What one sender can have waiting. More is dropped, so that it cannot fill the hub's memory; it will ask again.
NODE_BACKLOG = 8
TOKEN_BACKLOG = 2000
MAX_REQUEST_BYTES = 1 << 20
MAX_ENROLMENT_BYTES = 1024


class Gateway(Controller):
    name = "node-gateway"
    workers = 32

    def __init__(self, bus: Bus, members: Members, enrolments: Enrolments, dispatch: Dispatch) -> None:
        super().__init__()
        self._bus, self._members, self._enrolments = bus, members, enrolments
        self._waiting: dict[str, deque[Msg]] = {}
        self._verbs: Mapping[str, tuple[type[Model], Callable[[FleetNode, Any], Awaitable[Model]]]] = {
            subjects.STATUS: (messages.Report, members.report),
            subjects.LEASE: (messages.Renewal, members.renew),
            subjects.LEAVE: (messages.Empty, members.leave),
            subjects.POLL: (messages.Poll, dispatch.poll),
            subjects.RESULT: (messages.Result, dispatch.finish),
        }
        self.needs(members.nodes)
        self.needs(dispatch.tasks)
        self.needs(dispatch.operations)
        self.needs(bus.revocations)
        bus.handlers |= {subjects.enrol("*"): self._received, subjects.to_hub("*", "*"): self._received}

    async def _received(self, message: "Msg") -> None:
        key = subjects.key_in(message.subject)
        # NATS lets a sender name any subject for the answer, and the hub may publish on another node's.
        if not message.reply.startswith(f"{subjects.inbox(key)}."):
            return
        enrols = message.subject == subjects.enrol(key)
        backlog, size = (TOKEN_BACKLOG, MAX_ENROLMENT_BYTES) if enrols else (NODE_BACKLOG, MAX_REQUEST_BYTES)
        if len(message.data) <= size and len(self._waiting.get(key, ())) < backlog:
            self._waiting.setdefault(key, deque()).append(message)
            self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        """Answers the oldest request of one sender."""
        if (waiting := self._waiting.get(key)) is None:
            return
        message = waiting.popleft()
        if waiting:
            self.queue.add(key)
        else:
            del self._waiting[key]
        answer: Model | Refusal
        try:
            answer = await self._answer(key, message)
        except Refusal as refusal:
            answer = refusal
        except Exception as error:
            if not isinstance(error, Conflict):
                logs.failure("cannot answer a node", error, subject=message.subject)
            answer = Refusal("the hub cannot do that at the moment", TRY_AGAIN)
        if self._bus.link:
            await self._bus.link.answer(message.reply, answer)

    async def _answer(self, key: str, message: "Msg") -> Model:
        if message.subject == subjects.enrol(key):
            return await self._enrolments.enrol(key, _read(message, messages.Enrolment))
        node = self._members.with_key(key)
        if node is None or node.deleting:
            raise Refusal("this node is not a member of the hub; join it again with a new token", REVOKED)
        verb = message.subject.rpartition(".")[2]
        if verb not in self._verbs:
            raise Refusal(f"the hub does not know the request {verb[:40]!r}; upgrade it")
        model, handle = self._verbs[verb]
        return await handle(node, _read(message, model))


def _read(message: "Msg", model: type[Any]) -> Any:
    try:
        return msgspec.json.decode(message.data, type=model)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Refusal(f"the hub cannot read the request: {error}") from None
