"""Finds which resource serves a kind. Only the group versions that are asked about are read."""

import asyncio
from dataclasses import dataclass

from muster import clock
from muster.api.meta import Document, Resource, api_root
from muster.kube.client import Client
from muster.kube.errors import ApiError, KubeError, NotFound


class UnknownKind(KubeError):
    pass


@dataclass(frozen=True)
class _ServedResource:
    resource: Resource[Document]
    names: frozenset[str]  # Every name that kubectl accepts for it, in lower case.


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache: dict[str, tuple[float, list[_ServedResource]]] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def resolve(
        self, api_version: str, kind: str, *, fresh_since: float | None = None
    ) -> Resource[Document]:
        """Raises UnknownKind only on a list read after `fresh_since`, a monotonic time that defaults to now."""
        for since in (0.0, clock.monotonic() if fresh_since is None else fresh_since):
            for entry in await self._served(api_version, since):
                if entry.resource.kind == kind:
                    return entry.resource
        raise UnknownKind(
            f"the cluster does not serve the kind {kind} in {api_version}; is its CRD installed?"
        )

    async def by_plural(self, group: str, version: str, plural: str) -> Resource[Document] | None:
        """Looks only in cached discovery data, if there is any, which may be stale."""
        served = await self._served(f"{group}/{version}" if group else version, 0.0)
        return next((entry.resource for entry in served if entry.resource.plural == plural), None)

    def forget(self, api_version: str) -> None:
        self._cache.pop(api_version, None)

    async def current(self, group: str, plural: str) -> Resource[Document] | None:
        """The resource at any version that is served now. None means that the server says there is none."""
        try:
            api_group = await self._client.get_json(f"/apis/{group}") if group else {}
        except NotFound:
            return None
        now = clock.monotonic()
        versions = (
            [version["groupVersion"] for version in api_group.get("versions") or []] if group else ["v1"]
        )
        for version in versions:
            for entry in await self._served(version, now):
                if entry.resource.plural == plural:
                    return entry.resource
        return None

    async def named(self, name: str) -> Resource[Document]:
        """The resource for a word as typed to kubectl: a kind, plural or short name, perhaps with a group."""
        word, _, group = name.lower().partition(".")
        groups = (await self._client.get_json("/apis")).get("groups", [])
        versions = [api_group["preferredVersion"]["groupVersion"] for api_group in groups]
        versions += [version["groupVersion"] for api_group in groups for version in api_group["versions"]]
        for version in dict.fromkeys(["v1", *versions]):
            qualified = ".".join(reversed(version.split("/")))  # As in deployments.v1.apps.
            if group in ("", qualified) or version.startswith((f"{group}/", f"{group}.")):
                try:
                    served = await self._served(version, 0.0)
                except ApiError:
                    continue  # One broken aggregated API must not hide the other kinds.
                if found := next((entry for entry in served if word in entry.names), None):
                    return found.resource
        raise UnknownKind(f"the server has no kind {name!r}; try clusters, works, placements or sets")

    async def _served(self, api_version: str, since: float) -> list[_ServedResource]:
        async with self._locks.setdefault(api_version, asyncio.Lock()):
            if api_version not in self._cache or self._cache[api_version][0] < since:
                self._cache[api_version] = clock.monotonic(), await self._read(api_version)
            return self._cache[api_version][1]

    async def _read(self, api_version: str) -> list[_ServedResource]:
        try:
            listed = (await self._client.get_json(api_root(api_version))).get("resources") or []
        except NotFound:
            return []
        group, _, version = api_version.rpartition("/")
        return [
            _ServedResource(
                Resource(group, version, entry["name"], entry["kind"], Document, entry["namespaced"]),
                frozenset(
                    [entry["name"], entry["kind"].lower(), entry.get("singularName") or entry["name"]]
                    + (entry.get("shortNames") or [])
                ),
            )
            for entry in listed
            if "/" not in entry["name"]
        ]
