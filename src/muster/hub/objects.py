"""Creates, repairs and deletes the namespaces, RBAC objects and leases that the hub keeps for clusters and teams."""

from contextlib import suppress

from muster.api import builtin
from muster.api.meta import Json, T
from muster.api.work import WORK_FINALIZER
from muster.kube.errors import Conflict, NotFound
from muster.runtime.informer import Informer


async def ensure(informer: Informer[T], body: Json) -> T:
    """Creates the object, or repairs its labels, rules and subjects."""
    live = find_cached(informer, body)
    if live is None:
        try:
            return await informer.create(body)
        except Conflict:  # It lacks our label, or the cache is stale.
            live = await informer.client.get(informer.resource, *_name_and_namespace(body))
    if isinstance(live, builtin.Binding) and (live.deleting or live.role_ref != body["roleRef"]):
        await _delete(informer, live)  # A binding's role cannot be changed.
        return await informer.create(body)
    patch: Json = {
        key: body[key] for key in ("rules", "subjects") if key in body and getattr(live, key) != body[key]
    }
    if not body["metadata"]["labels"].items() <= live.metadata.labels.items():
        patch["metadata"] = {"labels": body["metadata"]["labels"]}
    return await informer.update(live, patch)


async def ensure_absent(informer: Informer[T], body: Json, *, bypass_cache: bool) -> None:
    """Deletes the object. Without `bypass_cache`, one that is not in the cache is assumed to be gone."""
    if bypass_cache:
        live = await informer.client.find(informer.resource, *_name_and_namespace(body))
    else:
        live = find_cached(informer, body)
    if live is not None:
        await _delete(informer, live)


async def _delete(informer: Informer[T], obj: T) -> None:
    with suppress(NotFound):
        if terminating := await informer.delete(obj):
            await informer.remove_finalizers(terminating, WORK_FINALIZER)


def _name_and_namespace(body: Json) -> tuple[str, str]:
    return body["metadata"]["name"], body["metadata"].get("namespace", "")


def find_cached(informer: Informer[T], body: Json) -> T | None:
    return informer.get(*_name_and_namespace(body))
