"""Runs the applier on one manifest, without a hub, and checks each write against its preview."""

import asyncio
import copy
import json

import msgspec

from muster.agent.work.apply_preview import preview_apply
from muster.agent.work.object_applier import ApplyState, ObjectApplier
from muster.agent.work.resolver import ManifestResolver
from muster.agent.work.tracker import ObjectTracker
from muster.api.work import DEFAULT_STRATEGY, WORKS
from muster.errors import MusterError
from muster.kube.discovery import Discovery
from tests.support.objects import read, work
from tests.support.waiting import eventually

AS_RELEASE = {DEFAULT_STRATEGY: "ServerSideApply"}
_OWNER = {"apiVersion": "v1", "kind": "Unused", "name": "unused", "uid": "unused"}


class Applying:
    """Objects are orphaned, because no AppliedManifestWork exists to own them."""

    def __init__(self, client, background):
        self._client, self._tracker = client, ObjectTracker(client)
        background.start(self._tracker.run())
        self.state = ApplyState()

    def restart(self):
        self.state = ApplyState()

    async def apply(self, body, *others, annotations=AS_RELEASE):
        """Returns the live object. `others` are in the same work, and are not applied."""
        document = work("w", "c", [body, *others], deleteOption={"propagationPolicy": "Orphan"})
        document["metadata"]["annotations"] = annotations
        resolver = ManifestResolver(Discovery(self._client))
        manifest, *_ = await resolver.resolve(WORKS.decode(msgspec.json.encode(document)))
        if manifest.error:
            raise manifest.error
        address = manifest.resource, manifest.name, manifest.namespace
        before = await self._client.find(*address)
        if before and body["kind"] == "Deployment":
            before = await eventually(lambda: self._settled(address))
        try:
            predicted = content(await preview_apply(self._client, manifest, before and before.json()))
        except MusterError as error:
            predicted = error
        after_preview = await self._client.find(*address)
        assert (after_preview and content(after_preview.json())) == (before and content(before.json()))

        tracked = self._tracker.track("w", *address)
        tracked.synced_at = None
        applier = ObjectApplier(manifest, tracked, self.state, _OWNER, keep_adopted=False)
        failure = None
        try:
            await applier.apply(probably_absent=False, finished=False)
        except MusterError as error:
            failure = error
        if failure:
            assert str(predicted) == str(failure), f"predicted {predicted}, but got {failure}"
            raise failure
        live = await read(self._client, *address)
        assert predicted == content(live)
        return live

    async def _settled(self, address):
        """The Deployment controller writes several times after each change, which could outlast an apply's attempts."""
        document = await self._client.get(*address)
        status, wanted = document.json().get("status", {}), document.json()["spec"]["replicas"]
        assert status.get("observedGeneration") == document.metadata.generation
        assert status.get("replicas", 0) >= wanted
        return document


def content(obj):
    """What a manifest decides, without what the server allocates and what tools and controllers note down."""
    result = copy.deepcopy({key: value for key, value in obj.items() if key not in ("status", "metadata")})
    annotations = obj["metadata"].get("annotations", {})
    result["annotations"] = {key: value for key, value in annotations.items() if "kubernetes.io/" not in key}
    result["labels"] = obj["metadata"].get("labels", {})
    if obj["kind"] == "Service":
        for part in result["spec"], *result["spec"].get("ports", []):
            allocated = part.keys() & {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"}
            part.update(dict.fromkeys(allocated, "allocated"))
    return result


async def run(*command, stdin=None):
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate(json.dumps(stdin).encode() if stdin else b"")
    assert process.returncode == 0, output.decode()
