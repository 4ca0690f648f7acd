"""What `muster apply` was given besides manifests and patches, stored for the next apply.

A revision's inputs are in a Secret, since chart values may be secret. It is named like the revision's content, so
the two are collected together and a rollback brings back both. They are no part of the content's digest.
"""

import zlib
from typing import Literal

import msgspec

from muster.api.builtin import SECRETS
from muster.api.meta import Model, Object
from muster.api.release import GROUP, RELEASE_LABEL
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.releases import store
from muster.releases.content import MAX_CONTENT_BYTES

DIRECT_INPUTS = f"{GROUP}/inputs"
_MAX_PACKED_BYTES = 1000 * 1000  # A Secret holds 1 MiB.


class ValuesFile(Model):
    name: str
    data: bytes | None = None  # None if the name is a URL, which helm fetches.


class ChartValues(Model):
    files: list[ValuesFile] = []
    settings: list[str] = []

    def __bool__(self) -> bool:
        return bool(self.files or self.settings)


class RevisionInputs(Model):
    format: Literal[1]
    namespace: str = ""  # Empty if it is not known.
    create_namespace: bool = False
    values: ChartValues | None = None  # None if they are not known.


class DirectInputs(Model):
    """The annotation on the works of `apply --direct`. Values have no safe place there, and are left out."""

    inputs: RevisionInputs
    serial: int  # It rises when the clusters change, so the works with the highest are the last apply's.


def pack_inputs(inputs: RevisionInputs) -> bytes:
    packed = zlib.compress(msgspec.json.encode(inputs))
    if len(packed) > _MAX_PACKED_BYTES:
        raise MusterError(f"the chart's values are {len(packed):,} bytes compressed, and the limit is 1 MB")
    return packed


async def save_inputs(hub: Client, release: str, namespace: str, digest: str, packed: bytes) -> None:
    name, heads = _secret_name(release, digest), SECRETS.seen_as(Object)
    metadata = {"labels": {RELEASE_LABEL: release}, "annotations": {store.STORED_AT: timestamp(micro=True)}}
    body = SECRETS.body(name, namespace, metadata, type=store.TYPE, data={"inputs": packed})
    try:
        await hub.create(heads, body)
    except Conflict:
        await hub.patch(heads, name, namespace, body)


async def load_inputs(hub: Client, release: str, namespace: str, digest: str) -> RevisionInputs | None:
    """None if they were never stored, or cannot be read."""
    if (secret := await find_strictly(hub, SECRETS, _secret_name(release, digest), namespace)) is None:
        return None
    try:
        text = zlib.decompressobj().decompress(secret.data.get("inputs", b""), MAX_CONTENT_BYTES)
        return msgspec.json.decode(text, type=RevisionInputs)
    except (zlib.error, msgspec.DecodeError):
        return None


def direct_annotation(inputs: RevisionInputs, serial: int) -> dict[str, str]:
    public = msgspec.structs.replace(inputs, values=None) if inputs.values else inputs
    return {DIRECT_INPUTS: msgspec.json.encode(DirectInputs(public, serial)).decode()}


def direct_inputs_of(work: Object) -> DirectInputs | None:
    if RELEASE_LABEL in work.metadata.labels:  # A release has adopted it since.
        return None
    try:
        return msgspec.json.decode(work.metadata.annotations.get(DIRECT_INPUTS, ""), type=DirectInputs)
    except msgspec.DecodeError:
        return None


def _secret_name(release: str, digest: str) -> str:
    return f"release.{release}.{digest}.inputs"
