"""What the hub and the nodes say to each other, as JSON. Unknown fields are ignored, so either may be newer.

No message is a record of anything: each may be lost or repeated, and its sender asks again until answered.
"""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from muster.api.meta import Json, Model
from muster.api.node import Host
from muster.errors import MusterError

MAX_PAYLOAD = 4 << 20
MAX_OUTPUTS = 128 << 10
MAX_SECRET_OUTPUTS = 512 << 10
MAX_MESSAGE = 4000

# Safe as the name of a file.
Word = Annotated[str, Meta(pattern=r"\A[a-z0-9][-.a-z0-9]*\Z", max_length=253)]
LogStream = Literal["log", "stdout", "stderr"]


class Refusal(MusterError):
    """The other side has answered, and says no."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


REVOKED = "Revoked"
TRY_AGAIN = "TryAgain"


class Reply(Model):
    body: msgspec.Raw = msgspec.Raw(b"{}")
    refusal: str = ""
    code: str = ""


class Empty(Model):
    pass


class Enrolment(Model):
    name: str
    public_key: str
    proof: bytes  # The new key's signature of `enrolment_text`.
    register: bool = True


def enrolment_text(token_key: str, name: str) -> bytes:
    return f"muster enrolment {token_key} {name}".encode()


class Grant(Model):
    jwt: str = ""  # After a renewal, only if the one in use is getting old.
    lease_seconds: float = 0


class Renewal(Model):
    jwt_expires: int


class Report(Model):
    host: Host
    address_problem: str = ""


class Poll(Model):
    """With no task running, it asks for one, and so declares that this journal has no unreported task."""

    executor: Word
    running: str = ""  # A task's UID.


class LogName(Model):
    operation: Word
    operation_uid: Word
    step: Word
    attempt: Annotated[int, Meta(ge=1, le=1 << 31)]


class Assignment(Model):
    name: str
    uid: str
    log: LogName
    action: str
    parameters: Json
    timeout_seconds: float
    secret_parameters: list[str] = []


class Orders(Model):
    task: Assignment | None = None
    cancel: bool = False  # The running task, or the one given here.


class Result(Model):
    name: Word
    uid: str
    phase: Literal["Succeeded", "Failed", "Cancelled"]
    reason: str = ""
    message: str = ""
    outputs: dict[str, str] = {}
    secrets: dict[str, str] = {}

    def storable(self) -> "Result":
        """A result that the hub could not store would be sent for ever, so it becomes a failure."""
        problem = _unfit(self.outputs, MAX_OUTPUTS) or _unfit(self.secrets, MAX_SECRET_OUTPUTS)
        if problem:
            return Result(self.name, self.uid, "Failed", "Refused", problem)
        message = self.message.encode(errors="replace").decode()[:MAX_MESSAGE]
        return msgspec.structs.replace(self, reason=self.reason[:63], message=message)


def _unfit(outputs: dict[str, str], limit: int) -> str:
    if bad := [name for name in outputs if not re.fullmatch(r"\w[-.\w]{0,252}", name, re.ASCII)]:
        return f"{bad[0][:60]!r} cannot name an output; use letters, digits, '-', '_' and '.'"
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
