"""Finds the data that deleting an object would take along: PersistentVolumeClaims and PersistentVolumes.

It starts from the claims and volumes, and follows their owners, Namespaces and CRDs upwards. Everything is read from
the API server, and with lists only, because the agent may list every kind but get only those that it delivers.
"""

import asyncio
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Document, Json, Object, OwnerReference, Resource, T, object_key
from muster.kube.client import Client
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import ApiError, NotFound
from muster.manifests.kinds import group_kind, is_custom
from muster.text import listed

VOLUME_CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Object)
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", Object, namespaced=False)
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet", Document)
_PODS = Resource("", "v1", "pods", "Pod", Document)

# An object, with the resource that it was listed from.
_Listed = tuple[Resource[Any], Object]


async def find_data(client: Client, discovery: Discovery, live: Json) -> str:
    """Names the data that deleting this live object would take along. Empty if there is none.

    Raises a KubeError if that cannot be checked. For several objects, one DataFinder makes fewer requests.
    """
    return await DataFinder(client, discovery).find(live)


def is_claim_or_volume(obj: Json) -> bool:
    return group_kind(obj) in (("", VOLUME_CLAIMS.kind), ("", VOLUMES.kind))


def is_stateful_set(obj: Json) -> bool:
    return group_kind(obj) == (STATEFUL_SETS.group, STATEFUL_SETS.kind)


def deletes_its_claims(stateful_set: Json) -> bool:
    match stateful_set:
        case {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}:
            return True
    return False


def is_claim_of(stateful_set: Json, claim_name: str) -> bool:
    """Whether one of its volumeClaimTemplates gives that name, for any ordinal."""
    match stateful_set:
        case {"metadata": {"name": name}, "spec": {"volumeClaimTemplates": [*templates]}}:
            found = re.fullmatch(rf"(.+)-{re.escape(name)}-\d+", claim_name)
            return found is not None and any(_name_of(template) == found[1] for template in templates)
    return False


def _name_of(template: object) -> object:
    match template:
        case {"metadata": {"name": name}}:
            return name
    return None


class DataFinder:
    """Lives for one batch of deletions, during which each list is read at most once."""

    def __init__(self, client: Client, discovery: Discovery) -> None:
        self._client, self._discovery = client, discovery
        self._lock = asyncio.Lock()
        self._lists: dict[tuple[Resource[Any], str], dict[str, Any]] = {}
        self._resources: dict[tuple[str, str], Resource[Object] | None] = {}
        # By namespace, or "" for the cluster: the titles of the data that goes with each UID, by their own UIDs.
        self._dependents: dict[str, dict[str, dict[str, str]]] = {}
        self._errors: dict[str, ApiError] = {}

    async def find(self, live: Json, ignored_uids: Container[str] = ()) -> str:
        """Like `find_data`. Claims and volumes with `ignored_uids` do not count."""
        meta = live["metadata"]
        namespace = meta.get("namespace", "")
        if is_claim_or_volume(live):
            return f"{live['kind']} {object_key(meta['name'], namespace)}"
        async with self._lock:
            if namespace in self._errors:
                raise self._errors[namespace]
            if namespace not in self._dependents:
                try:
                    self._dependents[namespace] = await self._trace(namespace)
                except ApiError as error:
                    self._errors[namespace] = error
                    raise
        found = self._dependents[namespace].get(meta["uid"], {})
        return listed(sorted(title for uid, title in found.items() if uid not in ignored_uids), 3)

    async def template_claims(self, live: Json) -> list[Object]:
        """The claims that a StatefulSet's volumeClaimTemplates name, unless another StatefulSet's name them too."""
        if not is_stateful_set(live) or not live["spec"].get("volumeClaimTemplates"):
            return []
        namespace = live["metadata"]["namespace"]
        async with self._lock:
            claims = [
                claim
                for claim in await self._list(VOLUME_CLAIMS, namespace)
                if is_claim_of(live, claim.name) and not claim.deleting
            ]
            others = [
                other.json()
                for other in (await self._list(STATEFUL_SETS, namespace) if claims else ())
                if other.name != live["metadata"]["name"]
            ]
        return [claim for claim in claims if not any(is_claim_of(other, claim.name) for other in others)]

    async def _trace(self, scope: str) -> dict[str, dict[str, str]]:
        """A namespaced object can own only what is in its namespace, so its scope is that."""
        dependents: dict[str, dict[str, str]] = {}
        claims = [claim for claim in await self._list(VOLUME_CLAIMS, scope) if not claim.deleting]
        data: list[_Listed] = [
            (VOLUME_CLAIMS, claim) for claim in claims if not await self._is_ephemeral(claim)
        ]
        # A StatefulSet's controller may not have made it the owner of its claims yet.
        deleters: dict[str, list[tuple[Document, Json]]] = {}
        for stateful_set in await self._list(STATEFUL_SETS, scope) if data else ():
            if deletes_its_claims(body := stateful_set.json()):
                deleters.setdefault(stateful_set.metadata.namespace, []).append((stateful_set, body))
        if not scope:
            data += [(VOLUMES, volume) for volume in await self._list(VOLUMES, "") if not volume.deleting]
        for resource, item in data:
            pending = await self._parents(resource, item, scope)
            for stateful_set, body in deleters.get(item.metadata.namespace, ()):
                pending += [(STATEFUL_SETS, stateful_set)] if is_claim_of(body, item.name) else []
            while pending:
                parent_resource, parent = pending.pop()
                found = dependents.setdefault(parent.metadata.uid, {})
                if item.metadata.uid not in found:  # Owners can form a cycle.
                    found[item.metadata.uid] = f"{resource.kind} {item.key}"
                    pending += await self._parents(parent_resource, parent, scope)
        return dependents

    async def _parents(self, resource: Resource[Any], obj: Object, scope: str) -> list[_Listed]:
        """The objects in the scope whose deletion deletes this one."""
        parents: list[_Listed] = []
        namespace = obj.metadata.namespace

        async def add(parent_resource: Resource[Object], name: str, uid: str = "") -> None:
            if parent_resource.namespaced or not scope:
                key = f"{namespace}/{name}" if parent_resource.namespaced else name
                parent = (await self._by_key(parent_resource, scope)).get(key)
                if parent and uid in ("", parent.metadata.uid):
                    parents.append((parent_resource, parent))

        for owner in obj.metadata.owner_references:
            if owner_resource := await self._resource_of(owner):
                await add(owner_resource, owner.name, owner.uid)
        if namespace:
            await add(NAMESPACES, namespace)
        if is_custom(resource.group):
            await add(CRDS.seen_as(Object), resource.full_name)
        return parents

    async def _is_ephemeral(self, claim: Object) -> bool:
        """Whether the claim is a Pod's generic ephemeral volume, which is meant to go with the Pod."""
        for owner in claim.metadata.owner_references:
            if (owner.api_version, owner.kind) == ("v1", "Pod") and claim.name.startswith(f"{owner.name}-"):
                namespace = claim.metadata.namespace
                pod = (await self._by_key(_PODS, namespace)).get(f"{namespace}/{owner.name}")
                if (
                    pod is None
                ):  # The garbage collector is about to delete the claim, unless it has other owners.
                    return len(claim.metadata.owner_references) == 1
                volumes = pod.json()["spec"].get("volumes") or []
                return claim.name in (
                    f"{pod.name}-{volume['name']}" for volume in volumes if volume.get("ephemeral")
                )
        return False

    async def _resource_of(self, owner: OwnerReference) -> Resource[Object] | None:
        """None if the cluster has no such kind. A reference may name a version that is not served any more."""
        key = owner.api_version, owner.kind
        if key not in self._resources:
            self._resources[key] = await self._resolve([owner.api_version], owner.kind)
            if self._resources[key] is None and (group := owner.api_version.rpartition("/")[0]):
                with suppress(NotFound):
                    served = (await self._client.get_json(f"/apis/{group}")).get("versions") or []
                    versions = [version["groupVersion"] for version in served]
                    self._resources[key] = await self._resolve(versions, owner.kind)
        return self._resources[key]

    async def _resolve(self, api_versions: Sequence[str], kind: str) -> Resource[Object] | None:
        for api_version in api_versions:
            with suppress(UnknownKind):
                return (await self._discovery.resolve(api_version, kind)).seen_as(Object)
        return None

    async def _list(self, resource: Resource[T], namespace: str) -> list[T]:
        return list((await self._by_key(resource, namespace)).values())

    async def _by_key(self, resource: Resource[T], namespace: str) -> dict[str, T]:
        if (resource, namespace) not in self._lists:
            try:
                found = await self._client.list(resource, namespace)
            except NotFound:  # The discovery data is stale, so the next attempt reads it again.
                self._discovery.forget(resource.api_version)
                raise
            self._lists[resource, namespace] = {obj.key: obj for obj in found}
        return self._lists[resource, namespace]
