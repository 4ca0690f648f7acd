"""Creates, changes and removes sources and notifiers, each with a Secret of its own for what it was given."""

import secrets
from collections.abc import Mapping
from typing import Any, TypeVar

from muster.admin.waiting import watch_until
from muster.api.builtin import SECRETS
from muster.api.conditions import find
from muster.api.meta import Json, Model, Object, Resource
from muster.api.release import GROUP
from muster.api.source import CREDENTIAL_HOST, FETCH_REQUESTED, READY, SOURCES, SYNCED, Source
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.patch import difference
from muster.runtime.informer import Informer
from muster.runtime.reflector import version_of

KEYS_TYPE = f"{GROUP}/keys"
Found = TypeVar("Found", bound=Object)


def own_secret(resource: Resource[Any], name: str) -> str:
    return f"{resource.kind.lower()}.{name}"


async def get(hub: Client, resource: Resource[Found], name: str, namespace: str) -> Found:
    if found := await hub.find(resource, name, namespace):
        return found
    noun = resource.kind.lower()
    raise MusterError(f"there is no {noun} {name!r} in {namespace}; see `muster {noun} list`")


async def save_keys(
    hub: Client,
    resource: Resource[Any],
    name: str,
    namespace: str,
    keys: Mapping[str, bytes | None],
    host: str = "",
) -> None:
    """None removes a key. With `host`, the credentials go to no other, whatever the address is changed to."""
    if not keys:
        return
    secret, metadata = own_secret(resource, name), {"annotations": {CREDENTIAL_HOST: host}} if host else {}
    given = {key: data for key, data in keys.items() if data is not None}
    try:
        await hub.create(SECRETS, SECRETS.body(secret, namespace, metadata, type=KEYS_TYPE, data=given))
    except Conflict:
        await hub.patch(SECRETS, secret, namespace, {"metadata": metadata, "data": keys})


async def create(
    hub: Client,
    resource: Resource[Found],
    name: str,
    namespace: str,
    spec: Model,
    keys: Mapping[str, bytes | None],
    host: str = "",
) -> Found:
    body = resource.body(name, namespace, spec=spec)
    try:
        await hub.create(resource, body, dryRun="All")
    except Conflict:
        noun = resource.kind.lower()
        fix = "change it with `muster source update`" if resource is SOURCES else "remove it first"
        raise MusterError(f"there is a {noun} {name} already; {fix}") from None
    if keys:  # An earlier one's must not go to the new address with them.
        await _delete_keys(hub, resource, name, namespace)
    await save_keys(hub, resource, name, namespace, keys, host)
    return await hub.create(resource, body)


async def remove(hub: Client, resource: Resource[Found], obj: Found) -> None:
    await hub.delete(resource, obj)
    others = [
        x.spec for x in await hub.list(SOURCES, obj.metadata.namespace) if x.metadata.uid != obj.metadata.uid
    ]
    in_use = {
        name for x in others for name in (x.credentials, x.trusted_keys, x.decryption_keys, x.webhook_secret)
    }
    if own_secret(resource, obj.name) not in in_use:
        await _delete_keys(hub, resource, obj.name, obj.metadata.namespace)


async def _delete_keys(hub: Client, resource: Resource[Any], name: str, namespace: str) -> None:
    fields = f"metadata.name={own_secret(resource, name)},type={KEYS_TYPE}"
    for secret in await hub.list(SECRETS.seen_as(Object), namespace, fields=fields):
        await hub.delete(SECRETS.seen_as(Object), secret)


async def fetch(
    hub: Client, source: Source, timeout: float, spec: Model | None = None, annotations: Json | None = None
) -> Source:
    """Has the hub look now, perhaps with a new spec, and returns the source once it has."""
    name, namespace, token = source.name, source.metadata.namespace, secrets.token_hex(8)
    patch: Json = {
        "metadata": {
            "annotations": {FETCH_REQUESTED: token} | (annotations or {}),
            "uid": source.metadata.uid,
        }
    }
    if spec and (changes := difference(source.spec, spec)):
        patch["spec"] = changes
    written, informer = (
        await hub.patch(SOURCES, name, namespace, patch),
        Informer(hub, SOURCES, namespace, name=name),
    )

    def obstacle() -> str:
        if (latest := informer.get(source.key)) is None:
            raise MusterError(f"the source {name} has been removed meanwhile")
        # A later request stands for this one too.
        is_done = version_of(latest) >= version_of(
            written
        ) and latest.status.handled == latest.metadata.annotations.get(FETCH_REQUESTED)
        return (
            ""
            if is_done and latest.status.observed_generation == latest.metadata.generation
            else "the hub has not fetched it; is `muster hub` running?"
        )

    await watch_until(informer, obstacle, timeout)
    return informer.get(source.key) or written


def problem_of(source: Source) -> str:
    """Empty if it is fetched and synced."""
    conditions = filter(None, (find(source.status.conditions, type) for type in (READY, SYNCED)))
    return next((condition.message for condition in conditions if condition.status != "True"), "")
