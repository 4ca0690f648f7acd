"""What can go wrong between Muster and an API server.

KubeError
├── ConfigError      the kubeconfig, or a credential that it names
├── Unreachable      no response: a write may or may not have happened
├── Unreadable       an object does not fit its model
└── ApiError         the server rejected the request, or failed
    └── Unauthorized, Forbidden, NotFound, Conflict, Expired, Invalid, StorageFull
"""

import msgspec

from muster.api.meta import Json
from muster.errors import MusterError


class KubeError(MusterError):
    pass


class ConfigError(KubeError):
    pass


class Unreachable(KubeError):
    pass


class Unreadable(KubeError, msgspec.DecodeError):
    pass


class ApiError(KubeError):
    """An error response. `reason` is the one in the server's Status, such as AlreadyExists, and not one of Muster's."""

    def __init__(self, code: int, status: Json) -> None:
        message = status.get("message") or f"the API server answered {code}"
        reason, details = status.get("reason"), status.get("details")  # A gateway's JSON can have any shape.
        super().__init__(message, reason=reason if isinstance(reason, str) else "")
        self.code = code
        self.details: Json = details if isinstance(details, dict) else {}
        self.retry_after = 0.0  # The seconds that the server asks to be left alone for.

    @property
    def is_outage(self) -> bool:
        """The server, its etcd or a webhook has failed, which says nothing about the request."""
        return self.code >= 500 or self.code == 408

    def caused_by(self, reason: str) -> bool:
        return any(cause.get("reason") == reason for cause in self.details.get("causes") or [])


class Unauthorized(ApiError):
    pass


class Forbidden(ApiError):
    pass


class NotFound(ApiError):
    """The object is absent, or its whole resource is not served."""


class Conflict(ApiError):
    """The object already exists, has changed since it was read, or has another field manager."""


class Expired(ApiError):
    """The server no longer has the history that a watch or a list's next page asks for."""


class Invalid(ApiError):
    pass


class StorageFull(ApiError):
    """etcd has reached its quota. It serves reads, and refuses writes until its alarm is cleared."""


# The API server passes this error of etcd's on with no reason, so its text is the only sign.
_ETCD_NO_SPACE = "etcdserver: mvcc: database space exceeded"
_BY_CODE = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired, 422: Invalid}


def is_for_retry(error: BaseException) -> bool:
    """Whether a controller should try again, and not report it. A missing permission is for the user to fix."""
    return isinstance(error, KubeError) and not isinstance(error, Forbidden)


def retry_after(error: BaseException) -> float:
    """The least time to wait before whatever failed with this error is tried again."""
    return error.retry_after if isinstance(error, ApiError) else 0


def api_error(code: int, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=Json)
    except msgspec.DecodeError:  # A proxy's page, or the server's plain-text 404.
        status = {"message": f"HTTP {code}: {' '.join(body[:200].decode(errors='replace').split())}"}
    if code == 200:  # A watch reports its failure inside a response that has already begun.
        code = status.get("code", 500)
    if code == 401:
        status["message"] = "the API server does not accept these credentials; they may have expired"
    if code == 500 and str(status.get("message")).endswith(_ETCD_NO_SPACE):
        status["message"] = (
            "etcd has reached its storage quota (--quota-backend-bytes) and refuses every write;"
            " compact and defragment it or raise the quota, then run `etcdctl alarm disarm`"
        )
        return StorageFull(code, status)
    return _BY_CODE.get(code, ApiError)(code, status)
