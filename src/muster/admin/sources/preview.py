"""Builds a release on this machine as the hub would, and finds what a checkout of a source would change."""

from dataclasses import dataclass, field, fields
from itertools import product

import msgspec

from muster.admin.releases import control
from muster.admin.releases.diff import diff_release
from muster.admin.releases.diff_result import ReleaseDiff, account_for_moves
from muster.admin.releases.inputs import RevisionInputs
from muster.admin.releases.record import ReleaseRequest, ReleaseSettings, list_works
from muster.admin.sources.lifecycle import get
from muster.api.meta import Json
from muster.api.release import RELEASES, Release
from muster.api.source import SOURCES, Source
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import KubeError
from muster.manifests.compare import digest
from muster.releases import definitions, store
from muster.releases.build_request import passed_revision
from muster.releases.building import build, read_inputs, result_of
from muster.releases.content import Content, PackedContent, inline_content
from muster.releases.definitions import Key
from muster.releases.settings import Settings
from muster.releases.sync_plan import SyncPlan, plan_sync, read_definitions
from muster.releases.variants import Variants
from muster.releases.withheld import with_secrets
from muster.sources.repository import Repository, SourceKeys, read_keys
from muster.sources.snapshot import Snapshot
from muster.sources.tree import TreeReader


@dataclass
class CheckoutDiff:
    definitions: dict[Key, tuple[Json | None, Json]] = field(
        default_factory=dict
    )  # Their fields before and after.
    deleted: dict[Key, list[str]] = field(
        default_factory=dict
    )  # With the clusters that a release would leave.
    needs_approval: bool = False
    releases: dict[str, tuple[Release, ReleaseDiff]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


async def build_locally(hub: Client, release: Release, settings: Settings | None = None) -> Variants:
    """From what its source has now, or from what the release that it follows has passed."""
    spec, namespace, passed = release.spec, release.metadata.namespace, None
    if spec.follows and not (
        passed := passed_revision(await control.get(hub, spec.follows.release, namespace))
    ):
        raise MusterError(f"{spec.follows.release} has no revision that has passed and is healthy")
    if spec.source:
        source = await get(hub, SOURCES, spec.source.name, namespace)
        repository = Repository(source)
        await repository.refresh(
            await read_keys(hub, source), source.status.origin if source.spec.paused else None
        )
        snapshot, path = await repository.open(spec.source, passed.origin if passed else None)
        inputs, keys = (
            await read_inputs(hub, release, (TreeReader(snapshot.tree), path), settings),
            repository.keys,
        )
    else:
        assert spec.follows
        assert passed
        base = await store.load(hub, spec.follows.release, namespace, passed.digest)
        inputs, keys = await read_inputs(hub, release, base, settings), SourceKeys()
    return await build(inputs, keys, Discovery(hub), await _current(hub, release))


def with_content(settings: ReleaseSettings, content: Variants) -> ReleaseRequest:
    given = {part.name: getattr(settings, part.name) for part in fields(ReleaseSettings)}
    return ReleaseRequest(**given, content=content, source="", inputs=RevisionInputs(1))


async def diff_checkout(
    hub: Client, source: Source, checkout: Snapshot, *, show_secrets: bool
) -> CheckoutDiff:
    """It raises if the sync would be refused, since then nothing would change."""
    keys, namespace, plan = await read_keys(hub, source), source.metadata.namespace, SyncPlan()
    if source.spec.sync:
        defined = await read_definitions(TreeReader(checkout.tree), source, keys)
        plan = await plan_sync(hub, source, defined or (), {})
    result = CheckoutDiff(needs_approval=bool(plan.doubt))
    live = {
        release.key: release for release in await hub.list(RELEASES, definitions.scope_of(source, RELEASES))
    }
    releases = {
        key: x
        for key, x in live.items()
        if x.spec.source and (x.spec.source.name, x.metadata.namespace) == (source.name, namespace)
    }
    for write in plan.writes:
        body = write.result or write.definition.body
        before, after = (
            definitions.defined_fields(write.live.json()) if write.live else None,
            definitions.defined_fields(body),
        )
        if before != after:
            result.definitions[write.definition.key] = before, after
            if write.definition.resource.kind == RELEASES.kind:
                release = RELEASES.decode(msgspec.json.encode(body))
                written = write.definition.release_spec  # What it withholds is not stored yet.
                release.spec.manifests, release.spec.patches = written.manifests, written.patches
                releases[release.key] = release
    for deleted, (resource, obj) in plan.deletions.items():
        is_release = resource is RELEASES
        result.deleted[deleted] = (
            sorted(await list_works(hub, obj.name, obj.metadata.namespace)) if is_release else []
        )
        if is_release:
            releases.pop(obj.key, None)
    for key, release in sorted(releases.items()):
        is_redefined = (RELEASES.kind, release.metadata.namespace, release.name) in result.definitions
        try:
            if content := await _content_in(hub, release, source, checkout, keys, even_if_same=is_redefined):
                spec = release.spec
                settings = ReleaseSettings(
                    name=release.name,
                    namespace=release.metadata.namespace,
                    targets=spec.targets,
                    based_on=live.get(key),
                    rollout={"stages": []},
                    deletion=spec.deletion,
                    replace=spec.replace,
                    no_hooks=spec.no_hooks,
                    prune=is_redefined and not spec.targets.keep,
                )
                result.releases[key] = (
                    release,
                    await diff_release(hub, with_content(settings, content), show_secrets=show_secrets),
                )
        except KubeError:
            raise
        except MusterError as error:
            result.failures[release.name] = str(error)
    built = [(release, diff) for release, diff in result.releases.values() if release.spec.is_built]
    for (old, dropping), (new, taking) in product([x for x in built if x[1].leaving], built):
        if old is not new and old.metadata.namespace == new.metadata.namespace:
            account_for_moves(old.name, dropping, new.name, taking)
    return result


async def _content_in(
    hub: Client, release: Release, source: Source, checkout: Snapshot, keys: SourceKeys, *, even_if_same: bool
) -> Variants | None:
    """None if the checkout would give the release no new revision."""
    spec = release.spec
    if spec.manifests:
        return Variants(
            PackedContent.of(await inline_content(await with_secrets(hub, release), Discovery(hub)))
        )
    if not spec.source or (spec.source.name, release.metadata.namespace) != (
        source.name,
        source.metadata.namespace,
    ):
        return await build_locally(hub, release) if spec.source or spec.content else None
    inputs, built = (
        await read_inputs(hub, release, (TreeReader(checkout.tree), spec.source.path)),
        spec.content and spec.content.built,
    )
    if built and built.inputs == digest(inputs.digest, built.followed) and not even_if_same:
        return None
    content = await build(inputs, keys, Discovery(hub), await _current(hub, release))
    return None if built and built.result == result_of(content.content) and not even_if_same else content


async def _current(hub: Client, release: Release) -> Content | None:
    stored = release.spec.content
    return await store.find_content(hub, release, stored.digest) if stored else None
