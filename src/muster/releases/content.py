"""One revision of an application: its manifests, checked and completed, its chart and its patches."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from muster.api.builtin import NAMESPACES
from muster.api.cluster import check_label_name
from muster.api.meta import Json, Model
from muster.api.release import Patch, ReleaseSpec
from muster.api.work import CREATE_ONLY
from muster.errors import MusterError
from muster.kube.discovery import Discovery, UnknownKind
from muster.manifests.hooks import events_of, is_hook
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import guess_resource, resources_defined_by
from muster.manifests.manifest import Manifest, validated
from muster.releases.chart_inputs import ChartInputs
from muster.works import split

MAX_CONTENT_BYTES = 64 * 1024 * 1024


class Content(Model):
    """A revision, or what one gives on a cluster. Only format 2 has a chart, and runs manifests as hooks."""

    format: Literal[1, 2]
    manifests: list[Json]
    plurals: list[tuple[str, str, str]]  # Group, kind and plural.
    made_namespace: str = ""  # A namespace that is created if it is missing, and never deleted.
    patches: list[Patch] = []
    namespace: str = ""  # The release's, in format 2.
    chart: ChartInputs | None = None
    # Only in a render.
    notes: str = ""
    leftovers: list[Json] = []  # What helm had installed besides, to be pruned after a takeover.

    @property
    def objects(self) -> list[Json]:
        return self.manifests if self.format == 1 else [body for body in self.manifests if not is_hook(body)]

    @property
    def hooks(self) -> list[Json]:
        return [] if self.format == 1 else list(filter(events_of, self.manifests))

    @property
    def is_empty(self) -> bool:
        return not self.chart and len(self.manifests) == bool(self.made_namespace)

    @property
    def main_namespace(self) -> str:
        """The release's, or where that is not recorded, the one with the most objects."""
        used = Counter(filter(None, (body["metadata"].get("namespace") for body in self.manifests)))
        return self.namespace or self.made_namespace or max(used, key=used.__getitem__, default="default")

    def plural_by_kind(self) -> dict[tuple[str, str], str]:
        return {(group, kind): plural for group, kind, plural in self.plurals}


class PackedContent:
    """Compressed content: how it is stored, and how the hub caches it while no rollout needs it."""

    def __init__(self, data: bytes, digest: str) -> None:
        self.data, self.digest = data, digest

    @classmethod
    def of(cls, content: Content) -> "PackedContent":
        text = msgspec.json.encode(content, order="sorted")
        if len(text) > MAX_CONTENT_BYTES:
            raise MusterError(f"the release is {len(text):,} bytes, and the limit is 64 MiB; split it up")
        return cls(zlib.compress(text), _digest(text))

    def open(self) -> Content:
        try:
            text = zlib.decompressobj().decompress(self.data, MAX_CONTENT_BYTES)
        except zlib.error:
            text = b""
        if _digest(text) != self.digest:
            raise MusterError(f"the stored content {self.digest} is damaged; apply the release again")
        try:
            return msgspec.json.decode(text, type=Content)
        except msgspec.DecodeError as error:
            raise MusterError(f"the stored content {self.digest} is from a newer Muster: {error}") from None


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:32]


async def make_content(
    manifests: Sequence[Manifest],
    kinds: Discovery,
    namespace: str = "",
    *,
    create_namespace: bool = False,
    patches: Sequence[Patch] = (),
    chart: ChartInputs | None = None,
) -> Content:
    """Validates the manifests, drops duplicates and fills in namespaces.

    `kinds` is the hub's discovery, which knows the built-in kinds. Any other kind is assumed to be namespaced unless
    its CRD is among the manifests; an agent drops the namespace of a cluster-scoped object.
    """
    namespace = namespace or "default"
    check_label_name(namespace, "namespace")
    resources = resources_defined_by(manifest.body for manifest in manifests)
    used = {(manifest.body["apiVersion"], manifest.body["kind"]) for manifest in manifests}
    for kind in used - resources.keys():
        resources[kind] = guess_resource(*kind)
        with suppress(UnknownKind):
            resources[kind] = await kinds.resolve(*kind)
    unique: dict[tuple[Identity, frozenset[str] | None], Manifest] = {}
    for manifest in manifests:
        # An exported owner's UID means nothing on another cluster, whose garbage collector would delete the object.
        metadata = {
            key: value
            for key, value in manifest.body["metadata"].items()
            if key not in ("namespace", "ownerReferences")
        }
        if resources[manifest.body["apiVersion"], manifest.body["kind"]].namespaced:
            metadata["namespace"] = manifest.body["metadata"].get("namespace") or namespace
        body = manifest.body | {"metadata": metadata}
        split.check_fits(body, manifest.origin)
        # Hooks for different events may have the same name.
        key = identity(body), events_of(body) if is_hook(body) else None
        earlier = unique.setdefault(key, Manifest(body, manifest.origin))
        if earlier.body != body:
            raise MusterError(
                f"{manifest.origin}: {body['kind']} {metadata['name']} differs from the one at {earlier.origin}"
            )
    bodies = [manifest.body for manifest in unique.values()]
    made_namespace = (
        namespace if create_namespace and (("", "Namespace", "", namespace), None) not in unique else ""
    )
    if made_namespace:
        bodies.insert(0, NAMESPACES.body(made_namespace, metadata={"annotations": {CREATE_ONLY: "true"}}))
    plurals = {(resource.group, resource.kind): resource.plural for resource in resources.values()}
    plurals["", NAMESPACES.kind] = NAMESPACES.plural
    content = Content(
        1, bodies, sorted((*kind, plural) for kind, plural in plurals.items()), made_namespace, list(patches)
    )
    if chart or any(map(is_hook, bodies)):
        return msgspec.structs.replace(content, format=2, namespace=namespace, chart=chart)
    return content


async def inline_content(spec: ReleaseSpec, kinds: Discovery) -> Content:
    """That of the manifests which are written in a Release."""
    manifests = [validated(msgspec.json.decode(x), f"manifests[{i}]") for i, x in enumerate(spec.manifests)]
    return await make_content(
        manifests, kinds, spec.default_namespace, create_namespace=spec.create_namespace, patches=spec.patches
    )
