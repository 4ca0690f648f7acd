"""Sends the writes for one object, either for real or as dry runs."""

from collections.abc import Awaitable

from muster.agent.work.tracker import TrackedObject
from muster.api.meta import Document, Json, Resource
from muster.api.work import FIELD_MANAGER
from muster.kube.client import Client

_STRICT = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}


class WriteRequests:
    """Each response is cached in `tracked`. Without it, every request is a dry run.

    `client` is for the reads that decide on a write, and `writer` has the identity that makes it.
    """

    def __init__(
        self, client: Client, writer: Client, resource: Resource[Document], tracked: TrackedObject | None
    ) -> None:
        self.client, self._writer, self._resource, self._tracked = client, writer, resource, tracked
        self.is_dry_run = tracked is None
        self._params = {"dryRun": "All"} if self.is_dry_run else {}

    @property
    def dry_run(self) -> "WriteRequests":
        return WriteRequests(self.client, self._writer, self._resource, None)

    async def create(self, body: Json) -> Json:
        return await self._send(self._writer.create(self._resource, body, **_STRICT, **self._params))

    async def update(self, body: Json) -> Json:
        return await self._send(self._writer.replace(self._resource, body, **_STRICT, **self._params))

    async def apply(self, body: Json, manager: str, *, force: bool) -> Json:
        return await self._send(
            self._writer.apply(self._resource, body, force=force, fieldManager=manager, **self._params)
        )

    async def set_managed_fields(self, live: Json, entries: list[Json]) -> Json:
        assert self._tracked, "a dry run's managedFields would not reach the next request"
        response = await self._tracked.patch_metadata(live, managedFields=entries)
        assert response is not None, "only a delete returns no object"
        return self._tracked.json(response)

    async def _send(self, request: Awaitable[Document]) -> Json:
        response = await (self._tracked.write(request) if self._tracked else request)
        assert response is not None, "only a delete returns no object"
        return response.json()


def with_metadata(body: Json, **fields: object) -> Json:
    """The body with these metadata fields set, or removed if they are empty."""
    metadata = body["metadata"] | fields
    return body | {"metadata": {key: value for key, value in metadata.items() if value or key not in fields}}
