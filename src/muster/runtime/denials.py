"""Tells a real RBAC denial from that of an API server that has just started and has not loaded its roles yet."""

from muster.kube.errors import Forbidden, Unauthorized

DENIAL_SECONDS = 10


class DenialTimer:
    """Times consecutive denied requests. It sees only failures, so discard it when a request succeeds."""

    def __init__(self) -> None:
        self._since: float | None = None

    def may_be_startup(self, error: Exception, now: float) -> bool:
        """Records a failed request. True if it was denied, and the denials began only recently."""
        if not isinstance(error, Unauthorized | Forbidden):
            self._since = None
            return False
        if self._since is None:
            self._since = now
        return now - self._since < DENIAL_SECONDS
