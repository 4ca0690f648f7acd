"""Pure: turns the error text of OCM's agent into reasons. Nothing else reads a work's messages.

That agent gives every failure one reason, and passes on the API server's words. Those quote the user's fields and
values, which can contain anything. So a rejection is recognised first, and quoted text is never matched.
"""

import re

from muster.api.reasons import work as reasons
from muster.manifests import immutable

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_FIELD_ERROR = re.compile(r"(?:is invalid: \[?|, )([\w.\[\]]+): (?=(?:Invalid value|Forbidden): )")
_PATTERNS = [
    (
        reasons.REJECTED,
        r" is invalid: |denied (the )?request|failed to create typed patch object|strict decoding error"
        r"|cannot be handled as a |^Apply failed with \d+ conflict|request is too large|code = ResourceExhausted",
    ),
    (reasons.NAMESPACE_MISSING, r'namespaces "" not found'),
    (reasons.SERVICE_ACCOUNT_MISSING, r'serviceaccount "" not found'),
    (reasons.ACCESS_DENIED, r'is forbidden: User ""'),
    (reasons.TERMINATING, r"is being (deleted|terminated)|custom resource definition is terminating"),
    (reasons.WRITE_CONFLICT, r"the object has been modified"),
    (
        reasons.KIND_NOT_SERVED,
        r"no matches for kind|doesn't have a resource type|could not find the requested resource",
    ),
    (
        reasons.SERVER_UNAVAILABLE,
        r"failed calling webhook|conversion webhook|unable to handle the request|connection refused"
        r"|deadline exceeded|request timed out|(^|: )Timeout: |[Tt]oo many requests|etcdserver: |rpc error: code = "
        r"|context canceled|error on the server|storage is \(re\)initializing|known HTTP paths|is shutting down"
        r"|^HTTP 5\d\d",
    ),
]


def classify(message: str) -> tuple[str, str]:
    """The reason for a failed apply, and the message without the parts that help nobody."""
    message = message.removeprefix("Failed to apply manifest: ")
    if fields := immutable_fields(message):
        # Not IMMUTABLE_FIELD, whose fix is a replacement that this agent cannot make.
        return reasons.REJECTED, immutable.describe(fields)
    text = _QUOTED.sub('""', message)
    matching = (reason for reason, pattern in _PATTERNS if re.search(pattern, text))
    return next(matching, reasons.REJECTED), message


def immutable_fields(message: str) -> list[str]:
    """`immutable.rejected_fields`, for a rejection of which only the message is known."""
    _, *parts = _FIELD_ERROR.split(message)
    causes = zip(parts[::2], parts[1::2], strict=True)
    return list(dict.fromkeys(field for field, cause in causes if immutable.says_immutable(cause)))
