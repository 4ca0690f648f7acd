"""Predicts the result of applying a manifest, by sending the apply's own requests as server-side dry runs."""

import secrets
from typing import Any

from muster.agent.work.applied_work import is_work_owner
from muster.agent.work.autoscalers import AutoscalerFinder
from muster.agent.work.object_writer import ObjectWriter, Replacement, terminating_error
from muster.agent.work.ownership import is_paused_at_cluster
from muster.agent.work.resolver import ResolvedManifest
from muster.agent.work.tracker import WRITE_ATTEMPTS
from muster.agent.work.write_requests import WriteRequests, with_metadata
from muster.api.meta import Json
from muster.kube.client import Client
from muster.kube.errors import ApiError, Conflict
from muster.manifests.update_strategy import create_body


async def preview_apply(
    client: Client, manifest: ResolvedManifest, live: Json | None, writer: Client | None = None
) -> Json:
    """The object as it would be after the apply. Changes nothing, and raises the error that the apply would.

    `live` must be whole, with managedFields. An object that would be replaced comes back with another UID, or none.
    The work's own owner reference is not predicted.
    """
    if manifest.error:
        raise manifest.error
    assert manifest.resource is not None, "a manifest without a resource has an error"
    if manifest.strategy.type == "ReadOnly" or manifest.retained:
        return live or manifest.body
    requests = WriteRequests(client, writer or client, manifest.resource, None)
    for _ in range(WRITE_ATTEMPTS - 1):
        try:
            return await _preview(requests, manifest, live)
        except Conflict as error:
            if error.caused_by("FieldManagerConflict"):
                raise
        current = await client.find(manifest.resource, manifest.name, manifest.namespace)
        live = current.json() if current else None
    return await _preview(requests, manifest, live)


async def _preview(requests: WriteRequests, manifest: ResolvedManifest, live: Json | None) -> Json:
    writer = ObjectWriter(requests, manifest, AutoscalerFinder())
    if live is None:
        return await writer.create([])
    live = {key: manifest.body[key] for key in ("apiVersion", "kind")} | live
    if live["metadata"].get("deletionTimestamp"):
        raise terminating_error(live)
    if manifest.strategy.type == "CreateOnly" or is_paused_at_cluster(live):
        return live
    owners = live["metadata"].get("ownerReferences", [])
    sole_owner = manifest.owned and len(list(filter(is_work_owner, owners))) == 1
    desired = await writer.desired_state(live)
    result = await writer.update(desired, live, owners, sole_owner=sole_owner, changed=True)
    if isinstance(result, Replacement):
        return await _preview_creation(requests, result.body or create_body(manifest.body))
    return result


async def _preview_creation(requests: WriteRequests, body: Json) -> Json:
    """The name is still taken, so the server fills in its defaults under another."""
    stand_in = f"preview-{secrets.token_hex(8)}"
    try:
        created = await requests.create(with_metadata(body, name=stand_in))
    except ApiError:  # The old object holds something else that it needs, such as a node port.
        return body
    renamed: Json = _substitute(created, stand_in, body["metadata"]["name"])
    return renamed


def _substitute(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _substitute(child, old, new) for key, child in value.items()}
    if isinstance(value, list):
        return [_substitute(item, old, new) for item in value]
    return new if value == old else value
