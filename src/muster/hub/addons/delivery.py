"""Looks up and writes an add-on's works on one cluster."""

from collections.abc import Mapping, Sequence

from muster.addon_templates.configs import ConfigHashes
from muster.addon_templates.rendering import InvalidTemplate, RenderedAddOn
from muster.addon_templates.work_names import deploy_work_prefix, hook_work_name
from muster.api.addon import ADDON_LABEL, ManagedClusterAddOn
from muster.api.cluster import CLUSTERS
from muster.api.meta import Json, Object
from muster.errors import MusterError
from muster.hub.addons.addon_work import ADDON_WORKS, AddOnWork, config_hash_annotation
from muster.hub.addons.hooks import hooks_annotation
from muster.hub.addons.owners import is_owned_by, owner_reference
from muster.hub.addons.work_specs import deploy_spec, hook_spec
from muster.runtime.manager import Manager
from muster.works import split
from muster.works.restored import RestoredStamp, is_as_restored
from muster.works.sealer import Sealer
from muster.works.sealing import NOT_JOINED, PLAIN, SEALED_TO, has_secrets, key_id_of
from muster.works.spec_stamp import Stamp, last_stamp
from muster.works.writer import Owner, WorkChange, WorkWriter


class AddOnDelivery:
    def __init__(self, hub: Manager) -> None:
        self.informer = hub.informers.of(ADDON_WORKS, label=ADDON_LABEL)
        self.writer, self._sealer = WorkWriter.through(self.informer), Sealer(hub.client)
        self._clusters = hub.informers.of(CLUSTERS)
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
            number: [manifest.identity for manifest in work.spec.workload.manifests]
            for number, work in live.items()
        }
        parts = split.split(rendered.manifests, before)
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
        work, key_id, member = self.informer.get(name, cluster), None, None
        if has_secrets(spec["workload"]["manifests"]):
            member = self._clusters.get(cluster)
            if member is None or (key_id := key_id_of(member)) is None:
                raise MusterError(NOT_JOINED)
        annotations = {**annotations, SEALED_TO: key_id}

        async def sealed() -> Json:
            return await self._sealer.seal_spec(spec, member) if member else spec

        if work is None or _addon_name(work) != addon.name:  # `create` reports a name that is taken.
            change = WorkChange(
                spec=await sealed(),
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
        change = WorkChange(
            spec=None if has_key and last_stamp(work) == stamp else await sealed(),
            annotations=annotations,
            stamp=RestoredStamp(stamp) if from_backup and is_as_restored(work) else stamp,
            owner_references=[] if is_owned_by(work, addon) else owners,
        )
        return await self.writer.update(work, change)


def _addon_name(work: Object) -> str:
    return work.metadata.labels.get(ADDON_LABEL, "")
