"""The token driver's credential: what a token says of itself, and encrypting the first one to its agent's key."""

import base64

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec

from muster.pki import sealing

_PURPOSE = b"muster agent token, version 1"


class Claims(msgspec.Struct):
    user: str = msgspec.field(name="sub")
    issued: float = msgspec.field(name="iat")
    expires: float = msgspec.field(name="exp")


def claims_of(token: bytes) -> Claims:
    """Raises ValueError if it is not a service account token. Only the hub can check the signature."""
    _, payload, _ = token.split(b".")
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + b"=="), type=Claims)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def seal(token: str, key: ec.EllipticCurvePublicKey) -> str:
    return base64.b64encode(sealing.seal(token.encode(), key, _PURPOSE)).decode()


def unseal(sealed: str, key: bytes) -> bytes:
    """Raises ValueError if it was not sealed to this private key."""
    return sealing.unseal(base64.b64decode(sealed), key, _PURPOSE)
