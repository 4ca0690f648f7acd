"""Pure: shares an application's objects among numbered works.

An object stays in the work that it is in, because a move is where objects get deleted by mistake. One that no
longer fits moves to a new work, so moves only ever go to a higher number.
"""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from muster.api.meta import Json
from muster.api.work import MAX_WORK_BYTES
from muster.errors import MusterError
from muster.manifests import order
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import is_custom

PART_BYTES = 400 * 1024
PART_OBJECTS = 500  # Each object also has an entry in the work's status.


def size(manifest: Json) -> int:
    return len(msgspec.json.encode(manifest))


def check_fits(manifest: Json, origin: str) -> None:
    if size(manifest) > MAX_WORK_BYTES:
        raise MusterError(
            f"{origin}: {manifest['kind']} {manifest['metadata']['name']} is {size(manifest):,} bytes,"
            f" and no work can hold more than {MAX_WORK_BYTES:,} (500 KiB)"
        )


def split(
    manifests: Sequence[Json],
    before: Mapping[int, Iterable[Identity]],
    *,
    apart: bool = False,
    above: int = 0,
) -> dict[int, list[Json]]:
    """The manifests of each part, in their given order. Parts are numbered from 1, and empty ones are left out.

    With `apart`, custom resources get parts of their own, which can be deleted first. New parts are numbered `above`.
    """
    # An interrupted move leaves an object in two works, and the higher is the one that it was going to.
    home = {each: number for number in sorted(before) for each in before[number]}
    parts: dict[int, list[int]] = {number: [] for number in sorted(before)}
    used = dict.fromkeys(before, 0)
    sizes = [size(manifest) for manifest in manifests]

    def put(index: int, choices: Iterable[int]) -> bool:
        for number in choices:
            if not parts[number] or (
                used[number] + sizes[index] <= PART_BYTES and len(parts[number]) < PART_OBJECTS
            ):
                parts[number].append(index)
                used[number] += sizes[index]
                return True
        return False

    # What others depend on gets the first places, and is the last to be moved.
    ranked = sorted(range(len(manifests)), key=lambda index: order.rank(manifests[index]["kind"]))
    homes = {index: home.get(identity(manifests[index])) for index in ranked}
    unplaced = [index for index, number in homes.items() if number is None or not put(index, [number])]
    # A work that loses an object is written last, so it must not be given what the others may need first.
    losing = {homes[index] for index in unplaced}
    namesakes = {_anywhere(each): number for each, number in home.items()}
    departed = home.keys() - map(identity, manifests)
    # By kind and name, for an object whose group is mistyped.
    replaced = {each[1::2]: home[each] for each in sorted(departed)}
    custom = {number for number in before if all(is_custom(each[0]) for each in before[number])}
    for index in unplaced:
        which, barred = identity(manifests[index]), losing if homes[index] is None else before
        # A namesake may be what it replaces, and is kept if both are in one work and it fails.
        beside = namesakes.get(_anywhere(which), replaced.get(which[1::2]))
        fitting = [
            n
            for n in parts
            if n not in barred
            and (not apart or n == replaced.get(which[1::2]) or (n in custom) == is_custom(which[0]))
        ]
        if not put(index, sorted(fitting, key=lambda n: n != beside)):
            number = max([above, *parts]) + 1
            parts[number], used[number] = [index], sizes[index]
            custom.update([number] if is_custom(which[0]) else [])
    return {number: [manifests[index] for index in sorted(part)] for number, part in parts.items() if part}


def _anywhere(identity: Identity) -> tuple[str, str, str]:
    group, kind, _, name = identity
    return group, kind, name


def stages(parts: Mapping[int, Sequence[Json]], before: Mapping[int, Iterable[Identity]]) -> list[list[int]]:
    """The order of writing. Each stage must be applied before the next, in which a work lets moved objects go."""
    home = {identity(manifest): number for number, part in parts.items() for manifest in part}
    losing = [n for n in parts if any(home.get(each, n) != n for each in before.get(n, ()))]
    calm = [number for number in parts if number not in losing]
    return [stage for stage in (calm, *([number] for number in sorted(losing, reverse=True))) if stage]
