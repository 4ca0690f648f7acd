"""Node tokens: where NATS is, its CA, and a credential that can ask to enrol and nothing else, in one word."""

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
# Each token has a Secret with this label, which holds its terms. Without it, the token is void.
TOKEN_LABEL = f"{GROUP}/node-token"
_MAX_BYTES = 1 << 20


class Token(Model):
    servers: list[str]
    ca: str
    seed: str
    jwt: str

    def pack(self) -> str:
        packed = base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(self), 9))
        return PREFIX + packed.decode().rstrip("=")


class Terms(Model, omit_defaults=False):
    key: str
    expires: int
    node: str = ""  # The only name that it can enrol, if any.
    format: int = 1


def terms_in(secret: Secret) -> Terms | None:
    """None if they are damaged, or of a newer format, which may have limits that this Muster would miss."""
    with suppress(KeyError, ValueError, msgspec.DecodeError):
        if (terms := msgspec.json.decode(secret.data["terms.json"], type=Terms)).format == 1:
            return terms
    return None


def token_id(key: str) -> str:
    return key[2:14].lower()


def secret_name(id: str) -> str:
    return f"token-{id}"


def unpack(text: str) -> Token:
    """Line breaks and spaces from copying are ignored. The compression's checksum catches other damage."""
    text = "".join(text.split()).lstrip("\ufeff")
    if not text.startswith(PREFIX):
        raise UsageError(f"a node token starts with {PREFIX!r}; get one from `muster node token`")
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "=="), _MAX_BYTES)
        token = msgspec.json.decode(data, type=Token)
        if inflater.eof and token.servers and Key(token.seed):
            return token
    except (ValueError, zlib.error, msgspec.DecodeError):
        pass
    raise UsageError("the node token is damaged or cut short; copy all of it")
