"""Predicts the result of applying a manifest, by a server-side dry run."""

from muster.agent.work.resolver import ResolvedManifest
from muster.api.meta import Json
from muster.api.work import ServerSideApply
from muster.kube.client import Client


async def preview_apply(client: Client, manifest: ResolvedManifest, live: Json | None) -> Json:
    """The object as it would be after the apply. Changes nothing, and raises the error that the apply would."""
    if manifest.error:
        raise manifest.error
    assert manifest.resource is not None, "a manifest without a resource has an error"
    if live is not None and manifest.strategy.type in ("CreateOnly", "ReadOnly"):
        return live
    settings = manifest.strategy.server_side_apply or ServerSideApply(force=True)
    response = await client.apply(
        manifest.resource,
        manifest.body,
        force=settings.force,
        fieldManager=settings.field_manager,
        dryRun="All",
    )
    return response.json()
