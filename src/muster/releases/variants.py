"""Pure: renders one revision's content for each cluster, by applying its patches and placeholder values."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.meta import Json, LabelSelector
from muster.api.reasons import release as reasons
from muster.api.release import Patch
from muster.errors import MusterError
from muster.kube.selectors import matcher
from muster.manifests import order
from muster.manifests.compare import digest
from muster.manifests.identity import identity, title
from muster.releases.chart_inputs import ChartSummary
from muster.releases.content import Content, PackedContent
from muster.releases.patches import check_patch, is_target, merged
from muster.releases.placeholders import (
    PLACEHOLDER_PREFIX,
    PlaceholderValues,
    placeholder_value,
    placeholders_in,
    substitute,
)

_WORKLOADS = order.rank("Deployment")


@dataclass(frozen=True)
class Variant:
    """A summary of the manifests under one combination of patches, so that they need not stay in memory."""

    patches: tuple[int, ...]
    digest: str
    placeholders: dict[str, str]  # Each one's text, and the first object that uses it.
    templated: frozenset[int]  # The indexes of the manifests that have a placeholder, or an escaped one.
    namespaces: frozenset[str]  # The Namespaces among the manifests.
    installs_kinds: bool  # It has a CRD, or a workload that may create one.


@dataclass(frozen=True)
class Render:
    """Identifies one cluster's manifests, and its inputs to a chart. Equal digests mean that those are equal."""

    variant: Variant
    values: PlaceholderValues
    digest: str
    values_files: tuple[int, ...] = ()


class Variants:
    """Renders one revision for any cluster.

    The constructor raises if the content has a patch or placeholder that cannot work on any cluster.
    """

    def __init__(self, packed: PackedContent) -> None:
        self.packed = packed
        self._content: Content | None = None
        self._variants: dict[tuple[int, ...], Variant] = {}
        self._patched: dict[tuple[int, ...], list[Json]] = {}
        content = self.content
        self.objects = len(content.objects)
        self.chart = ChartSummary(content.chart) if content.chart else None
        self.is_recorded = (
            content.format > 1
        )  # Each cluster's render is stored, and a ClusterRelease names it.
        if not self.objects and not self.chart:
            raise MusterError("it has no objects besides its hooks")
        self._patch_selectors = [
            (frozenset(patch.clusters), matcher(patch.cluster_selector or LabelSelector()))
            for patch in content.patches
        ]
        for number, patch in enumerate(content.patches, 1):
            for patched in check_patch(patch, number, content.manifests, complete=not self.chart):
                _placeholders_of(patched)
        self.varies = bool(content.patches or self._variant(()).templated)

    @property
    def content(self) -> Content:
        self._content = self._content or self.packed.open()
        return self._content

    def unload(self) -> None:
        """Frees the unpacked manifests. They are unpacked again when needed."""
        self._content, self._patched = None, {}

    def render(self, cluster: ManagedCluster) -> Render:
        """The cluster's render. Raises if the cluster has no value for a placeholder."""
        variant = self._variant(
            tuple(
                index
                for index, (names, matches) in enumerate(self._patch_selectors)
                if (not names or cluster.name in names) and matches(cluster.metadata.labels)
            )
        )
        values, needed = {}, variant.placeholders
        files = self.chart.files_for(cluster) if self.chart else ()
        if self.chart:
            needed = needed | dict.fromkeys(self.chart.placeholders(files), "the chart")
            for text in self.chart.in_templates:
                with suppress(MusterError):
                    values[text] = placeholder_value(text, cluster)
        for text, used_by in needed.items():
            try:
                values[text] = placeholder_value(text, cluster)
            except MusterError as error:
                raise MusterError(
                    f"{used_by} needs a value from the cluster, but {error}", reason=reasons.VALUE_MISSING
                ) from None
        if self.chart:
            inputs = digest(variant.digest, values, self.chart.digest, self.chart.file_digests(files))
            return Render(variant, values, inputs, files)
        return Render(variant, values, digest(variant.digest, values) if values else variant.digest)

    def manifests(self, render: Render) -> list[Json]:
        """The result shares objects with other renders, so it must not be modified."""
        variant = render.variant
        return [
            substitute(manifest, render.values) if index in variant.templated else manifest
            for index, manifest in enumerate(self._patched_manifests(variant.patches))
        ]

    def from_chart(self, render: Render, manifests: list[Json]) -> list[Json]:
        """The chart's manifests, with the cluster's patches and the placeholders that its templates have left."""
        if self.chart and self.chart.in_templates:
            manifests = [_filled_in(manifest, render.values) for manifest in manifests]
        for index in render.variant.patches:
            patch = self.content.patches[index]
            list(check_patch(patch, index + 1, [*self.content.manifests, *manifests]))
            manifests = _patched(manifests, replace(patch, merge=substitute(patch.merge, render.values)))
        return manifests

    def _patched_manifests(self, patches: tuple[int, ...]) -> list[Json]:
        if patches not in self._patched:
            manifests = self.content.manifests
            for patch in (self.content.patches[index] for index in patches):
                manifests = _patched(manifests, patch)
            if not manifests and not self.chart:
                raise MusterError(
                    "its patches remove every object; leave the cluster out of the targets instead"
                )
            self._patched[patches] = manifests
        return self._patched[patches]

    def _variant(self, patches: tuple[int, ...]) -> Variant:
        if patches not in self._variants:
            manifests = self._patched_manifests(patches)
            prefix = PLACEHOLDER_PREFIX.encode()
            templated = [
                index for index, manifest in enumerate(manifests) if prefix in msgspec.json.encode(manifest)
            ]
            content, placeholders = self.content, dict[str, str]()
            for index in reversed(templated):
                placeholders |= _placeholders_of(manifests[index])
            inputs: list[object] = [manifests, content.made_namespace]
            if self.chart:  # Its patches are applied to each render.
                inputs += [content.namespace, [content.patches[index] for index in patches]]
                for index in patches:
                    placeholders |= dict.fromkeys(
                        placeholders_in(content.patches[index].merge), f"patch {index + 1}"
                    )
            self._variants[patches] = Variant(
                patches,
                digest(*inputs),
                placeholders,
                frozenset(templated),
                namespaces_among(manifests),
                installs_kinds(manifests),
            )
        return self._variants[patches]


def namespaces_among(manifests: Iterable[Json]) -> frozenset[str]:
    return frozenset(
        manifest["metadata"]["name"] for manifest in manifests if manifest["kind"] == "Namespace"
    )


def runs_programs(manifests: Iterable[Json]) -> bool:
    """Whether they have a workload, which may be a controller of custom resources."""
    return any(order.rank(manifest["kind"]) == _WORKLOADS for manifest in manifests)


def installs_kinds(manifests: Sequence[Json]) -> bool:
    return runs_programs(manifests) or any(
        manifest["kind"] == "CustomResourceDefinition" for manifest in manifests
    )


def _patched(manifests: list[Json], patch: Patch) -> list[Json]:
    return [
        merged(manifest, patch.merge or {}) if is_target(patch, manifest) else manifest
        for manifest in manifests
        if not (patch.remove and is_target(patch, manifest))
    ]


def _filled_in(manifest: Json, values: PlaceholderValues) -> Json:
    for text, used_by in _placeholders_of(manifest).items():
        if text not in values:
            raise MusterError(
                f"{used_by} needs $({text}), which the cluster lacks", reason=reasons.VALUE_MISSING
            )
    filled: Json = substitute(manifest, values)
    return filled


def _placeholders_of(manifest: Json) -> dict[str, str]:
    """Each placeholder in the manifest, mapped to the object's title for error messages."""
    description = title(identity(manifest))
    if any(PLACEHOLDER_PREFIX in part for part in (manifest["apiVersion"], *identity(manifest))):
        raise MusterError(
            f"{description}: an object's kind, name and namespace are the same on every cluster"
        )
    try:
        return dict.fromkeys(placeholders_in(manifest), description)
    except MusterError as error:
        raise MusterError(f"{description}: {error}") from None
