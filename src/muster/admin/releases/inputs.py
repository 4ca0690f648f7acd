"""What `muster apply` was given besides manifests and patches, stored for the next apply.

A revision's inputs are in a Secret, since chart values may be secret. It is named like the revision's content, so
the two are collected together and a rollback brings back both. They are no part of the content's digest.
"""

from typing import Literal

import msgspec

from muster.api.builtin import SECRETS
from muster.api.meta import Model, Object
from muster.api.release import GROUP, RELEASE_LABEL
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.formats.packing import pack, unpack
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.releases import store
from muster.releases.chart_inputs import ChartValues

DIRECT_INPUTS = f"{GROUP}/inputs"


class RevisionInputs(Model):
    format: Literal[1, 2]  # 2 has every kind of values, and 1 only files and `--set`.
    namespace: str = ""  # Empty if it is not known.
    create_namespace: bool = False
    values: ChartValues | None = None  # None if they are not known.


class DirectInputs(Model):
    """The annotation on the works of `apply --direct`. Values have no safe place there, and are left out."""

    inputs: RevisionInputs
    serial: int  # It rises when the clusters change, so the works with the highest are the last apply's.


def pack_inputs(inputs: RevisionInputs) -> bytes:
    return pack(inputs, "the chart's values")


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
        return unpack(secret.data.get("inputs", b""), RevisionInputs, "the inputs")
    except MusterError:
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
