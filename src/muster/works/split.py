"""Pure: splits an application's objects across numbered works, called parts.

An object stays in its current work, because moving it risks deleting it by mistake. One that has outgrown
its work moves to a new work, so moves only ever go to a higher number.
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


def encoded_size(manifest: Json) -> int:
    return len(msgspec.json.encode(manifest))


def check_fits(manifest: Json, origin: str) -> None:
    if encoded_size(manifest) > MAX_WORK_BYTES:
        raise MusterError(
            f"{origin}: {manifest['kind']} {manifest['metadata']['name']} is {encoded_size(manifest):,} bytes,"
            f" and no work can hold more than {MAX_WORK_BYTES:,} (500 KiB)"
        )


def split(
    manifests: Sequence[Json],
    before: Mapping[int, Iterable[Identity]],
    *,
    separate_custom: bool = False,
    highest_used: int = 0,
    part_bytes: int | None = None,
) -> dict[int, list[Json]]:
    """The manifests of each part, in their given order. Parts are numbered from 1, and empty ones are left out.

    `before` lists the objects that each part has on the hub. With `separate_custom`, custom resources get
    separate parts, which can be deleted first. New parts get numbers higher than `highest_used`.
    """
    # An interrupted move leaves an object in two works, and the higher is the one that it was going to.
    part_of = {object_id: number for number in sorted(before) for object_id in before[number]}
    parts: dict[int, list[int]] = {number: [] for number in sorted(before)}
    used_bytes = dict.fromkeys(before, 0)
    sizes = [encoded_size(manifest) for manifest in manifests]

    def put(index: int, choices: Iterable[int]) -> bool:
        for number in choices:
            if not parts[number] or (
                used_bytes[number] + sizes[index] <= (part_bytes or PART_BYTES)
                and len(parts[number]) < PART_OBJECTS
            ):
                parts[number].append(index)
                used_bytes[number] += sizes[index]
                return True
        return False

    # Objects that others depend on are placed first, so they are the last to be moved.
    ranked = sorted(range(len(manifests)), key=lambda index: order.rank(manifests[index]["kind"]))
    current = {index: part_of.get(identity(manifests[index])) for index in ranked}
    unplaced = [index for index, number in current.items() if number is None or not put(index, [number])]
    # A work that loses an object is written last, so it must not be given what the others may need first.
    losing = {current[index] for index in unplaced}
    same_name = {_without_namespace(object_id): number for object_id, number in part_of.items()}
    removed = part_of.keys() - map(identity, manifests)
    # For an object whose group is mistyped.
    replaced = {_kind_and_name(object_id): part_of[object_id] for object_id in sorted(removed)}
    custom = {number for number in before if all(is_custom(group) for group, *_ in before[number])}
    for index in unplaced:
        object_id, excluded = identity(manifests[index]), losing if current[index] is None else before
        replaced_part, custom_kind = replaced.get(_kind_and_name(object_id)), is_custom(object_id[0])
        # It may replace an object of the same name, which the agent keeps on failure only if both are in one work.
        preferred = same_name.get(_without_namespace(object_id), replaced_part)
        candidates = [
            number
            for number in parts
            if number not in excluded
            and (not separate_custom or number == replaced_part or (number in custom) == custom_kind)
        ]
        if not put(index, sorted(candidates, key=lambda number: number != preferred)):
            number = max([highest_used, *parts]) + 1
            parts[number], used_bytes[number] = [index], sizes[index]
            if custom_kind:
                custom.add(number)
    return {number: [manifests[index] for index in sorted(part)] for number, part in parts.items() if part}


def write_stages(
    parts: Mapping[int, Sequence[Json]], before: Mapping[int, Iterable[Identity]]
) -> list[list[int]]:
    """The order in which to write the parts. Each stage must be applied before the next drops the moved objects."""
    part_of = {identity(manifest): number for number, part in parts.items() for manifest in part}
    losing = [
        number
        for number in parts
        if any(part_of.get(object_id, number) != number for object_id in before.get(number, ()))
    ]
    others = [number for number in parts if number not in losing]
    return [stage for stage in (others, *([number] for number in sorted(losing, reverse=True))) if stage]


def _without_namespace(object_id: Identity) -> tuple[str, str, str]:
    group, kind, _, name = object_id
    return group, kind, name


def _kind_and_name(object_id: Identity) -> tuple[str, str]:
    _, kind, _, name = object_id
    return kind, name
