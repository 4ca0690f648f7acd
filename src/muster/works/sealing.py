"""Pure: the sealed form of a Secret's manifest, which only its cluster's agent can open.

It is still a Secret of that name, so no agent prunes the object. Its values are not base64, so an agent that cannot
open it is refused by the API server, and leaves the live Secret as it is.
"""

import base64
import hmac
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from muster.api.cluster import JOINED, SEALING_KEY_CLAIM, ManagedCluster
from muster.api.conditions import find
from muster.api.meta import Json, Model, Object
from muster.api.reasons import work as reasons
from muster.api.release import GROUP
from muster.errors import MusterError
from muster.formats.packing import unpack
from muster.manifests.secrets import masked, names_secret
from muster.pki import sealing
from muster.works.layout import as_stored

# On a work that delivers Secrets: the id of the key that they are sealed to, or PLAIN.
SEALED_TO = f"{GROUP}/sealed-to"
PLAIN = "none"
NOT_JOINED = "its agent has not joined yet, so its Secrets cannot be sealed"
_FIELD, _VALUE = "sealed", "(sealed)"
_VISIBLE = "apiVersion", "kind", "metadata", "type", "immutable"

PrivateKeys = Mapping[str, bytes]  # By id.


class _Envelope(Model):
    format: Literal[1]
    key: str
    # Sealing is random, so this tells whether two manifests are equal. It is keyed, so it gives no password away.
    mac: str
    text: str


def public_key_of(cluster: ManagedCluster) -> str:
    return next((x.value for x in cluster.status.cluster_claims if x.name == SEALING_KEY_CLAIM), "")


def key_id_of(cluster: ManagedCluster) -> str | None:
    """PLAIN if its agent has no key. None until an agent has reported, since that may be one with a key."""
    if public := public_key_of(cluster):
        return sealing.key_id(public)
    return PLAIN if find(cluster.status.conditions, JOINED) else None


def needs_resealing(work: Object, cluster: ManagedCluster) -> bool:
    sealed_to = work.metadata.annotations.get(SEALED_TO)
    return sealed_to is not None and key_id_of(cluster) not in (None, sealed_to)


def key_ids_in(works: Iterable[Object]) -> set[str]:
    return {work.metadata.annotations.get(SEALED_TO, PLAIN) for work in works}


def has_values(manifest: Json) -> bool:
    """Whether it is a Secret with something to hide, sealed or not. A misspelt field counts too."""
    return names_secret(manifest) and any(value for key, value in manifest.items() if key not in _VISIBLE)


def has_secrets(manifests: Iterable[Json]) -> bool:
    return any(map(has_values, manifests))


def envelope_of(manifest: Json) -> _Envelope | None:
    if _FIELD in manifest and names_secret(manifest):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(manifest[_FIELD], _Envelope)
    return None


def mac_of(manifest: Json, mac_key: bytes) -> str:
    if envelope := envelope_of(manifest):
        return envelope.mac
    return hmac.digest(mac_key, msgspec.json.encode(as_stored(manifest), order="sorted"), "sha256")[:16].hex()


def outline(manifest: Json) -> Json:
    """What a sealed manifest shows of itself."""
    shown = masked({key: value for key, value in manifest.items() if key != _FIELD})
    names = [
        name for key in ("data", "stringData") if isinstance(shown.get(key), dict) for name in shown[key]
    ]
    visible = {key: shown[key] for key in _VISIBLE if key in shown}
    return visible | {"data": dict.fromkeys(sorted(names) or [_FIELD], _VALUE)}


def sealed(manifest: Json, public_key: str, mac_key: bytes) -> Json:
    text = seal_bytes(zlib.compress(msgspec.json.encode(manifest)), public_key, _purpose(manifest))
    envelope = _Envelope(
        1, sealing.key_id(public_key), mac_of(manifest, mac_key), base64.b64encode(text).decode()
    )
    return outline(manifest) | {_FIELD: msgspec.to_builtins(envelope)}


def opened(manifest: Json, keys: PrivateKeys) -> Json:
    """Any other manifest comes back as it is."""
    if (envelope := envelope_of(manifest)) is None:
        return manifest
    try:
        text = base64.b64decode(envelope.text)
    except ValueError:
        text = b""
    whole = unpack(open_bytes(text, envelope.key, keys, _purpose(manifest)), Json, "the sealed Secret")
    # Anyone can seal to the key, so the text must not name another object than the one that was checked.
    if not isinstance(whole.get("metadata"), dict) or _purpose(whole) != _purpose(manifest):
        raise MusterError("its sealed text is another object")
    return whole


def seal_bytes(data: bytes, public_key: str, purpose: bytes) -> bytes:
    try:
        return sealing.seal(data, sealing.read_public(public_key), purpose)
    except ValueError:
        raise MusterError(f"the cluster's claim {SEALING_KEY_CLAIM} is not a key") from None


def open_bytes(text: bytes, key_id: str, keys: PrivateKeys, purpose: bytes) -> bytes:
    if key_id not in keys:
        message = (
            "it is sealed to a key that this cluster lacks; the hub, or for --direct an apply, reseals it"
        )
        raise MusterError(message, reason=reasons.SEALING_KEY_MISSING)
    try:
        return sealing.unseal(text, keys[key_id], purpose)
    except ValueError:
        raise MusterError("its sealed text is damaged, or was made for another object") from None


def _purpose(manifest: Json) -> bytes:
    """A text that is copied to another name or namespace does not open."""
    metadata = manifest["metadata"]
    names = (
        manifest.get("apiVersion"),
        manifest.get("kind"),
        metadata.get("namespace") or "",
        metadata.get("name"),
    )
    return b"muster secret, version 1 " + msgspec.json.encode(names)
