"""Looks up and writes an add-on's works on one cluster."""

from collections.abc import Mapping, Sequence

import msgspec

from muster.addon_templates.configs import ConfigHashes
from muster.addon_templates.rendering import InvalidTemplate, RenderedAddOn
from muster.addon_templates.work_names import deploy_work_prefix, hook_work_name
from muster.api.addon import ADDON_LABEL, ManagedClusterAddOn
from muster.api.cluster import CLUSTERS
from muster.api.meta import Json, Object
from muster.errors import MusterError
from muster.hub.addons.addon_work import (
    ADDON_WORKS,
    AddOnWork,
    ManifestSummary,
    config_hash_annotation,
    workloads_among,
)
from muster.hub.addons.hooks import hooks_annotation
from muster.hub.addons.owners import is_owned_by, owner_reference
from muster.hub.addons.work_specs import deploy_spec, hook_spec
from muster.hub.piece_store import PieceStore
from muster.manifests.identity import Identity
from muster.runtime.manager import Manager
from muster.works import split, stored_content
from muster.works.piece_reader import read_pieces
from muster.works.pieces import ContentMissing
from muster.works.restored import RestoredStamp, is_as_restored
from muster.works.sealer import Sealer
from muster.works.sealing import NOT_JOINED, PLAIN, SEALED_TO, has_secrets, key_id_of
from muster.works.spec_stamp import Stamp, last_stamp
from muster.works.writer import Owner, WorkChange, WorkWriter


class AddOnDelivery:
    def __init__(self, hub: Manager) -> None:
        self.informer = hub.informers.of(ADDON_WORKS, label=ADDON_LABEL)
        self.writer, self._sealer = WorkWriter.through(self.informer), Sealer(hub.client)
        self._clusters, self.pieces = hub.informers.of(CLUSTERS), PieceStore(hub, self._sealer)
        self._by_addon = self.informer.index("add-on", lambda work: [work.addon_key])

    def all_works(self, addon_key: str) -> list[AddOnWork]:
        return sorted(self._by_addon[addon_key], key=lambda work: work.key)

    def deploy_works(self, addon_key: str) -> list[AddOnWork]:
        return [work for work in self.all_works(addon_key) if not work.is_hook]

    async def deploy(
        self, addon: ManagedClusterAddOn, rendered: RenderedAddOn, hashes: ConfigHashes, *, from_backup: bool
    ) -> None:
        """An object that moves between works leaves the old one only after the new one has applied it.

        `from_backup` says that nothing that it was rendered from has been edited since a restore.
        """
        prefix = deploy_work_prefix(addon.name)
        # Names count from 0, and `split` numbers its parts from 1.
        indexed = ((work.name.removeprefix(prefix), work) for work in self.deploy_works(addon.key))
        live = {int(index) + 1: work for index, work in indexed if index.isdecimal()}
        if live and not rendered.manifests:
            raise InvalidTemplate("the template has no manifests; to uninstall the add-on, disable it")
        annotations = {**config_hash_annotation(hashes), **hooks_annotation(rendered.hooks)}
        before = {
            number: await self._objects_in(work, is_alone=len(live) == 1) for number, work in live.items()
        }
        part_bytes = stored_content.part_bytes_for(self._clusters.get(addon.metadata.namespace))
        parts = split.split(rendered.manifests, before, part_bytes=part_bytes)
        for stage in split.write_stages(parts, before):
            written = []
            for number in stage:
                spec, own_annotations = deploy_spec(rendered, parts[number], live.get(number))
                name = f"{prefix}{number - 1}"
                written.append(
                    await self._ensure_work(
                        addon, name, spec, annotations | own_annotations, from_backup=from_backup
                    )
                )
            if not all(work.applied for work in written):
                return
        for number in live.keys() - parts.keys():
            if not live[number].deleting:
                await self.writer.delete(live[number], "its add-on has no manifests left for it")

    async def start_hooks(self, addon: ManagedClusterAddOn, hooks: Sequence[Json]) -> AddOnWork:
        return await self._ensure_work(addon, hook_work_name(addon.name), hook_spec(hooks), {})

    async def _objects_in(self, work: AddOnWork, *, is_alone: bool) -> list[Identity]:
        if not work.spec.pieces:
            return [manifest.identity for manifest in work.spec.workload.manifests]
        try:
            pieces = await read_pieces(self.informer.client, work.spec.pieces.split())
        except ContentMissing:
            if (
                is_alone
            ):  # No object can be on its way to another work, and writing this one stores its pieces.
                return []
            raise
        manifests = (manifest for piece in pieces.values() for manifest in piece.manifests)
        return [msgspec.json.decode(manifest, type=ManifestSummary).identity for manifest in manifests]

    async def _ensure_work(
        self,
        addon: ManagedClusterAddOn,
        name: str,
        spec: Json,
        annotations: Mapping[str, str | None],
        *,
        from_backup: bool = False,
    ) -> AddOnWork:
        cluster, owners = addon.metadata.namespace, [owner_reference(addon)]
        work, member, key_id = self.informer.get(name, cluster), self._clusters.get(cluster), None
        manifests = spec["workload"]["manifests"]
        if has_secrets(manifests) and (member is None or (key_id := key_id_of(member)) is None):
            raise MusterError(NOT_JOINED)
        annotations = {**annotations, SEALED_TO: key_id}
        may_store = name != hook_work_name(addon.name)  # The hub reads the hooks from their work.

        async def to_write() -> Json:
            sealed = await self._sealer.seal_spec(spec, member) if member else spec
            if not (member and may_store):
                return sealed
            return await self.pieces.stored(sealed, member, workloads=workloads_among(manifests))

        if work is None or _addon_name(work) != addon.name:  # `create` reports a name that is taken.
            change = WorkChange(
                spec=await to_write(),
                labels={ADDON_LABEL: addon.name},
                annotations=annotations,
                stamp=Stamp.of(spec, 1),
                owner_references=owners,
            )
            return await self.writer.create(
                name, cluster, change, Owner(addon.name, _addon_name, "this add-on")
            )
        if work.deleting:
            return work
        stamp = Stamp.of(spec, work.metadata.generation)
        has_key = work.metadata.annotations.get(SEALED_TO, PLAIN) == (key_id or PLAIN)
        is_large = may_store and stored_content.is_large(manifests)
        is_outdated = member and self.pieces.needs_rewriting(work, member, is_large=is_large)
        change = WorkChange(
            spec=None if has_key and last_stamp(work) == stamp and not is_outdated else await to_write(),
            untracked=bool(work.spec.pieces),
            annotations=annotations,
            stamp=RestoredStamp(stamp) if from_backup and is_as_restored(work) else stamp,
            owner_references=[] if is_owned_by(work, addon) else owners,
        )
        return await self.writer.update(work, change)


def _addon_name(work: Object) -> str:
    return work.metadata.labels.get(ADDON_LABEL, "")
