"""The labels and the annotation that say which release a work belongs to and what it holds."""

import base64
import zlib
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from muster.api.meta import Model, Object, object_key
from muster.api.release import GROUP, RELEASE_LABEL, RELEASE_NAMESPACE, RELEASE_NAMESPACE_LABEL
from muster.manifests.identity import Identity
from muster.works.layout import APP_LABEL, part_number

STAMP = f"{GROUP}/revision"
FORMAT = 2
LEAVING = "leaving"  # In place of a digest, once the release's removal from the cluster has begun.


class Stamp(Model):
    """What the hub last wrote to a work. It is also where each cluster's last good revisions are stored."""

    format: int
    revision: int
    digest: str  # Of the cluster's manifests in all its works, and of the settings.
    generation: int  # Any other edit of the work moves its generation, which voids the stamp.
    written: float  # By the hub's clock.
    parts: tuple[int, ...] = ()  # The works that the cluster has once it has all of the revision.
    wave: int = 0
    deletion: str = "Own"
    objects: str = ""  # The checksums of the work's objects' identities.
    good: tuple[int, ...] = ()  # The last few revisions that were healthy on the cluster, newest first.
    verified: bool = False  # The cluster has been healthy with this digest, so pruning may begin.
    retained: int = 0  # How many of the work's objects the revision has dropped.
    failed: int = 0  # A newer revision that failed on this cluster, and is not sent to it again.
    failure: str = ""
    resumed: float = 0  # When a pause last ended. The deadline starts again then, as the agent had stopped.

    def annotation_at(self, generation: int) -> dict[str, str]:
        return {STAMP: msgspec.json.encode(msgspec.structs.replace(self, generation=generation)).decode()}

    def checksums(self) -> list[bytes]:
        """In the order of the manifests."""
        held = base64.b64decode(self.objects)
        return [held[at : at + 4] for at in range(0, len(held), 4)]

    def may_hold(self, checksums: set[bytes]) -> bool:
        return not checksums.isdisjoint(self.checksums())


class _Format(Model):
    format: int


_decode = msgspec.json.Decoder(Stamp).decode


def last_stamp(work: Object) -> Stamp | None:
    text = work.metadata.annotations.get(STAMP)
    return _parse(text) if text else None


@lru_cache(maxsize=1024)  # A reconcile reads each work's stamp several times in a row.
def _parse(text: str) -> Stamp | None:
    try:
        stamp = _decode(text)
    except msgspec.DecodeError:
        return None
    return stamp if stamp.format <= FORMAT else None


def stamps_of(works: Iterable[Object]) -> list[Stamp]:
    """Those of one cluster's works, the last written first."""
    return sorted(filter(None, map(last_stamp, works)), key=lambda stamp: -stamp.written)


def valid_stamp(work: Object) -> Stamp | None:
    stamp = last_stamp(work)
    return stamp if stamp and stamp.generation == work.metadata.generation else None


def is_from_newer(work: Object) -> bool:
    try:
        return msgspec.json.decode(work.metadata.annotations.get(STAMP, ""), type=_Format).format > FORMAT
    except msgspec.DecodeError:
        return False


def checksum(which: Identity) -> bytes:
    return zlib.crc32("/".join(which).encode()).to_bytes(4)


def inventory(identities: Iterable[Identity]) -> str:
    return base64.b64encode(b"".join(map(checksum, identities))).decode()


def base_name(name: str, namespace: str) -> str:
    """The name of a release's first work. In the usual namespace it is what `apply --direct` would make."""
    return name if namespace == RELEASE_NAMESPACE else f"{name}.in.{namespace}"


def labels_for(name: str, namespace: str) -> dict[str, str]:
    usual = namespace == RELEASE_NAMESPACE
    return {RELEASE_LABEL: name} | ({APP_LABEL: name} if usual else {RELEASE_NAMESPACE_LABEL: namespace})


def selector_for(name: str, namespace: str) -> str:
    """Also selects the works that a release would adopt."""
    if namespace == RELEASE_NAMESPACE:
        return f"{APP_LABEL}={name}"
    return f"{RELEASE_LABEL}={name},{RELEASE_NAMESPACE_LABEL}={namespace}"


def release_of(obj: Object) -> list[str]:
    """The key of the release that a work's labels name. KeptObjects have their work's labels."""
    labels = obj.metadata.labels
    namespace = labels.get(RELEASE_NAMESPACE_LABEL, RELEASE_NAMESPACE)
    name = labels.get(APP_LABEL if namespace == RELEASE_NAMESPACE else RELEASE_LABEL)
    return [object_key(name, namespace)] if name else []


def owner_of(work: Object) -> list[str]:
    """The key of the release that the work belongs to, or would be adopted by."""
    return [
        key
        for key in release_of(work)
        for namespace, _, name in [key.partition("/")]
        if part_number(base_name(name, namespace), work.name)
    ]
