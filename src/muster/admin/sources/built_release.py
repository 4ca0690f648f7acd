"""Creates or updates a Release whose content the hub builds: from a source, or by following another release."""

import secrets
from dataclasses import dataclass

from msgspec.structs import replace

from muster.admin.releases.record import (
    ReleaseSettings,
    ResolvedTargets,
    needs_new_revision,
    prepare_write,
    with_settings,
)
from muster.admin.waiting import watch_until
from muster.api.release import RELEASES, Patch, Release, ReleaseSpec
from muster.api.release_source import Follows, SourceRef, ValuesSource
from muster.api.source import FETCH_REQUESTED
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases import build_request, store
from muster.releases.settings import Settings, packed_settings
from muster.runtime.informer import Informer
from muster.runtime.reflector import version_of


@dataclass(frozen=True, kw_only=True)
class BuiltRequest(ReleaseSettings):
    source: SourceRef | None
    follows: Follows | None
    default_namespace: str
    create_namespace: bool
    values: list[ValuesSource]
    patches: list[Patch]
    settings_file: str
    settings: Settings
    rerender: bool


def built_spec(request: BuiltRequest, old: Release | None, resolved: ResolvedTargets) -> ReleaseSpec:
    spec = with_settings(request, old, resolved, request.default_namespace, request.chart_kinds)
    stored, history = packed_settings(request.settings), old.status.history if old else []
    # A new attempt at a revision that has failed, or at a rollback, is only for --rerender.
    is_proven = bool(history and history[-1].succeeded and not history[-1].restores)
    spec = replace(
        spec,
        manifests=[],
        source=request.source,
        follows=request.follows,
        default_namespace=request.default_namespace,
        create_namespace=request.create_namespace,
        values=request.values,
        patches=request.patches,
        settings_file=request.settings_file,
        stored_settings=stored.digest if stored else "",
        rebuild=spec.rebuild + request.rerender,
        attempt=spec.attempt + bool(old and is_proven and needs_new_revision(old.spec, spec, resolved)),
    )
    build_request.check(spec)
    return spec


async def record_built(hub: Client, request: BuiltRequest, resolved: ResolvedTargets) -> Release:
    annotations = {FETCH_REQUESTED: secrets.token_hex(8)}
    write = await prepare_write(
        hub, request, resolved, lambda old: built_spec(request, old, resolved), annotations
    )
    if stored := packed_settings(request.settings):
        await store.save(hub, request.name, request.namespace, stored)
    return await write()


async def wait_until_built(hub: Client, written: Release, timeout: float) -> Release:
    """Returns the release once the hub has built it, or has said why not."""
    informer = Informer(hub, RELEASES, written.metadata.namespace, name=written.name)

    def obstacle() -> str:
        latest = informer.get(written.key)
        if latest is None or latest.deleting or latest.metadata.uid != written.metadata.uid:
            raise MusterError(f"someone else has deleted {written.name} meanwhile")
        if version_of(latest) < version_of(written):
            return "the hub has not answered"
        if _requested(latest.spec) != _requested(written.spec):
            raise MusterError(f"someone else has changed {written.name} meanwhile")
        is_done = latest.status.build and latest.status.build.handled == latest.metadata.annotations.get(
            FETCH_REQUESTED
        )
        return "" if is_done else "the hub has not built it; is `muster hub` running?"

    await watch_until(informer, obstacle, timeout)
    return informer.get(written.key) or written


def _requested(spec: ReleaseSpec) -> object:
    return build_request.request_of(spec), spec.targets, spec.rollout
