"""The root of Muster's exceptions. Their text is written for users and printed as it is."""


class MusterError(Exception):
    """A failure with a known cause. The command line exits with 1.

    `reason` is for code that has to tell failures apart. It is empty or a constant from `api.reasons`, except in
    an ApiError, where it is the API server's. So do not copy it to a condition without checking the error's type.
    """

    reason = ""

    def __init__(self, message: str = "", *, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.reason


class UsageError(MusterError):
    """A request that could never work as given. The command line exits with 2."""


class TerminalError(MusterError):
    """A failure that retrying cannot fix. A controller reconciles the key again only on a watch event."""
