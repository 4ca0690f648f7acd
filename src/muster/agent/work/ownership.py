"""How a live object shows whose it is, that it was kept, or that someone has paused it.

An AppliedManifestWork owns its objects, so the garbage collector deletes them if it is deleted in the foreground or
by force. An object that may hold data therefore gets a second owner, the anchor: the Namespace kube-system, which
cannot be deleted. The collector never deletes an object that still has an owner.
"""

from muster.agent.work.applied_work import is_work_owner
from muster.agent.work.data import STATEFUL_SETS, VOLUME_CLAIMS, VOLUMES, deletes_its_claims, is_stateful_set
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.kept import KEPT_FROM
from muster.api.meta import Json
from muster.api.release import PAUSED
from muster.api.work import FIELD_MANAGER
from muster.kube.client import Client
from muster.manifests.kinds import group_kind, is_custom
from muster.manifests.managed_fields import managers_of

_ANCHOR = {"apiVersion": NAMESPACES.api_version, "kind": NAMESPACES.kind, "name": "kube-system"}
_MAY_HOLD_DATA = {
    (resource.group, resource.kind) for resource in (VOLUME_CLAIMS, VOLUMES, STATEFUL_SETS, NAMESPACES, CRDS)
}


class Anchor:
    """Reads the anchor's UID once, when the first object needs it."""

    def __init__(self, client: Client) -> None:
        self._client, self._uid = client, ""

    async def reference(self) -> Json:
        self._uid = self._uid or (await self._client.get(NAMESPACES, _ANCHOR["name"])).metadata.uid
        return _ANCHOR | {"uid": self._uid}


def is_anchor(reference: Json) -> bool:
    return _ANCHOR.items() <= reference.items()


def may_hold_data(group: str, kind: str) -> bool:
    """Whether objects of the kind are data, or can come to hold some."""
    return is_custom(group) or (group, kind) in _MAY_HOLD_DATA


def needs_anchor(live: Json) -> bool:
    if is_stateful_set(live):
        return deletes_its_claims(live)
    is_the_anchor = (live["kind"], live["metadata"]["name"]) == (_ANCHOR["kind"], _ANCHOR["name"])
    return may_hold_data(*group_kind(live)) and not is_the_anchor


def owners_of(live: Json) -> list[Json]:
    return live["metadata"].get("ownerReferences") or []


def annotation_of(obj: Json, key: str) -> str:
    return str((obj["metadata"].get("annotations") or {}).get(key, ""))


def has_work_owner(live: Json) -> bool:
    return any(map(is_work_owner, owners_of(live)))


def lost_its_owner(live: Json) -> bool:
    """Whether the garbage collector has taken its AppliedManifestWork away, and left only the anchor."""
    return any(map(is_anchor, owners_of(live))) and not has_work_owner(live)


def is_owned_by(live: Json, applied_work_uid: str) -> bool:
    return any(owner["uid"] == applied_work_uid for owner in owners_of(live)) or lost_its_owner(live)


def is_reclaimable(live: Json) -> bool:
    """Whether it was a work's own, so that a work which names it owns it even under keep-adopted."""
    return bool(annotation_of(live, KEPT_FROM)) or lost_its_owner(live)


def owners_without(live: Json, applied_work_uid: str) -> list[Json]:
    """Its owners once this AppliedManifestWork lets go of it. The anchor leaves with the last work."""
    others = [owner for owner in owners_of(live) if owner["uid"] != applied_work_uid]
    return others if any(map(is_work_owner, others)) else [owner for owner in others if not is_anchor(owner)]


async def owners_with(live: Json, owner: Json, anchor: Anchor) -> list[Json]:
    """Its owners once this AppliedManifestWork owns it, with the anchor if it needs that."""
    owners = owners_of(live)
    if all(present["uid"] != owner["uid"] for present in owners):
        owners = [*owners, owner]
    if needs_anchor(live) and not any(map(is_anchor, owners)):
        owners = [*owners, await anchor.reference()]
    return owners


def is_paused_at_cluster(live: Json) -> bool:
    """An annotation that came from the manifest does not count, or no later manifest could take it back."""
    if annotation_of(live, PAUSED) != "true":
        return False
    managers = managers_of(live, ("metadata", "annotations", PAUSED))
    return not managers or not all(manager.startswith(FIELD_MANAGER) for manager in managers)
