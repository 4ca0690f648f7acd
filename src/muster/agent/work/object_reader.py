"""Reads an object that a record names, whose API version or whole kind may be gone since."""

from contextlib import suppress

from muster.agent.work.resolver import ObjectRef
from muster.agent.work.tracker import ObjectTracker, TrackedObject
from muster.api.builtin import CRDS
from muster.kube.absence import NotServed, find_strictly
from muster.kube.discovery import Discovery


class ObjectReader:
    def __init__(self, tracker: ObjectTracker, discovery: Discovery) -> None:
        self.tracker, self.client, self.discovery = tracker, tracker.client, discovery

    async def read(self, subscriber: str, ref: ObjectRef, version: str) -> TrackedObject | None:
        """Tracks and reads the object at any version that is served. None if its resource does not exist."""
        if resource := await self.discovery.by_plural(ref.group, version, ref.resource):
            tracked = self.tracker.track(subscriber, resource, ref.name, ref.namespace)
            with suppress(NotServed):
                await tracked.read()
                return tracked
        if (resource := await self.discovery.current(ref.group, ref.resource)) is None:
            # The discovery data of a server that is starting is incomplete.
            if await find_strictly(self.client, CRDS, f"{ref.resource}.{ref.group}".rstrip(".")):
                raise NotServed("its CRD exists, but no version of it is served")
            return None
        tracked = self.tracker.track(subscriber, resource, ref.name, ref.namespace)
        await tracked.read()
        return tracked
