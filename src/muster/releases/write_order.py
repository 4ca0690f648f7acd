"""Pure: which of one cluster's works may be written or deleted now, so that no object is lost on the way.

A work lets an object go to another only once the cluster has acknowledged it there. Custom resources go before
the controllers that hold their finalizers.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from muster.manifests.identity import Identity, title
from muster.manifests.kinds import is_custom


@dataclass(frozen=True)
class WorkState:
    """A work as the API server has it."""

    objects: Sequence[Identity]
    current: bool = False  # It has its part of the revision.
    reported: bool = False  # The agent has had a pass over its present generation.
    acknowledged: Collection[Identity] = ()  # The objects that the agent applied in that pass.
    deleting: bool = False
    blocked: str = ""  # What the agent says that a deletion is waiting for.


@dataclass
class NextWrites:
    # Objects on their way to another work. The old one must not write its old copy over the new.
    freeze: dict[int, list[Identity]] = field(default_factory=dict)
    write: list[int] = field(default_factory=list)
    delete: list[int] = field(default_factory=list)
    waiting: str = ""


def next_writes(held: Mapping[int, WorkState], parts: Mapping[int, Sequence[Identity]]) -> NextWrites:
    """With no parts, this takes everything off the cluster."""
    home = {each: number for number, part in parts.items() for each in part}
    if doomed := [x for work in held.values() if work.deleting for x in work.objects if x in home]:
        return NextWrites(waiting=f"{title(doomed[0])} is still being deleted, and is made anew after that")
    moves = NextWrites(write=[number for number in parts if number not in held])
    dropped = {number: [each for each in work.objects if each not in home] for number, work in held.items()}
    shedding = {number for number, objects in dropped.items() if any(is_custom(x[0]) for x in objects)}
    unfinished = shedding | {
        number
        for number, work in held.items()
        if work.current and any(is_custom(x[0]) for x in work.objects) and (work.blocked or not work.reported)
    }
    settled = all(n in held and held[n].current and len(held[n].acknowledged) == len(parts[n]) for n in parts)

    def has_arrived(which: Identity) -> bool:
        there = held.get(home[which])
        return bool(there and there.current and which in there.acknowledged)

    for number, work in sorted(held.items()):
        leaving = [each for each in work.objects if home.get(each, number) != number]
        # Of two works that both mix custom resources with other objects, the later goes first.
        ahead = [n for n in sorted(unfinished) if n != number and (number not in shedding or n > number)]
        if work.deleting:
            moves.waiting = _blockage(work, work.objects)
        elif work.current:
            continue
        elif awaited := [each for each in leaving if not has_arrived(each)]:
            moves.freeze[number] = leaving
            moves.waiting = moves.waiting or f"{title(awaited[0])} is moving to another work"
        elif ahead and not all(is_custom(each[0]) for each in dropped[number]):
            moves.waiting = moves.waiting or _blockage(held[ahead[0]], dropped[ahead[0]])
        elif number in parts:
            moves.write.append(number)
        elif settled or number in shedding:
            moves.delete.append(number)
        else:
            moves.waiting = moves.waiting or "old objects stay until the new ones are applied"
    return moves


def _blockage(work: WorkState, objects: Sequence[Identity]) -> str:
    if work.blocked or not objects:
        return work.blocked or "its agent has not reported on this version"
    names = ", ".join(map(title, objects[:3])) + (f" and {len(objects) - 3} more" if len(objects) > 3 else "")
    return f"waiting for its agent to delete {names}"
