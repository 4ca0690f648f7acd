"""Node tokens: one string with NATS' addresses, its CA, and a credential that can only request enrolment."""

import base64
import zlib
from contextlib import suppress

import msgspec

from muster.api.builtin import Secret
from muster.api.meta import Model
from muster.api.node import GROUP
from muster.bus.keys import Key
from muster.errors import UsageError

PREFIX = "musternode1."  # The digit is the format's version.
# Each token has a Secret with this label, which holds its record. Without one, the token is invalid.
TOKEN_LABEL = f"{GROUP}/node-token"
_MAX_BYTES = 1 << 20


class NodeToken(Model):
    servers: list[str]
    ca: str
    seed: str
    jwt: str

    def pack(self) -> str:
        packed = base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(self), 9))
        return PREFIX + packed.decode().rstrip("=")


class TokenRecord(Model, omit_defaults=False):
    key: str
    expires: int
    node: str = ""  # The only name that it can enrol, if any.
    format: int = 1


def read_token_record(secret: Secret) -> TokenRecord | None:
    """None if the record is damaged, or of a newer format, whose restrictions this version could miss."""
    with suppress(KeyError, ValueError, msgspec.DecodeError):
        if (record := msgspec.json.decode(secret.data["terms.json"], type=TokenRecord)).format == 1:
            return record
    return None


def token_id(key: str) -> str:
    return key[2:14].lower()


def secret_name(id: str) -> str:
    return f"token-{id}"


def unpack(text: str) -> NodeToken:
    """Parses a token, ignoring whitespace from copying. zlib's checksum catches other damage."""
    text = "".join(text.split()).lstrip("\ufeff")
    if not text.startswith(PREFIX):
        raise UsageError(f"a node token starts with {PREFIX!r}; get one from `muster node token`")
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "=="), _MAX_BYTES)
        token = msgspec.json.decode(data, type=NodeToken)
        if inflater.eof and token.servers and Key(token.seed):
            return token
    except (ValueError, zlib.error, msgspec.DecodeError):
        pass
    raise UsageError("the node token is damaged or truncated; copy all of it")
