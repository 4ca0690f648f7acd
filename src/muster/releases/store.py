"""A release's revisions and renders, in Secrets beside it, because they may hold Secrets and be of many megabytes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from muster import clock
from muster.api.builtin import SECRETS
from muster.api.meta import Object
from muster.api.release import GROUP, RELEASE_LABEL, Release
from muster.api.times import timestamp, unix_time
from muster.errors import MusterError
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.kube.errors import Conflict, KubeError
from muster.releases.content import MAX_CONTENT_BYTES, Content, PackedContent
from muster.runtime.tasks import map_concurrently

TYPE = f"{GROUP}/release"
PIECES = f"{GROUP}/pieces"
STORED_AT = f"{GROUP}/stored-at"
PIECE_BYTES = 768 * 1024  # A Secret holds 1 MiB.
# Content is stored before the release names it, so it is not garbage until this has passed.
UPLOAD_SECONDS = 600

_HEADS = SECRETS.seen_as(Object)


class ContentKind(NamedTuple):
    prefix: str  # Of the Secrets' names.
    label: str  # Its value is the release's name.
    type: str


REVISIONS = ContentKind("release", RELEASE_LABEL, TYPE)
RENDERS = ContentKind("render", f"{GROUP}/render-of", f"{GROUP}/render")


class NotStored(MusterError):
    pass


async def save(
    hub: Client, release: str, namespace: str, packed: PackedContent, kind: ContentKind = REVISIONS
) -> None:
    pieces = [packed.data[at : at + PIECE_BYTES] for at in range(0, len(packed.data), PIECE_BYTES)]
    notes = {PIECES: str(len(pieces)), STORED_AT: timestamp(micro=True)}
    metadata = {"labels": {kind.label: release}, "annotations": notes}

    async def write(index: int) -> None:
        name = _name(kind, release, packed.digest, index)
        body = SECRETS.body(name, namespace, metadata, type=kind.type, data={"content": pieces[index]})
        try:
            await hub.create(_HEADS, body)
        except Conflict:
            await hub.patch(_HEADS, name, namespace, body)

    await map_concurrently(write, range(len(pieces)), limit=4)


async def load(
    hub: Client, release: str, namespace: str, digest: str, kind: ContentKind = REVISIONS
) -> PackedContent:
    pieces: list[bytes] = []
    total = 1
    while len(pieces) < total:
        name = _name(kind, release, digest, len(pieces))
        if (secret := await find_strictly(hub, SECRETS, name, namespace)) is None:
            raise NotStored(f"the Secret {name} with its manifests is missing; apply the release again")
        count = secret.metadata.annotations.get(PIECES, "")
        total = min(int(count), MAX_CONTENT_BYTES // PIECE_BYTES + 2) if count.isdecimal() else 1
        pieces.append(secret.data.get("content", b""))
    return PackedContent(b"".join(pieces), digest)


async def find_content(hub: Client, release: Release, digest: str) -> Content | None:
    """None if it is lost or damaged."""
    try:
        return await asyncio.to_thread(
            (await load(hub, release.name, release.metadata.namespace, digest)).open
        )
    except KubeError:
        raise
    except MusterError:
        return None


def digests_of(release: Release) -> set[str]:
    """The content that it still needs."""
    spec, build = release.spec, release.status.build
    named = spec.content.digest if spec.content else "", spec.stored_settings, build.approval if build else ""
    return (
        {revision.digest for revision in release.status.history}
        | set(filter(None, named))
        | release.spec.withheld_digests
    )


def digest_in(secret: Object) -> str:
    return secret.name.rpartition(".")[0].rpartition(".")[2]


async def discard(
    hub: Client,
    release: str,
    namespace: str,
    unwanted: Callable[[str, float], bool],
    kind: ContentKind = REVISIONS,
) -> None:
    """`unwanted` is given each Secret's digest, and when it was last stored."""

    async def delete(secret: Object) -> None:
        with suppress(Conflict):  # It has just been stored again.
            if unwanted(digest_in(secret), stored_at(secret)):
                await hub.delete(_HEADS, secret, unchanged=True)

    await map_concurrently(
        delete,
        await hub.list(_HEADS, namespace, labels=f"{kind.label}={release}", fields=f"type={kind.type}"),
    )


def _name(kind: ContentKind, release: str, digest: str, index: int) -> str:
    return f"{kind.prefix}.{release}.{digest}.{index}"


def stored_at(secret: Object) -> float:
    try:
        return unix_time(secret.metadata.annotations.get(STORED_AT, ""))
    except ValueError:
        return clock.now()
