"""The root of Muster's exceptions. Their text is written for users and printed as it is."""


class MusterError(Exception):
    """A failure with a known cause. The command line exits with 1."""


class UsageError(MusterError):
    """A request that could never work as given. The command line exits with 2."""
