"""Pure: what one revision's content becomes on each cluster, through its patches and values."""

from dataclasses import dataclass

import msgspec

from muster.api.cluster import ManagedCluster
from muster.api.meta import Json, LabelSelector
from muster.api.reasons import release as reasons
from muster.errors import MusterError
from muster.kube.selectors import matcher
from muster.manifests import order
from muster.manifests.compare import digest
from muster.manifests.identity import identity, title
from muster.releases.content import Content, PackedContent
from muster.releases.patches import check_patch, is_target, merged
from muster.releases.placeholders import MARK, Values, filled, placeholders_in, value_of

_WORKLOADS = order.rank("Deployment")


@dataclass(frozen=True)
class Variant:
    """What is known of the manifests under one combination of patches, without keeping them."""

    patches: tuple[int, ...]
    digest: str
    placeholders: dict[str, str]  # Each with the first object that has it.
    marked: frozenset[int]  # The manifests that have a placeholder, or an escaped one.
    namespaces: frozenset[str]  # Those that it creates.
    runs_programs: bool  # It has a workload, which may be a controller of custom resources.
    installs_kinds: bool  # It has a CRD, or a program that may create one.


@dataclass(frozen=True)
class Render:
    """Stands for one cluster's manifests: equal digests mean equal manifests."""

    variant: Variant
    values: Values
    digest: str


class Variants:
    """Raises at once if the content has a patch or placeholder that cannot work on any cluster."""

    def __init__(self, packed: PackedContent) -> None:
        self.packed = packed
        self._content: Content | None = None
        self._variants: dict[tuple[int, ...], Variant] = {}
        self._patched: dict[tuple[int, ...], list[Json]] = {}
        content = self.content
        self.objects = len(content.manifests)
        self._choosers = [
            (frozenset(each.clusters), matcher(each.cluster_selector or LabelSelector()))
            for each in content.patches
        ]
        for number, patch in enumerate(content.patches, 1):
            for patched in check_patch(patch, number, content.manifests):
                _needs(patched)
        self.varies = bool(content.patches or self._variant(()).marked)

    @property
    def content(self) -> Content:
        self._content = self._content or self.packed.open()
        return self._content

    def rest(self) -> None:
        """Gives back the memory that only `manifests` needs."""
        self._content, self._patched = None, {}

    def tailoring(self, cluster: ManagedCluster) -> Render:
        """Raises if the cluster lacks a value."""
        variant = self._variant(
            tuple(
                index
                for index, (names, matches) in enumerate(self._choosers)
                if (not names or cluster.name in names) and matches(cluster.metadata.labels)
            )
        )
        values = {}
        for text, user in variant.placeholders.items():
            try:
                values[text] = value_of(text, cluster)
            except MusterError as error:
                raise MusterError(
                    f"{user} needs a value from the cluster, but {error}", reason=reasons.VALUE_MISSING
                ) from None
        return Render(variant, values, digest(variant.digest, values) if values else variant.digest)

    def manifests(self, tailoring: Render) -> list[Json]:
        """They are shared, and must not be changed."""
        variant = tailoring.variant
        return [
            filled(each, tailoring.values) if index in variant.marked else each
            for index, each in enumerate(self._with(variant.patches))
        ]

    def _with(self, patches: tuple[int, ...]) -> list[Json]:
        if patches not in self._patched:
            manifests = self.content.manifests
            for patch in (self.content.patches[index] for index in patches):
                manifests = [
                    merged(each, patch.merge or {}) if is_target(patch, each) else each
                    for each in manifests
                    if not (patch.remove and is_target(patch, each))
                ]
            if not manifests:
                raise MusterError(
                    "its patches remove every object; leave the cluster out of the targets instead"
                )
            self._patched[patches] = manifests
        return self._patched[patches]

    def _variant(self, patches: tuple[int, ...]) -> Variant:
        if patches not in self._variants:
            manifests = self._with(patches)
            marked = [i for i, each in enumerate(manifests) if MARK.encode() in msgspec.json.encode(each)]
            kinds = {each["kind"] for each in manifests}
            programs = any(order.rank(kind) == _WORKLOADS for kind in kinds)
            self._variants[patches] = Variant(
                patches,
                digest(manifests, self.content.made_namespace),
                {text: user for i in reversed(marked) for text, user in _needs(manifests[i]).items()},
                frozenset(marked),
                frozenset(each["metadata"]["name"] for each in manifests if each["kind"] == "Namespace"),
                programs,
                programs or "CustomResourceDefinition" in kinds,
            )
        return self._variants[patches]


def _needs(manifest: Json) -> dict[str, str]:
    what = title(identity(manifest))
    if any(MARK in part for part in (manifest["apiVersion"], *identity(manifest))):
        raise MusterError(f"{what}: an object's kind, name and namespace are the same on every cluster")
    try:
        return dict.fromkeys(placeholders_in(manifest), what)
    except MusterError as error:
        raise MusterError(f"{what}: {error}") from None
