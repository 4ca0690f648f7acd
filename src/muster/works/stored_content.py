"""Pure: the spec of a work whose manifests are stored as pieces, and the whole work that it stands for.

One manifest, the reference, takes the place of the stored ones. Stored manifestConfigs come after the spec's own.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.content import API_VERSION, REFERENCE_KIND, ManifestHead, named_pieces
from muster.api.meta import Document, Json
from muster.api.work import WORKS, ManifestConfig, ManifestWork, ResourceStatus, Workload, WorkSpec
from muster.works.compact_status import all_entries
from muster.works.pieces import ContentMissing, Piece
from muster.works.sealing import public_key_of
from muster.works.split import encoded_size

INLINE_BYTES = 16 << 10
STORED_PART_BYTES = 8 << 20
_MARK = REFERENCE_KIND.encode()


class _Reference(ManifestHead):
    format: object = None


def fetches_content(cluster: ManagedCluster) -> bool:
    """An agent that has a sealing key also reads pieces."""
    return bool(public_key_of(cluster))


def part_bytes_for(cluster: ManagedCluster | None) -> int | None:
    """None for the size of a plain work."""
    return STORED_PART_BYTES if cluster and fetches_content(cluster) else None


def is_large(manifests: Sequence[Json]) -> bool:
    size = 0
    return any((size := size + encoded_size(manifest)) > INLINE_BYTES for manifest in manifests)


def reference_to(digests: Sequence[str]) -> Json:
    head = {"apiVersion": API_VERSION, "kind": REFERENCE_KIND, "metadata": {"name": "manifests"}}
    return head | {"format": 1, "pieces": " ".join(digests)}


def is_reference(manifest: Json) -> bool:
    return (manifest.get("apiVersion"), manifest.get("kind")) == (API_VERSION, REFERENCE_KIND)


def digests_in(spec: WorkSpec) -> list[str]:
    """Empty unless it refers to stored content."""
    return named_pieces(filter(None, map(_reference_in, spec.workload.manifests))).split()


def check_format(spec: WorkSpec) -> None:
    if any(found.format != 1 for found in filter(None, map(_reference_in, spec.workload.manifests))):
        raise ContentMissing("its content is stored in the format of a newer Muster; upgrade this one")


def whole_spec(spec: WorkSpec, pieces: Mapping[str, Piece]) -> WorkSpec:
    check_format(spec)
    manifests = []
    for manifest in spec.workload.manifests:
        found = _reference_in(manifest)
        manifests += (
            [x for key in str(found.pieces).split() for x in pieces[key].manifests] if found else [manifest]
        )
    configs = msgspec.convert(_stored_configs(spec, pieces), list[ManifestConfig])
    return replace(spec, workload=Workload(manifests), manifest_configs=[*spec.manifest_configs, *configs])


def whole_document(document: Document, pieces: Mapping[str, Piece]) -> Document:
    """As the work would be without stored content and with a full status."""
    body, work = document.json(), WORKS.decode(document.text)
    whole = ManifestWork(work.metadata, whole_spec(work.spec, pieces), work.status)
    configs = [*body["spec"].get("manifestConfigs", ()), *_stored_configs(work.spec, pieces)]
    body["spec"] |= {"workload": whole.spec.workload} | ({"manifestConfigs": configs} if configs else {})
    if "status" in body:
        body["status"]["resourceStatus"] = ResourceStatus(all_entries(whole))
    return Document(document.metadata, msgspec.json.encode(body))


def _stored_configs(spec: WorkSpec, pieces: Mapping[str, Piece]) -> list[Json]:
    return [config for digest in digests_in(spec) for config in pieces[digest].manifest_configs]


def _reference_in(manifest: msgspec.Raw) -> _Reference | None:
    found = msgspec.json.decode(manifest, type=_Reference) if _MARK in bytes(manifest) else None
    return found if found and found.is_reference else None
