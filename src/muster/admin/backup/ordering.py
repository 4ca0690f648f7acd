"""Decides which saved objects are restored, and in which order."""

import re
from collections.abc import Sequence

import msgspec

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.source import SOURCES
from muster.backups.archive import SavedObject

UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def without_terminating(objects: Sequence[SavedObject]) -> list[SavedObject]:
    """Leaves out the objects that were being deleted, and those that would have been deleted with them."""
    terminating = [saved for saved in objects if saved.object.deleting]
    namespaces = {saved.object.name for saved in terminating if saved.resource.kind == NAMESPACES.kind}
    gone = {saved.uid for saved in terminating}
    gone |= {saved.uid for saved in objects if saved.object.metadata.namespace in namespaces}
    while True:
        kept = [saved for saved in objects if saved.uid not in gone]
        dependents = {saved.uid for saved in kept if (owners := _owner_uids(saved)) and owners <= gone}
        if not dependents:
            return kept
        gone |= dependents


def creation_waves(objects: Sequence[SavedObject]) -> list[list[SavedObject]]:
    """Groups the objects so that each comes after those whose UIDs it holds outside its status.

    Namespaces and CRDs come first, and Sources last, since the hub creates what they define if that is missing.
    Within a wave, the oldest object is first.
    """
    ordered = sorted(objects, key=lambda saved: saved.object.metadata.creation_timestamp or "")
    first = [saved for saved in ordered if saved.resource.full_name in (NAMESPACES.full_name, CRDS.full_name)]
    remaining = {saved.uid: saved for saved in ordered}
    last = [saved for saved in ordered if saved.resource.full_name == SOURCES.full_name]
    for saved in (*first, *last):
        del remaining[saved.uid]
    needs = {uid: (_referenced_uids(saved) & remaining.keys()) - {uid} for uid, saved in remaining.items()}
    waves = [first]
    while remaining:
        wave = [saved for uid, saved in remaining.items() if remaining.keys().isdisjoint(needs[uid])]
        # In a cycle, owners still come first if they can.
        wave = wave or [
            saved for saved in remaining.values() if remaining.keys().isdisjoint(_owner_uids(saved))
        ]
        waves.append(wave or list(remaining.values())[:1])
        for saved in waves[-1]:
            del remaining[saved.uid]
    return [*waves, last] if last else waves


def _referenced_uids(saved: SavedObject) -> set[str]:
    body = saved.object.json()
    body.pop("status", None)
    return set(UID.findall(msgspec.json.encode(body).decode())) | _owner_uids(saved)


def _owner_uids(saved: SavedObject) -> set[str]:
    return {owner.uid for owner in saved.object.metadata.owner_references}
