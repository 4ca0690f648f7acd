"""Moves the values of Secrets that are written in a Release to stored content, and reads them back.

In the Release, such a manifest or patch keeps its outline, and a reference in the field `withheld`.
"""

import re
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from muster.api.meta import Json
from muster.api.release import WITHHELD, Release, ReleaseSpec
from muster.errors import MusterError
from muster.kube.client import Client
from muster.manifests.secrets import names_secret
from muster.releases import store
from muster.releases.content import Content, PackedContent
from muster.works.layout import as_stored
from muster.works.sealing import has_values, outline


def without_secrets(spec: Json) -> tuple[Json, PackedContent | None]:
    """The spec to write, and the content that must be stored first. That is None if there is nothing to move."""
    manifests, patches = list(spec.get("manifests") or ()), list(spec.get("patches") or ())
    secrets = [
        i for i, x in enumerate(manifests) if has_values(x) and WITHHELD not in x and x.get("metadata")
    ]
    merges = [i for i, x in enumerate(patches) if _patches_secret(x) and WITHHELD not in x["merge"]]
    if not (secrets or merges):
        return spec, None
    moved = [as_stored(manifests[i]) for i in secrets] + [patches[i]["merge"] for i in merges]
    packed = PackedContent.of(Content(1, moved, []))
    for number, i in enumerate(secrets):
        manifests[i] = as_stored(outline(moved[number])) | {WITHHELD: f"{packed.digest}.{number}"}
    for number, i in enumerate(merges, len(secrets)):
        patches[i] = patches[i] | {"merge": {WITHHELD: f"{packed.digest}.{number}"}}
    return spec | {key: x for key, x in (("manifests", manifests), ("patches", patches)) if x}, packed


def inline_parts(spec: ReleaseSpec) -> Json:
    return {"manifests": _decoded(spec.manifests), "patches": msgspec.to_builtins(spec.patches)}


async def with_secrets(hub: Client, release: Release) -> ReleaseSpec:
    """The spec as it was written."""
    spec, loaded = release.spec, dict[str, list[Json]]()
    if not spec.withheld_digests:
        return spec

    async def restored(part: Json, *, is_manifest: bool) -> Json:
        if not (match := re.fullmatch(r"([0-9a-f]{32})\.(\d{1,6})", str(part.get(WITHHELD)))):
            return part
        digest, number = match[1], int(match[2])
        if digest not in loaded:
            loaded[digest] = (
                (await store.load(hub, release.name, release.metadata.namespace, digest)).open().manifests
            )
        for original in loaded[digest][number : number + 1]:
            shown = as_stored(outline(original)) if is_manifest and "metadata" in original else {}
            if (as_stored(part) if is_manifest else part) == shown | {WITHHELD: match[0]}:
                return original
        raise MusterError(
            f"a Secret or a patch with the field {WITHHELD} was edited; write it whole, without that field"
        )

    manifests = [await restored(x, is_manifest=True) for x in _decoded(spec.manifests)]
    return replace(
        spec,
        manifests=[msgspec.Raw(msgspec.json.encode(x)) for x in manifests],
        patches=[
            replace(x, merge=await restored(x.merge, is_manifest=False)) if x.merge else x
            for x in spec.patches
        ],
    )


def _patches_secret(patch: Json) -> bool:
    target, merge = patch.get("target") or {}, patch.get("merge")
    return bool(merge) and names_secret(
        {"apiVersion": "v1", "kind": target.get("kind"), "metadata": {}, "data": merge}
    )


def _decoded(manifests: Iterable[msgspec.Raw]) -> list[Json]:
    return [msgspec.json.decode(raw) for raw in manifests]
