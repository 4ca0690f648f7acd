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
class Served:
    resource: Resource[Document]
    names: frozenset[str]  # Everything that kubectl would take for it, in lower case.


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, tuple[float, list[Served]]] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def resolve(
        self, api_version: str, kind: str, *, fresh_since: float | None = None
    ) -> Resource[Document]:
        """Raises UnknownKind only on a list read after `fresh_since`, a monotonic time that defaults to now."""
        for since in (0.0, clock.monotonic() if fresh_since is None else fresh_since):
            for each in await self._served(api_version, since):
                if each.resource.kind == kind:
                    return each.resource
        raise UnknownKind(
            f"the cluster does not serve the kind {kind} in {api_version}; is its CRD installed?"
        )

    async def by_plural(self, group: str, version: str, plural: str) -> Resource[Document] | None:
        """From the last list read, which may be old."""
        served = await self._served(f"{group}/{version}" if group else version, 0.0)
        return next((each.resource for each in served if each.resource.plural == plural), None)

    def forget(self, api_version: str) -> None:
        self._known.pop(api_version, None)

    async def current(self, group: str, plural: str) -> Resource[Document] | None:
        """The resource at any version that is served now. None means that the server says there is none."""
        try:
            answer = await self._client.get_json(f"/apis/{group}") if group else {}
        except NotFound:
            return None
        now = clock.monotonic()
        for version in [each["groupVersion"] for each in answer.get("versions") or []] if group else ["v1"]:
            for each in await self._served(version, now):
                if each.resource.plural == plural:
                    return each.resource
        return None

    async def named(self, name: str) -> Resource[Document]:
        """The resource for a word as typed to kubectl: a kind, plural or short name, perhaps with a group."""
        word, _, group = name.lower().partition(".")
        groups = (await self._client.get_json("/apis")).get("groups", [])
        versions = [each["preferredVersion"]["groupVersion"] for each in groups]
        versions += [version["groupVersion"] for each in groups for version in each["versions"]]
        for version in dict.fromkeys(["v1", *versions]):
            in_full = ".".join(reversed(version.split("/")))  # As in deployments.v1.apps.
            if group in ("", in_full) or version.startswith((f"{group}/", f"{group}.")):
                try:
                    served = await self._served(version, 0.0)
                except ApiError:
                    continue  # One broken aggregated API must not hide the other kinds.
                if found := next((each for each in served if word in each.names), None):
                    return found.resource
        raise UnknownKind(f"the server has no kind {name!r}; try clusters, works, placements or sets")

    async def _served(self, api_version: str, since: float) -> list[Served]:
        async with self._locks.setdefault(api_version, asyncio.Lock()):
            if api_version not in self._known or self._known[api_version][0] < since:
                self._known[api_version] = clock.monotonic(), await self._read(api_version)
            return self._known[api_version][1]

    async def _read(self, api_version: str) -> list[Served]:
        try:
            listed = (await self._client.get_json(api_root(api_version))).get("resources") or []
        except NotFound:
            return []
        group, _, version = api_version.rpartition("/")
        return [
            Served(
                Resource(group, version, each["name"], each["kind"], Document, each["namespaced"]),
                frozenset(
                    [each["name"], each["kind"].lower(), each.get("singularName") or each["name"]]
                    + (each.get("shortNames") or [])
                ),
            )
            for each in listed
            if "/" not in each["name"]
        ]
