"""Encrypts to a P-256 key, with HPKE (RFC 9180). `purpose` ties a text to its use, and opening it needs the same."""

import base64
import hashlib
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from muster.pki import keys

if TYPE_CHECKING:
    from cryptography.hazmat.primitives import hpke


def seal(data: bytes, key: ec.EllipticCurvePublicKey, purpose: bytes) -> bytes:
    return _suite().encrypt(data, key, info=purpose)


def unseal(sealed: bytes, key: bytes, purpose: bytes) -> bytes:
    """Raises ValueError if it was not sealed to this private key, for this purpose."""
    try:
        return _suite().decrypt(sealed, keys.load_key(key), info=purpose)
    except InvalidTag:
        raise ValueError("it is not sealed to this key") from None


def public_text(key: bytes) -> str:
    """The public half of a private key, as a compressed point in base64."""
    form = serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    return base64.b64encode(keys.load_key(key).public_key().public_bytes(*form)).decode()


def read_public(text: str) -> ec.EllipticCurvePublicKey:
    """Raises ValueError if it is not from `public_text`."""
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), base64.b64decode(text))


def key_id(public: str) -> str:
    return hashlib.sha256(public.encode()).hexdigest()[:16]


def _suite() -> "hpke.Suite":
    from cryptography.hazmat.primitives import hpke  # An agent that opens nothing stays small.

    return hpke.Suite(hpke.KEM.P256, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
