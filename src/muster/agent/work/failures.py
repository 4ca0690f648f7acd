"""Pure: maps the error from an apply to a reason of the ApplyFailed condition.

The error's class, code, details and causes decide wherever they can. For the rest the API server gives only text,
which goes on to quote the user's fields and values. So every pattern here is anchored to the start of the message.
"""

import re

from muster.api.reasons import work as reasons
from muster.errors import MusterError
from muster.kube.absence import NotServed
from muster.kube.discovery import UnknownKind
from muster.kube.errors import ApiError, Conflict, NotFound, Unauthorized, Unreachable

# The server answers these with HTTP 500, like an outage, although the object is at fault.
_BAD_OBJECT = re.compile(
    r"failed to create typed (patch|live) object"
    r"|failed to convert new object (\(.*?\) )?to proper version: unable to convert unstructured object"
    r"|etcdserver: request is too large"
    r"|rpc error: code = ResourceExhausted desc = [\w: ]*message larger than max"
)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_FORBIDDEN = rf"\S+( {_QUOTED})? is forbidden: "
_REFUSALS = {
    reasons.ACCESS_DENIED: re.compile(
        rf"{_FORBIDDEN}(User {_QUOTED} cannot |user {_QUOTED} \(groups=|cannot set an ownerRef )"
    ),
    reasons.SERVICE_ACCOUNT_MISSING: re.compile(
        rf"{_FORBIDDEN}error looking up service account \S+ serviceaccount {_QUOTED} not found"
    ),
    # Older servers answer 405, without the prefix.
    reasons.TERMINATING: re.compile(
        rf"({_FORBIDDEN})?create not allowed while custom resource definition is terminating"
    ),
    reasons.SERVER_UNAVAILABLE: re.compile(rf"{_FORBIDDEN}not yet ready to handle request"),
}
_NO_SUCH_RESOURCE = re.compile("the server could not find the requested resource")


def failure_reason(error: Exception) -> str:
    if isinstance(error, ApiError):
        return _api_failure_reason(error)
    if isinstance(error, UnknownKind | NotServed):
        return reasons.KIND_NOT_SERVED
    if isinstance(error, Unreachable):
        return reasons.SERVER_UNAVAILABLE
    return error.reason if isinstance(error, MusterError) and error.reason else reasons.REJECTED


def failure_message(error: Exception) -> str:
    """Anything but a MusterError is a bug in the agent, most likely triggered by an oddly shaped manifest."""
    return str(error) if isinstance(error, MusterError) else f"internal error in the agent: {error!r}"


def _api_failure_reason(error: ApiError) -> str:
    text = str(error)
    if error.is_outage or error.code == 429:
        return reasons.REJECTED if _BAD_OBJECT.match(text) else reasons.SERVER_UNAVAILABLE
    if isinstance(error, Unauthorized):
        return reasons.ACCESS_DENIED
    if isinstance(error, Conflict):
        return reasons.REJECTED if error.caused_by("FieldManagerConflict") else reasons.WRITE_CONFLICT
    if isinstance(error, NotFound):
        if not error.details.get("name") or _NO_SUCH_RESOURCE.match(text):
            return reasons.KIND_NOT_SERVED
        # Otherwise the manifest refers to something that does not exist, such as a binding's role.
        is_namespace = (error.details.get("group", ""), error.details.get("kind")) == ("", "namespaces")
        return reasons.NAMESPACE_MISSING if is_namespace else reasons.REJECTED
    if error.caused_by("NamespaceTerminating"):
        return reasons.TERMINATING
    return next((reason for reason, pattern in _REFUSALS.items() if pattern.match(text)), reasons.REJECTED)
