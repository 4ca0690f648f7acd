"""Writes a template add-on's works for one cluster."""

import hashlib
from collections.abc import Sequence

import msgspec

from muster.api.addon import ADDON_LABEL, ManagedClusterAddOn
from muster.api.meta import Json, Model
from muster.errors import MusterError
from muster.hub.addons.configs import Revisions
from muster.hub.addons.marks import is_owned_by, owned_by
from muster.hub.addons.render import BadTemplate, Rendered
from muster.hub.addons.works import (
    ADDON_WORKS,
    CONFIG_HASHES,
    AddOnWork,
    deploy_name,
    deploy_spec,
    hash_map,
    hook_name,
    hook_spec,
)
from muster.kube.client import MANAGER
from muster.kube.errors import Conflict
from muster.kube.patch import JSON_PATCH
from muster.runtime.manager import Manager
from muster.works import split

# On a work: "v1:HASH:GENERATION", the spec that the hub wrote and the generation that it got. The hub does not
# cache manifests, and any other generation tells it that someone has edited them.
STAMP = "fleet.muster.dev/rendered"
# On the deploy works: the hooks of the version that is installed, which must outlive their template.
STORED_HOOKS = "fleet.muster.dev/pre-delete"
MAX_HOOK_BYTES = 128 * 1024  # All of an object's annotations may have twice that.


class _Hooks(Model):
    version: int
    manifests: list[Json]


def stored_hooks(works: Sequence[AddOnWork]) -> list[Json] | None:
    for work in works:
        if text := work.metadata.annotations.get(STORED_HOOKS):
            try:
                stored = msgspec.json.decode(text, type=_Hooks)
            except msgspec.DecodeError:
                continue
            if stored.version == 1:
                return stored.manifests
    return None


class Delivery:
    def __init__(self, hub: Manager) -> None:
        self.informer = hub.informers.of(ADDON_WORKS, label=ADDON_LABEL)
        self._by_addon = self.informer.index("add-on", lambda work: [work.addon_key])

    def works(self, key: str) -> list[AddOnWork]:
        return sorted(self._by_addon[key], key=lambda work: work.key)

    def deployed(self, key: str) -> list[AddOnWork]:
        return [work for work in self.works(key) if not work.is_hook]

    async def deploy(self, addon: ManagedClusterAddOn, rendered: Rendered, configs: Revisions) -> None:
        """A work lets go of an object that has moved only after its new work has applied it."""
        prefix = deploy_name(addon.name, "")
        numbered = ((work.name.removeprefix(prefix), work) for work in self.deployed(addon.key))
        live = {int(index) + 1: work for index, work in numbered if index.isdecimal()}
        if live and not rendered.manifests:
            raise BadTemplate("the template has no manifests; to uninstall the add-on, disable it")
        hooks = msgspec.json.encode(_Hooks(1, rendered.hooks)) if rendered.hooks else b""
        if len(hooks) > MAX_HOOK_BYTES:
            raise BadTemplate(f"the pre-delete hooks are over the limit of {MAX_HOOK_BYTES:,} bytes")
        hashes = msgspec.json.encode(hash_map(configs), order="sorted")
        annotations = {CONFIG_HASHES: hashes.decode(), STORED_HOOKS: hooks.decode()}
        before = {number: [x.identity for x in work.spec.workload.manifests] for number, work in live.items()}
        parts = split.split(rendered.manifests, before)
        for stage in split.stages(parts, before):
            written = []
            for number in stage:
                spec = deploy_spec(rendered, parts[number], live.get(number))
                written.append(await self._put(addon, deploy_name(addon.name, number - 1), spec, annotations))
            if not all(work.applied for work in written):
                return
        for number in live.keys() - parts.keys():
            if not live[number].deleting:
                await self.informer.delete(live[number], unchanged=True)

    async def run_hooks(self, addon: ManagedClusterAddOn, hooks: Sequence[Json]) -> AddOnWork:
        return await self._put(addon, hook_name(addon.name), hook_spec(hooks), {})

    async def _put(
        self, addon: ManagedClusterAddOn, name: str, spec: Json, notes: dict[str, str]
    ) -> AddOnWork:
        """An empty annotation is one to remove."""
        cluster = addon.metadata.namespace
        digest = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()[:32]
        work = self.informer.get(name, cluster)
        if work is None:
            annotations = {key: text for key, text in notes.items() if text} | {STAMP: f"v1:{digest}:1"}
            metadata = {"labels": {ADDON_LABEL: addon.name}, "annotations": annotations}
            body = ADDON_WORKS.body(
                name, cluster, metadata | {"ownerReferences": [owned_by(addon)]}, spec=spec
            )
            try:
                return await self.informer.create(body)
            except Conflict:
                work = self.informer.observe(await self.informer.client.get(ADDON_WORKS, name, cluster))
        if work.metadata.labels.get(ADDON_LABEL) != addon.name:
            raise MusterError(f"a work named {name} is there already, and is not this add-on's")
        if work.deleting:
            return work
        if work.metadata.annotations.get(STAMP) != f"v1:{digest}:{work.metadata.generation}":
            stamp = {STAMP: f"v1:{digest}:{work.metadata.generation + 1}"}
            work = await self._replace_spec(work, spec, notes | stamp)
        # The stamp is wrong if the server found the spec unchanged.
        notes = notes | {STAMP: f"v1:{digest}:{work.metadata.generation}"}
        stale = {
            key: text or None for key, text in notes.items() if work.metadata.annotations.get(key, "") != text
        }
        patch: Json = {"annotations": stale} if stale else {}
        if not is_owned_by(work, addon):
            patch["ownerReferences"] = [owned_by(addon)]
        return await self.informer.update(work, {"metadata": patch} if patch else {})

    async def _replace_spec(self, work: AddOnWork, spec: Json, notes: dict[str, str]) -> AddOnWork:
        meta = work.metadata
        annotations = {
            key: text for key, text in (meta.annotations | notes).items() if text or key not in notes
        }
        values = {
            "/metadata/resourceVersion": meta.resource_version,
            "/metadata/annotations": annotations,
            "/spec": spec,
        }
        steps = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        path, params = ADDON_WORKS.path(meta.name, meta.namespace), {"fieldManager": MANAGER}
        answer = await self.informer.client.request(
            "PATCH", path, steps, params=params, content_type=JSON_PATCH
        )
        return self.informer.observe(ADDON_WORKS.decode(answer))
