"""Waits until a disabled add-on's data has been kept or deleted, and says what stays."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from muster import clock
from muster.admin.addons.waiting import POLL_SECONDS
from muster.admin.kept import describe_listed, describe_unchecked, kept_lists
from muster.api.addon import ADDON_LABEL
from muster.api.kept import KeptObjects
from muster.api.meta import Object
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.text import listed
from muster.works.data_removal import PruneRequester
from muster.works.orphaning import fallbacks_of


class AddOnLeftovers:
    """Of one add-on, on these clusters, or on all for None."""

    def __init__(
        self, hub: Client, name: str, clusters: Collection[str] | None, *, delete_data: bool
    ) -> None:
        self._hub, self._name, self._clusters, self._delete_data = hub, name, clusters, delete_data
        self._labels, self._pruner = f"{ADDON_LABEL}={name}", PruneRequester(hub)
        self._unchecked: list[str] = []
        self._awaited: set[str] = set()  # The UIDs of works.

    async def lists(self) -> Sequence[KeptObjects]:
        return list(filter(self._is_selected, await kept_lists(self._hub, labels=self._labels)))

    async def begin(self) -> None:
        """Call it before the add-on is deleted, while its works are there to be read."""
        works = list(filter(self._is_selected, await self._hub.list(WORKS, labels=self._labels)))
        self._unchecked = describe_unchecked(works, delete_data=self._delete_data)
        self._awaited = {work.metadata.uid for work in works if self._delete_data or fallbacks_of(work)}
        if self._delete_data:
            await self._pruner.step(await self.lists())

    async def wait(self, timeout: float) -> list[str]:
        """Returns a line for each object that stays."""
        deadline = clock.monotonic() + timeout
        while True:
            works = await self._hub.list(WORKS.seen_as(Object), labels=self._labels) if self._awaited else []
            pending: list[Object] = [work for work in works if work.metadata.uid in self._awaited]
            lists = await self.lists()  # After the works: an agent lists what it keeps before it lets one go.
            with suppress(Conflict, NotFound):
                pending += await self._pruner.step(lists) if self._delete_data else []
                if not pending:
                    return sorted({*describe_listed(lists), *self._unchecked})
            if clock.monotonic() >= deadline:
                clusters = listed(sorted({obj.metadata.namespace for obj in pending or lists}))
                raise MusterError(
                    f"the objects of {self._name} are still being removed from {clusters}; are the agents running?"
                )
            await clock.sleep(POLL_SECONDS)

    def _is_selected(self, obj: Object) -> bool:
        return self._clusters is None or obj.metadata.namespace in self._clusters
