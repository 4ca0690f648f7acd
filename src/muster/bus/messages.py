"""The JSON messages between the hub and the nodes. Unknown fields are ignored, so either side may be newer.

No message is durable: each may be lost or duplicated, and its sender retries until it gets a reply.
"""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from muster.api.meta import Json, Model
from muster.api.node import Host
from muster.api.reasons import operation as reasons
from muster.errors import MusterError

MAX_PAYLOAD = 4 << 20
MAX_OUTPUTS = 128 << 10
MAX_SECRET_OUTPUTS = 512 << 10
MAX_MESSAGE = 4000

# Safe as the name of a file.
SafeName = Annotated[str, Meta(pattern=r"\A[a-z0-9][-.a-z0-9]*\Z", max_length=253)]
LogStream = Literal["log", "stdout", "stderr"]


class RequestRejected(MusterError):
    """The receiver has replied with an error. `reason` is from `api.reasons.node`, or empty."""


class Reply(Model):
    body: msgspec.Raw = msgspec.Raw(b"{}")
    refusal: str = ""
    code: str = ""  # The reason of the rejection.


class Empty(Model):
    pass


class EnrolmentRequest(Model):
    name: str
    public_key: str
    proof: bytes  # The new key's signature of `enrolment_text`.
    register: bool = True


def enrolment_text(token_key: str, name: str) -> bytes:
    return f"muster enrolment {token_key} {name}".encode()


class CredentialGrant(Model):
    jwt: str = ""  # In reply to a lease renewal, set only if the JWT in use is old enough to replace.
    lease_seconds: float = 0


class LeaseRenewal(Model):
    jwt_expires: int


class StatusReport(Model):
    host: Host
    address_problem: str = ""


class TaskPoll(Model):
    """Asks for a task, or whether the running one is cancelled.

    Without `running`, it also tells the hub that this journal has no unreported task.
    """

    executor: SafeName  # The ID of the agent's task journal.
    running: str = ""  # A task's UID.


class LogName(Model):
    operation: SafeName
    operation_uid: SafeName
    step: SafeName
    attempt: Annotated[int, Meta(ge=1, le=1 << 31)]


class TaskAssignment(Model):
    name: str
    uid: str
    log: LogName
    action: str
    parameters: Json
    timeout_seconds: float
    secret_parameters: list[str] = []


class PollResponse(Model):
    task: TaskAssignment | None = None
    cancel: bool = False  # Applies to the running task, or to the one in this response.


class TaskResult(Model):
    name: SafeName
    uid: str
    phase: Literal["Succeeded", "Failed", "Cancelled"]
    reason: str = ""
    message: str = ""
    outputs: dict[str, str] = {}
    secrets: dict[str, str] = {}

    def storable(self) -> "TaskResult":
        """This result, or a failure if it is too large or malformed to store: it would be resent for ever."""
        problem = _outputs_problem(self.outputs, MAX_OUTPUTS) or _outputs_problem(
            self.secrets, MAX_SECRET_OUTPUTS
        )
        if problem:
            return TaskResult(self.name, self.uid, "Failed", reasons.REFUSED, problem)
        message = self.message.encode(errors="replace").decode()[:MAX_MESSAGE]
        return msgspec.structs.replace(self, reason=self.reason[:63], message=message)


def _outputs_problem(outputs: dict[str, str], limit: int) -> str:
    if invalid := [name for name in outputs if not re.fullmatch(r"\w[-.\w]{0,252}", name, re.ASCII)]:
        return f"{invalid[0][:60]!r} cannot name an output; use letters, digits, '-', '_' and '.'"
    if len(msgspec.json.encode(outputs)) > limit:
        return f"the action's outputs are over the limit of {limit >> 10} KiB"
    return ""


class LogRequest(Model):
    log: LogName
    stream: LogStream = "log"
    offset: Annotated[int, Meta(ge=0)] = 0


class LogChunk(Model):
    """`offset` is later than the one asked for where the node has dropped part of a long log."""

    data: bytes = b""
    offset: int = 0
    size: int = 0
    found: bool = True


class UploadChunk(Model):
    """Part of an agent's package."""

    sha256: SafeName
    offset: Annotated[int, Meta(ge=0)]
    data: bytes = b""


class UploadProgress(Model):
    size: int = 0


class Terminal(Model):
    rows: Annotated[int, Meta(ge=1, le=65535)] = 24
    columns: Annotated[int, Meta(ge=1, le=65535)] = 80
    type: Annotated[str, Meta(pattern=r"\A[-+.\w]{1,64}\Z")] = "xterm"


class ShellRequest(Model):
    """A node can only reply, so output is fetched with reads that wait for it."""

    session: SafeName
    action: Literal["open", "read", "write", "close"]
    offset: int = 0  # How much output has been read, or how much input written, before this request.
    data: bytes = b""
    terminal: Terminal | None = None  # For "open", and for a "write" that resizes.
    user: str = ""


class ShellOutput(Model):
    data: bytes = b""
    status: int | None = None  # Set once the shell has ended and all its output is read.
