"""Pure: the format of a piece of stored content, and where a work's manifests are cut into pieces.

A piece's digest is also its key, and its name is a hash of that. So only those who can read a work can find and open
its pieces. The digest is salted with the hub's secret, so nobody can test a guess at what another cluster has.
"""

import base64
import hashlib
import hmac
import secrets
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from muster.api.meta import Json, Model
from muster.api.reasons import work as reasons
from muster.api.work import MAX_WORK_BYTES
from muster.errors import MusterError
from muster.formats.packing import inflate
from muster.manifests.identity import identity
from muster.works.layout import as_stored
from muster.works.sealing import envelope_of
from muster.works.writer import Refused

MIN_PIECE_BYTES = 16 << 10  # On average. It grows with a work, so that each has about PIECES_EACH.
PIECES_EACH = 32
_SALT_BYTES, _NONCE_BYTES = 16, 12
_encode = msgspec.json.Encoder(order="sorted").encode


class ContentMissing(Refused):
    reason = reasons.CONTENT_MISSING


class Piece(Model):
    manifests: list[msgspec.Raw] = []
    manifest_configs: list[Json] = []


class NewPiece(NamedTuple):
    digest: str
    salt: bytes
    text: bytes

    def compressed(self) -> bytes:
        return self.salt + zlib.compress(self.text)


def cut(
    manifests: Sequence[Json], configs: Sequence[Json], secret: bytes, cluster: str = ""
) -> list[NewPiece]:
    """A cut depends only on the manifests beside it, so a change to one object leaves the other pieces as they are."""
    texts = [_encode(as_stored(manifest)) for manifest in manifests]
    usual = max(
        MIN_PIECE_BYTES,
        1 << (sum(min(len(text), MIN_PIECE_BYTES) for text in texts) // PIECES_EACH).bit_length(),
    )
    runs: list[list[bytes]] = []
    room, was_own = 0, False
    for manifest, text in zip(manifests, texts, strict=True):
        # These probably differ on every cluster, and must not take shared ones along.
        is_own = envelope_of(manifest) is not None or (bool(cluster) and cluster.encode() in text)
        if len(text) > room or len(text) >= usual or is_own != was_own:
            runs.append([])
            room = min(4 * usual, MAX_WORK_BYTES)
        runs[-1].append(text)
        ends_run = zlib.crc32("/".join(identity(manifest)).encode()) % usual < len(text)
        room, was_own = 0 if ends_run else room - len(text), is_own
    bodies = [b'{"manifests":[%s]}' % b",".join(run) for run in runs]
    bodies += [_encode({"manifestConfigs": configs})] if configs else []
    return [_salted(body, secret) for body in bodies]


def name_of(digest: str) -> str:
    return hashlib.sha256(digest.encode()).hexdigest()[:40]


def encrypted(piece: NewPiece) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + _cipher(piece.digest).encrypt(nonce, piece.compressed(), None)


def decrypted(data: bytes, digest: str) -> bytes:
    """The compressed piece."""
    try:
        return _cipher(digest).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        raise _damaged(digest) from None


def verified(compressed: bytes, digest: str) -> Piece:
    try:
        text = inflate(compressed[_SALT_BYTES:], "it", 4 * MAX_WORK_BYTES)
        if _digest(compressed[:_SALT_BYTES], hashlib.sha256(text).digest()) == digest:
            piece = msgspec.json.decode(text, type=Piece)
            return Piece([manifest.copy() for manifest in piece.manifests], piece.manifest_configs)
    except (MusterError, msgspec.DecodeError):
        pass
    raise _damaged(digest)


def _salted(text: bytes, secret: bytes) -> NewPiece:
    plain = hashlib.sha256(text).digest()
    salt = hmac.digest(secret, b"piece " + plain, "sha256")[:_SALT_BYTES]
    return NewPiece(_digest(salt, plain), salt, text)


def _digest(salt: bytes, plain: bytes) -> str:
    return base64.b64encode(hashlib.sha256(salt + plain).digest()[:24]).decode()


def _cipher(digest: str) -> AESGCM:
    return AESGCM(base64.b64decode(digest))


def _damaged(digest: str) -> ContentMissing:
    return ContentMissing(
        f"the ContentPiece {name_of(digest)} is damaged; delete it, and the hub stores it again"
    )
