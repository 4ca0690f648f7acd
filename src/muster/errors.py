"""The root of Muster's exceptions. Their text is written for users and printed as it is."""


class MusterError(Exception):
    """A failure with a known cause. The command line exits with 1.

    `reason` is a constant from `api.reasons`, for the code that has to tell failures apart.
    """

    reason = ""

    def __init__(self, message: str = "", *, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.reason


class UsageError(MusterError):
    """A request that could never work as given. The command line exits with 2."""


class TerminalError(MusterError):
    """A failure that retrying cannot fix. A controller tries again only when something that it watches changes."""
