"""Puts helm's output, a revision's own manifests and its patches together, as the render that is stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from muster.api.cluster_release import StoredRender
from muster.api.meta import Json
from muster.api.work import CREATE_ONLY
from muster.errors import MusterError
from muster.kube.discovery import Discovery
from muster.manifests.hooks import events_of, is_hook
from muster.manifests.identity import identity, title
from muster.manifests.manifest import Manifest
from muster.releases.content import Content, PackedContent, make_content
from muster.releases.facts import HelmRelease
from muster.releases.variants import Render, Variants, installs_kinds, namespaces_among
from muster.sources.files import parse_manifests
from muster.works.layout import annotated
from muster.works.orphaning import HELM_POLICY


@dataclass(frozen=True)
class PackedRender:
    packed: PackedContent
    summary: StoredRender


async def parse_output(text: str | bytes, source: str) -> list[Manifest]:
    return await asyncio.to_thread(
        parse_manifests, text.encode() if isinstance(text, str) else text, f"<{source}>"
    )


async def assemble(
    variants: Variants,
    render: Render,
    kinds: Discovery,
    namespace: str,
    output: HelmRelease | None = None,
    crds: Sequence[Manifest] = (),
    earlier: HelmRelease | None = None,
) -> PackedRender:
    """`earlier` is what helm has installed, if the release takes that over."""
    source, manifests = variants.content, variants.manifests(render)
    plurals, made_namespace, notes = set(source.plurals), source.made_namespace, ""

    async def completed(found: Sequence[Manifest]) -> list[Json]:
        content = await make_content(found, kinds, namespace)
        plurals.update(content.plurals)
        return content.manifests

    if output:
        text = "\n---\n".join([output.manifest, *(hook.manifest for hook in output.hooks or ())])
        rendered = await completed(await parse_output(text, "the chart's output"))
        names = {identity(manifest) for manifest in rendered if not is_hook(manifest)}
        # helm creates these once, and neither changes nor deletes them.
        once = [
            annotated(crd, {CREATE_ONLY: "true", HELM_POLICY: "keep"})
            for crd in await completed(crds)
            if identity(crd) not in names
        ]
        if ("", "Namespace", "", made_namespace) in names:
            manifests, made_namespace = (
                [x for x in manifests if identity(x) != ("", "Namespace", "", made_namespace)],
                "",
            )
        own = {identity(manifest): manifest for manifest in manifests if not is_hook(manifest)}
        manifests = list(manifests)
        for manifest in variants.from_chart(render, once + rendered):
            if is_hook(manifest) or identity(manifest) not in own:
                manifests.append(manifest)
            elif own[identity(manifest)] != manifest:
                raise MusterError(
                    f"{title(identity(manifest))} is both in the chart and among the other manifests"
                )
        notes = output.info.notes if output.info else ""
    present = set(map(identity, manifests))
    before = await completed(await parse_output(earlier.manifest, "helm's record")) if earlier else []
    leftovers = [manifest for manifest in before if identity(manifest) not in present]
    content = Content(2, manifests, sorted(plurals), made_namespace, [], namespace, None, notes, leftovers)
    if not (objects := content.objects):
        raise MusterError("it gives no objects besides its hooks")
    packed = await asyncio.to_thread(PackedContent.of, content)
    events = sorted({event for hook in content.hooks for event in events_of(hook)})
    namespaces = sorted(namespaces_among(objects))
    return PackedRender(
        packed,
        StoredRender(0, render.digest, packed.digest, namespace, events, namespaces, installs_kinds(objects)),
    )
