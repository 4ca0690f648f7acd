"""NATS' keys and JWTs. A key is Ed25519, encoded in base 32 with a role prefix and a checksum suffix."""

import base64
import binascii
import hashlib
import os
from enum import IntEnum
from typing import Self

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from muster.api.meta import Json

_SEED = 18 << 3
_HEADER = {"typ": "JWT", "alg": "ed25519-nkey"}


class Role(IntEnum):
    """The values make a public key begin with A, O or U."""

    ACCOUNT = 0
    OPERATOR = 14 << 3
    USER = 20 << 3


class _Claims(msgspec.Struct):
    exp: int = 0
    sub: str = ""


class Key:
    def __init__(self, seed: str) -> None:
        """Raises ValueError for a damaged seed."""
        raw = _decode(seed)
        if len(raw) != 34 or raw[0] & 0xF8 != _SEED:
            raise ValueError("not a seed")
        role = Role((raw[0] & 7) << 5 | raw[1] >> 3)
        self._private = Ed25519PrivateKey.from_private_bytes(raw[2:])
        self.seed = seed
        self.public = _encode(bytes([role]) + self._private.public_key().public_bytes_raw())

    @classmethod
    def new(cls, role: Role = Role.USER) -> Self:
        return cls(_encode(bytes([_SEED | role >> 5, (role & 31) << 3]) + os.urandom(32)))

    def sign(self, data: bytes) -> bytes:
        return self._private.sign(data)

    def issue(self, subject: str, name: str, nats: Json, issued: int, expires: int = 0) -> str:
        """Issues a JWT for another key. The same arguments give the same JWT."""
        claims = {
            "iat": issued,
            "iss": self.public,
            "sub": subject,
            "name": name,
            "nats": nats | {"version": 2},
        }
        claims |= {"exp": expires} if expires else {}
        claims["jti"] = hashlib.sha256(msgspec.json.encode(claims)).hexdigest()[:32]
        signed = b".".join(_base64(msgspec.json.encode(part)) for part in (_HEADER, claims))
        return (signed + b"." + _base64(self.sign(signed))).decode()


def is_valid_signature(public: str, data: bytes, signature: bytes) -> bool:
    try:
        raw = _decode(public)
        Ed25519PublicKey.from_public_bytes(raw[1:]).verify(signature, data)
    except (ValueError, InvalidSignature):
        return False
    return raw[0] == Role.USER


def expiry_of(jwt: str) -> int:
    """The expiry time that the JWT claims, unverified. Raises ValueError if it is not a JWT."""
    return _claims(jwt).exp


def subject_of(jwt: str) -> str:
    """Likewise, the public key that it is for."""
    return _claims(jwt).sub


def _claims(jwt: str) -> _Claims:
    _, claims, _ = jwt.split(".")
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims)
    except msgspec.DecodeError as error:
        raise ValueError(error) from None


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _checksum(raw: bytes) -> bytes:
    return binascii.crc_hqx(raw, 0).to_bytes(2, "little")


def _encode(raw: bytes) -> str:
    return base64.b32encode(raw + _checksum(raw)).decode().rstrip("=")


def _decode(text: str) -> bytes:
    data = base64.b32decode(text + "=" * (-len(text) % 8))
    if data[-2:] != _checksum(data[:-2]):
        raise ValueError("wrong checksum")
    return data[:-2]
