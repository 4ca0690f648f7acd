"""The NATS subjects. Each contains a public key, and NATS lets a node or token use only those with its own.

So a message's subject proves who sent it. Keys are used rather than names, since a name can be reused.
"""

_ROOT = "muster.v1"  # The digit is the version of the subjects and of their messages.

# Requests from a node to the hub.
STATUS, LEASE, POLL, RESULT, LEAVE = "status", "lease", "poll", "result", "leave"
# Messages to a node.
WAKE, LOG, UPLOAD, SHELL = "wake", "log", "upload", "shell"

ACCOUNT_UPDATE = "$SYS.REQ.CLAIMS.UPDATE"


def enrol(token_key: str) -> str:
    return f"{_ROOT}.enrol.{token_key}"


def to_hub(node_key: str, verb: str) -> str:
    return f"{_ROOT}.hub.{node_key}.{verb}"


def to_node(node_key: str, verb: str) -> str:
    return f"{_ROOT}.node.{node_key}.{verb}"


def inbox(key: str) -> str:
    """The prefix of the subjects on which the key's holder gets replies."""
    return f"{_ROOT}.inbox.{key}"


def key_in(subject: str) -> str:
    return subject.split(".")[3]
