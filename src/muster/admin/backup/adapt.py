"""Pure: the order in which saved objects are created, and what must change in each on the way.

A new object gets a new UID and starts at generation 1. Whatever names the old ones has to follow, or the garbage
collector deletes dependents, and controllers take finished work for unfinished.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgspec

from muster.admin.backup.archive import Saved
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.kubeadm import ID_LABEL, KUBEADM_CLUSTERS, REQUEST_PREFIX, RequestType
from muster.api.meta import Json, Resource
from muster.api.operation import OPERATIONS, TASKS, NodeTask, Operation
from muster.hub.addons import delivery
from muster.hub.kubeadm.controller import INTENT
from muster.releases import stamps as releases
from muster.works import template

_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UID_FIELD = re.compile(r"(\buid|UID|Uid)s?$")
_OWN_GENERATION = "observedGeneration", "plannedGeneration"
# What is delivered to clusters stays as it is to the byte: any change could restart a workload.
_PAYLOADS = "manifests", "data", "binaryData", "parameters"
_KEPT_METADATA = "name", "namespace", "labels", "annotations", "finalizers"


def without_leaving(objects: Sequence[Saved]) -> list[Saved]:
    """Leaves out what was being deleted, and what would have gone with it."""
    gone = {each.uid for each in objects if each.object.deleting}
    ending = {x.object.name for x in objects if x.resource.kind == NAMESPACES.kind and x.object.deleting}
    gone |= {each.uid for each in objects if each.object.metadata.namespace in ending}
    while True:
        kept = [each for each in objects if each.uid not in gone]
        following = {each.uid for each in kept if (owners := _owners(each)) and owners <= gone}
        if not following:
            return kept
        gone |= following


def waves(objects: Sequence[Saved]) -> list[list[Saved]]:
    """Each object comes after those whose UIDs it holds, outside its status. Within a wave, the oldest is first."""
    ordered = sorted(objects, key=lambda each: each.object.metadata.creation_timestamp or "")
    frame = [each for each in ordered if each.resource.full_name in (NAMESPACES.full_name, CRDS.full_name)]
    left = {each.uid: each for each in ordered}
    for each in frame:
        del left[each.uid]
    needs = {uid: (_mentions(each) & left.keys()) - {uid} for uid, each in left.items()}
    result = [frame]
    while left:
        wave = [each for uid, each in left.items() if not any(x in left for x in needs[uid])]
        # In a circle, owners still come first if they can.
        wave = wave or [each for each in left.values() if not any(x in left for x in _owners(each))]
        result.append(wave or list(left.values())[:1])
        for each in result[-1]:
            del left[each.uid]
    return result


def body(saved: Saved, uids: Mapping[str, str], owners: list[Json]) -> Json:
    """What to create. `uids` maps old to new."""
    old = saved.object.json()
    new: Json = {key: value for key, value in old.items() if key not in ("metadata", "status")}
    metadata = {key: old["metadata"][key] for key in _KEPT_METADATA if key in old["metadata"]}
    for key in ("labels", "annotations"):
        metadata[key] = _translated(metadata.get(key, {}), uids)
    metadata["annotations"] |= stamps(saved, 1)
    for type in open_requests(saved):
        del metadata["annotations"][REQUEST_PREFIX + type]
    new |= _translated(new, uids) | {"metadata": metadata | {"ownerReferences": owners}}
    if saved.resource.kind == "ServiceAccount":
        new.pop("secrets", None)
    if is_unfinished(saved, OPERATIONS) or is_unfinished(saved, TASKS):
        # The machines have moved on since. Its remaining steps, such as a reset, need a person's word.
        new["spec"]["cancel"] = True
    return new


def is_unfinished(saved: Saved, kind: Resource[Operation] | Resource[NodeTask]) -> bool:
    return saved.resource.full_name == kind.full_name and not kind.decode(saved.object.text).ended


def open_requests(saved: Saved) -> list[str]:
    """One-off requests that had no answer yet. They have probably had one since, and one of them restores etcd."""
    if saved.resource.full_name != KUBEADM_CLUSTERS.full_name:
        return []
    cluster = KUBEADM_CLUSTERS.decode(saved.object.text)
    return [type for type in get_args(RequestType) if cluster.request(type)]


def with_intents_rebased(objects: Sequence[Saved]) -> list[Saved]:
    """An operation notes which generation of its cluster it is for. By that, a failed one is not made again."""
    kind = KUBEADM_CLUSTERS
    clusters = [kind.decode(x.object.text) for x in objects if x.resource.full_name == kind.full_name]
    generations = {each.id: each.metadata.generation for each in clusters}

    def rebased(saved: Saved) -> Saved:
        meta = saved.object.metadata
        if saved.resource.full_name != OPERATIONS.full_name or meta.labels.get(ID_LABEL) not in generations:
            return saved
        try:
            intent = msgspec.json.decode(meta.annotations.get(INTENT, ""), type=Json)
        except msgspec.DecodeError:
            return saved
        intent["generation"] = int(intent.get("generation") == generations[meta.labels[ID_LABEL]])
        whole = saved.object.json()
        whole["metadata"]["annotations"][INTENT] = msgspec.json.encode(intent).decode()
        return Saved(saved.resource, saved.resource.decode(msgspec.json.encode(whole)))

    return [rebased(each) for each in objects]


def stamps(saved: Saved, generation: int) -> dict[str, str]:
    """The annotations in which the hub notes the generation that it wrote. One that was void stays void."""
    meta = saved.object.metadata
    result: dict[str, str] = {}
    for stamp in filter(None, [template.last_stamp(saved.object), releases.last_stamp(saved.object)]):
        now = generation if stamp.generation == meta.generation else 0
        result |= stamp.annotation_at(now)
    if text := meta.annotations.get(delivery.STAMP):
        rest, _, noted = text.rpartition(":")
        result[delivery.STAMP] = f"{rest}:{generation if noted == str(meta.generation) else 0}"
    return result


def status(saved: Saved, uids: Mapping[str, str], generation: int) -> Json:
    if saved.resource.full_name in (NAMESPACES.full_name, CRDS.full_name):
        return {}  # Kubernetes writes these.
    old = saved.object.json().get("status") or {}
    rebased: Json = _rebased(_translated(old, uids), saved.object.metadata.generation, generation)
    return rebased


def _rebased(value: Any, old: int, new: int) -> Any:
    """A condition about an earlier generation is dropped, since no number could mark it as that."""
    if isinstance(value, list):
        return [_rebased(each, old, new) for each in value if not _is_outdated(each, old)]
    if not isinstance(value, dict):
        return value
    return {
        key: (new if each == old else 0) if key in _OWN_GENERATION else _rebased(each, old, new)
        for key, each in value.items()
    }


def _is_outdated(entry: Any, generation: int) -> bool:
    is_condition = isinstance(entry, dict) and "type" in entry and "status" in entry
    return is_condition and entry.get("observedGeneration", 0) not in (0, generation)


def _translated(value: Any, uids: Mapping[str, str], named: bool = False) -> Any:
    """Only where a field's name, or the text, says that it is a UID. One that serves as a lasting id stays."""
    if isinstance(value, str):
        return (
            _UID.sub(lambda found: uids.get(found[0], found[0]), value) if named or "UID" in value else value
        )
    if isinstance(value, list):
        return [_translated(each, uids, named) for each in value]
    if isinstance(value, dict):
        return {
            key: each if key in _PAYLOADS else _translated(each, uids, named or bool(_UID_FIELD.search(key)))
            for key, each in value.items()
        }
    return value


def _mentions(saved: Saved) -> set[str]:
    whole = saved.object.json()
    whole.pop("status", None)
    return set(_UID.findall(msgspec.json.encode(whole).decode())) | _owners(saved)


def _owners(saved: Saved) -> set[str]:
    return {each.uid for each in saved.object.metadata.owner_references}
