"""Receives the nodes' requests from NATS, identifies each one's sender, and routes it to its handler.

One node's requests are handled in order, and those of different nodes concurrently.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from muster.api.meta import Model
from muster.api.node import FleetNode
from muster.api.reasons import node as reasons
from muster.bus import messages, subjects
from muster.bus.messages import RequestRejected
from muster.hub.nodes.bus import NodeBus
from muster.hub.nodes.dispatch import TaskDispatcher
from muster.hub.nodes.enrolment import EnrolmentHandler
from muster.hub.nodes.lifecycle import NodeLifecycleController
from muster.kube.errors import Conflict
from muster.runtime import logs
from muster.runtime.controller import Controller

if TYPE_CHECKING:
    from nats.aio.msg import Msg

# The most requests queued per sender. More are dropped to protect the hub's memory, and the sender retries.
NODE_BACKLOG = 8
TOKEN_BACKLOG = 2000
MAX_REQUEST_BYTES = 1 << 20
MAX_ENROLMENT_BYTES = 1024


class RequestRouter(Controller):
    name = "node-gateway"
    workers = 32

    def __init__(
        self,
        bus: NodeBus,
        lifecycle: NodeLifecycleController,
        enrolment: EnrolmentHandler,
        dispatcher: TaskDispatcher,
    ) -> None:
        super().__init__()
        self._bus, self._lifecycle, self._enrolment = bus, lifecycle, enrolment
        self._pending: dict[str, deque[Msg]] = {}
        self._handlers: Mapping[str, tuple[type[Model], Callable[[FleetNode, Any], Awaitable[Model]]]] = {
            subjects.STATUS: (messages.StatusReport, lifecycle.report),
            subjects.LEASE: (messages.LeaseRenewal, lifecycle.renew),
            subjects.LEAVE: (messages.Empty, lifecycle.leave),
            subjects.POLL: (messages.TaskPoll, dispatcher.poll),
            subjects.RESULT: (messages.TaskResult, dispatcher.record_result),
        }
        self.needs(lifecycle.nodes)
        self.needs(dispatcher.tasks)
        self.needs(dispatcher.operations)
        self.needs(bus.revocations)
        bus.handlers |= {subjects.enrol("*"): self._enqueue, subjects.to_hub("*", "*"): self._enqueue}

    async def _enqueue(self, message: "Msg") -> None:
        key = subjects.key_in(message.subject)
        # NATS lets a sender name any reply subject, and the hub is allowed to publish on another node's.
        if not message.reply.startswith(f"{subjects.inbox(key)}."):
            return
        is_enrolment = message.subject == subjects.enrol(key)
        backlog, size = (
            (TOKEN_BACKLOG, MAX_ENROLMENT_BYTES) if is_enrolment else (NODE_BACKLOG, MAX_REQUEST_BYTES)
        )
        if len(message.data) <= size and len(self._pending.get(key, ())) < backlog:
            self._pending.setdefault(key, deque()).append(message)
            self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        """Handles the oldest request of one sender."""
        if (pending := self._pending.get(key)) is None:
            return
        message = pending.popleft()
        if pending:
            self.queue.add(key)
        else:
            del self._pending[key]
        response: Model | RequestRejected
        try:
            response = await self._handle(key, message)
        except RequestRejected as rejection:
            response = rejection
        except Exception as error:
            if not isinstance(error, Conflict):
                logs.failure("cannot handle a node's request", error, subject=message.subject)
            response = RequestRejected("the hub cannot do that at the moment", reason=reasons.TRY_AGAIN)
        if self._bus.link:
            await self._bus.link.reply(message.reply, response)

    async def _handle(self, key: str, message: "Msg") -> Model:
        if message.subject == subjects.enrol(key):
            return await self._enrolment.enrol(key, _decode(message, messages.EnrolmentRequest))
        node = self._lifecycle.with_key(key)
        if node is None or node.deleting:
            raise RequestRejected(
                "this node is not a member of the hub; join it again with a new token", reason=reasons.REVOKED
            )
        verb = message.subject.rpartition(".")[2]
        if verb not in self._handlers:
            raise RequestRejected(f"the hub does not know the request {verb[:40]!r}; upgrade it")
        model, handle = self._handlers[verb]
        return await handle(node, _decode(message, model))


def _decode(message: "Msg", model: type[Any]) -> Any:
    try:
        return msgspec.json.decode(message.data, type=model)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RequestRejected(f"the hub cannot read the request: {error}") from None
