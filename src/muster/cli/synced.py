"""The commands' client for a hub. It says so when a command changes an object that a source's folder defines."""

from contextlib import suppress
from typing import Any

from muster.api.meta import Json, Object, Resource, T
from muster.api.source import SOURCES, syncing_source
from muster.cli.output import note
from muster.kube.client import Client
from muster.kube.errors import KubeError


class NotingClient(Client):
    _noted: frozenset[str] = frozenset()

    async def delete(self, resource: Resource[T], obj: Object, *, unchanged: bool = False) -> T | None:
        result = await super().delete(resource, obj, unchanged=unchanged)
        await self._note(resource, obj)
        return result

    async def _write(
        self,
        resource: Resource[T],
        method: str,
        path: str,
        body: Json,
        content_type: str,
        params: dict[str, str],
    ) -> T:
        written = await super()._write(resource, method, path, body, content_type, params)
        if "dryRun" not in params and body.keys() - {"metadata", "status"}:
            await self._note(resource, written)
        return written

    async def _note(self, resource: Resource[Any], obj: Object) -> None:
        if (owner := syncing_source(obj)) and obj.metadata.uid not in self._noted:
            self._noted |= {obj.metadata.uid}
            with suppress(KubeError):  # A team cannot read the fleet's source.
                source = await self.find(SOURCES, *owner)
                if not (source and source.spec.sync):
                    return
            note(
                f"{resource.kind} {obj.name} is defined in the source {owner[0]}; change it there."
                " The next sync undoes any other change but a pause, a rollback or an approval."
            )
