"""Pure: which of one cluster's works may be written or deleted now, so that no object is lost on the way.

An object that moves is removed from its old work only after the agent has applied it in the new one.
Custom resources go before the controllers that hold their finalizers.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from muster.manifests.identity import Identity, title
from muster.manifests.kinds import is_custom
from muster.text import listed


@dataclass(frozen=True)
class WorkState:
    """A work as the API server has it."""

    objects: Sequence[Identity]
    current: bool = False  # It has its part of the revision.
    reported: bool = False  # The agent has reported on its current generation.
    acknowledged: Collection[Identity] = ()  # The objects that the agent has applied in that generation.
    deleting: bool = False
    blocked: str = ""  # What the agent says that a deletion is waiting for.


@dataclass
class NextWrites:
    # Objects on their way to another work. The old one must not write its old copy over the new.
    freeze: dict[int, list[Identity]] = field(default_factory=dict)
    write: list[int] = field(default_factory=list)
    delete: list[int] = field(default_factory=list)
    waiting: str = ""


def next_writes(works: Mapping[int, WorkState], parts: Mapping[int, Sequence[Identity]]) -> NextWrites:
    """`parts` are the objects that each work should have. With none, this removes everything."""
    target_of = {obj: number for number, part in parts.items() for obj in part}
    if terminating := [x for work in works.values() if work.deleting for x in work.objects if x in target_of]:
        return NextWrites(
            waiting=f"{title(terminating[0])} is still being deleted, and is created again after that"
        )
    writes = NextWrites(write=[number for number in parts if number not in works])
    dropped = {
        number: [obj for obj in work.objects if obj not in target_of] for number, work in works.items()
    }
    dropping_custom = {number for number, objects in dropped.items() if any(is_custom(x[0]) for x in objects)}
    unfinished = dropping_custom | {
        number
        for number, work in works.items()
        if work.current and any(is_custom(x[0]) for x in work.objects) and (work.blocked or not work.reported)
    }
    all_applied = all(
        n in works and works[n].current and len(works[n].acknowledged) == len(parts[n]) for n in parts
    )

    def has_arrived(which: Identity) -> bool:
        there = works.get(target_of[which])
        return bool(there and there.current and which in there.acknowledged)

    for number, work in sorted(works.items()):
        leaving = [obj for obj in work.objects if target_of.get(obj, number) != number]
        # Of two works that both mix custom resources with other objects, the later goes first.
        ahead = [
            n for n in sorted(unfinished) if n != number and (number not in dropping_custom or n > number)
        ]
        if work.deleting:
            writes.waiting = _why_waiting(work, work.objects)
        elif work.current:
            continue
        elif awaited := [obj for obj in leaving if not has_arrived(obj)]:
            writes.freeze[number] = leaving
            writes.waiting = writes.waiting or f"{title(awaited[0])} is moving to another work"
        elif ahead and not all(is_custom(obj[0]) for obj in dropped[number]):
            writes.waiting = writes.waiting or _why_waiting(works[ahead[0]], dropped[ahead[0]])
        elif number in parts:
            writes.write.append(number)
        elif all_applied or number in dropping_custom:
            writes.delete.append(number)
        else:
            writes.waiting = writes.waiting or "old objects stay until the new ones are applied"
    return writes


def _why_waiting(work: WorkState, objects: Sequence[Identity]) -> str:
    if work.blocked or not objects:
        return work.blocked or "its agent has not reported on this revision"
    return f"waiting for its agent to delete {listed(map(title, objects), 3)}"
