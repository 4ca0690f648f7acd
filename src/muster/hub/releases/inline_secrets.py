"""Takes the values of Secrets out of a Release, which more people may read than may read Secrets."""

from contextlib import suppress

import msgspec

from muster.api.meta import Document, Json
from muster.api.release import RELEASES, Release
from muster.kube.client import Client
from muster.releases import store
from muster.releases.withheld import inline_parts, without_secrets

KUBECTL_COPY = "kubectl.kubernetes.io/last-applied-configuration"
_WHOLE = RELEASES.seen_as(Document)


async def withhold_secrets(hub: Client, release: Release) -> bool:
    """Returns whether it had any. The watch then reports the changed spec."""
    if not (release.spec.manifests or release.spec.patches):
        return False
    if without_secrets(inline_parts(release.spec))[1] is None:
        return False
    live = await hub.get(_WHOLE, release.name, release.metadata.namespace)
    body = live.json()
    spec, packed = without_secrets(body["spec"])
    if packed is None:
        return True
    await store.save(hub, release.name, release.metadata.namespace, packed)
    patch: Json = {"spec": {key: spec[key] for key in ("manifests", "patches") if key in spec}}
    if KUBECTL_COPY in live.metadata.annotations:
        patch["metadata"] = {
            "annotations": {KUBECTL_COPY: _scrubbed(live.metadata.annotations[KUBECTL_COPY])}
        }
    written = await hub.update(_WHOLE, live, patch)
    managers = body["metadata"].get("managedFields", [])
    if any(
        manager["operation"] == "Apply" for manager in managers
    ):  # Or its next apply would conflict with the hub.
        await hub.update(_WHOLE, written, {"metadata": {"managedFields": managers}})
    return True


def _scrubbed(copy: str) -> str | None:
    with suppress(msgspec.DecodeError, KeyError, TypeError, AttributeError):
        body = msgspec.json.decode(copy)
        return msgspec.json.encode(body | {"spec": without_secrets(body["spec"])[0]}).decode()
    return None
