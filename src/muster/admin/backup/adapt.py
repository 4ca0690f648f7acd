"""Rewrites saved objects for the API server that they are restored to.

A new object gets a new UID and starts at generation 1. References to the old values must be updated, or the
garbage collector deletes dependents, and controllers mistake finished work for unfinished.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import msgspec

from muster.admin.backup.ordering import UID
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.kubeadm import ID_LABEL, INTENT, KUBEADM_CLUSTERS, REQUEST_PREFIX, RequestType
from muster.api.meta import Json, Resource
from muster.api.operation import OPERATIONS, TASKS, NodeTask, Operation
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import APPLIED, RESTORED, WORKS
from muster.backups.archive import SavedObject
from muster.releases import stamps as releases
from muster.works import spec_stamp, template
from muster.works.restored import is_as_restored

_UID_FIELD = re.compile(r"(\buid|UID|Uid)s?$")
_GENERATION_FIELDS = "observedGeneration", "plannedGeneration"
# What is delivered to clusters is kept byte for byte: any change could restart a workload.
_PAYLOAD_FIELDS = "manifests", "data", "binaryData", "parameters"
_KEPT_METADATA = "name", "namespace", "labels", "annotations", "finalizers"


def creation_body(saved: SavedObject, uids: Mapping[str, str], owners: list[Json]) -> Json:
    """The object to create. `uids` maps old UIDs to new ones."""
    old = saved.object.json()
    new: Json = {key: value for key, value in old.items() if key not in ("metadata", "status")}
    metadata = {key: old["metadata"][key] for key in _KEPT_METADATA if key in old["metadata"]}
    for key in ("labels", "annotations"):
        metadata[key] = _with_new_uids(metadata.get(key, {}), uids)
    metadata["annotations"].pop(RESTORED, None)
    metadata["annotations"] |= generation_annotations(saved, 1)
    for type in open_requests(saved):
        del metadata["annotations"][REQUEST_PREFIX + type]
    new |= _with_new_uids(new, uids) | {"metadata": metadata | {"ownerReferences": owners}}
    if saved.resource.kind == "ServiceAccount":
        new.pop("secrets", None)
    if is_unfinished(saved, OPERATIONS) or is_unfinished(saved, TASKS):
        # The machines have changed since the backup. Remaining steps, such as a reset, need a person's approval.
        new["spec"]["cancel"] = True
    return new


def is_unfinished(saved: SavedObject, kind: Resource[Operation] | Resource[NodeTask]) -> bool:
    return saved.resource.full_name == kind.full_name and not kind.decode(saved.object.text).ended


def open_requests(saved: SavedObject) -> list[str]:
    """A KubeadmCluster's unanswered one-off requests. They have probably run since, and one type restores etcd."""
    if saved.resource.full_name != KUBEADM_CLUSTERS.full_name:
        return []
    cluster = KUBEADM_CLUSTERS.decode(saved.object.text)
    return [type for type in get_args(RequestType) if cluster.request(type)]


def with_intents_rebased(objects: Sequence[SavedObject]) -> list[SavedObject]:
    """Updates the cluster generation that each operation records, which keeps a failed one from being recreated."""
    kind = KUBEADM_CLUSTERS
    clusters = [
        kind.decode(saved.object.text) for saved in objects if saved.resource.full_name == kind.full_name
    ]
    generations = {cluster.id: cluster.metadata.generation for cluster in clusters}

    def rebased(saved: SavedObject) -> SavedObject:
        meta = saved.object.metadata
        if saved.resource.full_name != OPERATIONS.full_name or meta.labels.get(ID_LABEL) not in generations:
            return saved
        try:
            intent = msgspec.json.decode(meta.annotations.get(INTENT, ""), type=Json)
        except msgspec.DecodeError:
            return saved
        intent["generation"] = int(intent.get("generation") == generations[meta.labels[ID_LABEL]])
        body = saved.object.json()
        body["metadata"]["annotations"][INTENT] = msgspec.json.encode(intent).decode()
        return SavedObject(saved.resource, saved.resource.decode(msgspec.json.encode(body)))

    return [rebased(saved) for saved in objects]


def generation_annotations(saved: SavedObject, generation: int) -> dict[str, str]:
    """The annotations in which the hub records the generation that it wrote. An outdated one stays outdated."""
    meta = saved.object.metadata
    result = {RESTORED: str(generation)} if _may_be_outdated(saved) else {}
    for stamp in filter(
        None,
        [
            spec_stamp.last_stamp(saved.object),
            template.last_stamp(saved.object),
            releases.last_stamp(saved.object),
        ],
    ):
        rebased = generation if stamp.generation == meta.generation else 0
        result |= stamp.annotation_at(rebased)
    return result


def _may_be_outdated(saved: SavedObject) -> bool:
    """Whether it is a work that its cluster has had, or something from which the hub writes such works."""
    if saved.resource.full_name == WORKS.full_name:
        conditions = (saved.object.json().get("status") or {}).get("conditions") or []
        return any(entry.get("type") == APPLIED for entry in conditions) or is_as_restored(saved.object)
    return saved.resource.full_name in (REPLICA_SETS.full_name, MANAGEMENT_ADDONS.full_name, ADDONS.full_name)


def restored_status(saved: SavedObject, uids: Mapping[str, str], generation: int) -> Json:
    if saved.resource.full_name in (NAMESPACES.full_name, CRDS.full_name):
        return {}  # Kubernetes writes these.
    old = saved.object.json().get("status") or {}
    rebased: Json = _with_new_generation(
        _with_new_uids(old, uids), saved.object.metadata.generation, generation
    )
    return rebased


def _with_new_generation(value: Any, old: int, new: int) -> Any:
    """Updates observed generations. A condition about an earlier one is dropped: no number could mark it so."""
    if isinstance(value, list):
        return [_with_new_generation(item, old, new) for item in value if not _is_outdated(item, old)]
    if not isinstance(value, dict):
        return value
    return {
        key: (new if item == old else 0)
        if key in _GENERATION_FIELDS
        else _with_new_generation(item, old, new)
        for key, item in value.items()
    }


def _is_outdated(entry: Any, generation: int) -> bool:
    is_condition = isinstance(entry, dict) and "type" in entry and "status" in entry
    return is_condition and entry.get("observedGeneration", 0) not in (0, generation)


def _with_new_uids(value: Any, uids: Mapping[str, str], in_uid_field: bool = False) -> Any:
    """Replaces UIDs where the field's name or the text calls them that. One that serves as a permanent id stays."""
    if isinstance(value, str):
        return (
            UID.sub(lambda match: uids.get(match[0], match[0]), value)
            if in_uid_field or "UID" in value
            else value
        )
    if isinstance(value, list):
        return [_with_new_uids(item, uids, in_uid_field) for item in value]
    if isinstance(value, dict):
        return {
            key: item
            if key in _PAYLOAD_FIELDS
            else _with_new_uids(item, uids, in_uid_field or bool(_UID_FIELD.search(key)))
            for key, item in value.items()
        }
    return value
