"""Pure: what a stream carries. Its opener sends a Request and the body, and gets a Response and that body.

After the status 101, both directions carry the connection's raw bytes.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import msgspec

from muster.api.gateway import USER_PREFIX
from muster.api.meta import DNS_LABEL
from muster.api.team import TEAMS_NAMESPACE
from muster.errors import MusterError

MAX_STREAMS = 512  # For one cluster.
Headers = list[tuple[str, str]]

_SHARED = {
    "content-type",
    "content-encoding",
    "content-length",
    "x-stream-protocol-version",
    "sec-websocket-protocol",
}
_REQUEST_HEADERS = _SHARED | {
    "accept",
    "accept-encoding",
    "user-agent",
    "if-none-match",
    "kubectl-command",
    "kubectl-session",
    "sec-websocket-key",
    "sec-websocket-version",
}
# Not Location: kubectl would follow it with the user's credential for the hub.
_RESPONSE_HEADERS = _SHARED | {
    "audit-id",
    "cache-control",
    "etag",
    "retry-after",
    "warning",
    "upgrade",
    "sec-websocket-accept",
    "x-accepted-stream-protocol-versions",
}
_ONE_LINE = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]*")
_TARGET = re.compile(r"/[!-\"$-~]*")
_METHODS = "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"


class BadRequest(MusterError):
    pass


class Request(msgspec.Struct, omit_defaults=True):
    """The identity is here, and never in a header, so that no header can remove or replace it."""

    cluster: str
    user: str
    groups: list[str]
    team: str
    method: str
    target: str  # The path and the query.
    headers: Headers
    upgrade: str = ""
    has_body: bool = False

    def check(self) -> None:
        segments = unquote(self.target.partition("?")[0]).split("/")
        if self.method not in _METHODS or not _TARGET.fullmatch(self.target) or ".." in segments:
            raise BadRequest("the method or the path is not valid")
        if self.upgrade.lower() not in ("", "websocket", "spdy/3.1") or (self.upgrade and self.has_body):
            raise BadRequest("only WebSocket and SPDY/3.1 can be upgraded to, and without a body")
        # HTTP drops the spaces around a value, which would make it another's name.
        if not all(
            name and name == name.strip() and _ONE_LINE.fullmatch(name) for name in (self.user, *self.groups)
        ):
            raise BadRequest("a name of the user or of a group cannot be passed on")
        if self.team and not re.fullmatch(DNS_LABEL, self.team):
            raise BadRequest("the team's name is not valid")

    def identity(self) -> tuple[str, list[str]]:
        """The user and the groups on the cluster."""
        if self.team:
            return f"system:serviceaccount:{TEAMS_NAMESPACE}:{self.team}", []
        return USER_PREFIX + self.user, [USER_PREFIX + group for group in self.groups]


class Response(msgspec.Struct):
    status: int
    headers: Headers

    def with_body(self, start: bytes) -> bytes:
        return msgspec.json.encode(self) + b"\n" + start


def read_response(data: bytes) -> tuple[Response, bytes]:
    """The response, and the start of its body. The agent is not trusted to have filtered it."""
    head, _, start = data.partition(b"\n")
    try:
        response = msgspec.json.decode(head, type=Response)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise MusterError("its agent's answer is unreadable") from None
    if not (response.status == 101 or 200 <= response.status < 600):
        raise MusterError(f"its agent answers with the status {response.status}")
    return Response(response.status, _allowed(response.headers, _RESPONSE_HEADERS)), start


def request_headers(headers: Iterable[tuple[str, str]]) -> Headers:
    """Those that may reach a cluster. A WebSocket client can offer its token as a subprotocol."""
    kept = []
    for name, value in _allowed(headers, _REQUEST_HEADERS):
        if name.lower() == "sec-websocket-protocol":
            value = ",".join(offer for offer in value.split(",") if "authorization" not in offer.lower())
        kept += [(name, value)] if value else []
    return kept


def _allowed(headers: Iterable[tuple[str, str]], names: set[str]) -> Headers:
    return [
        (str(name), value) for name, value in headers if name.lower() in names and _ONE_LINE.fullmatch(value)
    ]
