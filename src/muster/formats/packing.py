"""zlib-compressed JSON, for data that has to fit into one API object."""

import zlib
from typing import Any, TypeVar

import msgspec

from muster.errors import MusterError

MAX_PACKED_BYTES = 1000 * 1000  # A Secret holds 1 MiB, and etcd takes 1.5 MiB, which must fit this in base64.
MAX_UNPACKED_BYTES = 64 * 1024 * 1024

Unpacked = TypeVar("Unpacked")


def pack(value: Any, what: str) -> bytes:
    """`what` is a plural, for the error."""
    packed = zlib.compress(msgspec.json.encode(value))
    if len(packed) > MAX_PACKED_BYTES:
        raise MusterError(f"{what} are {len(packed):,} bytes compressed, and the limit is 1 MB")
    return packed


def unpack(packed: bytes, model: type[Unpacked], what: str) -> Unpacked:
    try:
        return msgspec.json.decode(inflate(packed, what), type=model)
    except (msgspec.DecodeError, RecursionError) as error:
        raise MusterError(f"{what} cannot be read: {error}") from None


def inflate(packed: bytes, what: str, limit: int = MAX_UNPACKED_BYTES) -> bytes:
    """The first `limit` bytes. It also reads gzip."""
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(packed, limit)
    except zlib.error as error:
        raise MusterError(f"{what} cannot be read: {error}") from None
