"""The subjects. Each holds a public key, and NATS lets a node or a token use only those that hold its own.

So the subject that a message arrives on proves who sent it. A key is never used twice, whereas a name may be.
"""

_ROOT = "muster.v1"  # The digit is the version of the subjects and of their messages.

# What a node asks of the hub.
STATUS, LEASE, POLL, RESULT, LEAVE = "status", "lease", "poll", "result", "leave"
# What the hub sends a node.
WAKE, LOG = "wake", "log"

ACCOUNT_UPDATE = "$SYS.REQ.CLAIMS.UPDATE"


def enrol(token_key: str) -> str:
    return f"{_ROOT}.enrol.{token_key}"


def to_hub(node_key: str, verb: str) -> str:
    return f"{_ROOT}.hub.{node_key}.{verb}"


def to_node(node_key: str, verb: str) -> str:
    return f"{_ROOT}.node.{node_key}.{verb}"


def inbox(key: str) -> str:
    """The prefix of the subjects on which the key's holder gets answers."""
    return f"{_ROOT}.inbox.{key}"


def key_in(subject: str) -> str:
    return subject.split(".")[3]
