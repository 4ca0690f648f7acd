"""Plans the list requests ("parts") that fetch the objects that a cache lacks of a large resource.

An API server copies a whole list of custom resources before it sends the first, and has 60 s to send it. Its watch
cache cannot be relied on to paginate. But a fleet's objects share a few names, so a list can be split by name.
Where they do not, it is split by namespace.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

MAX_NAMES = 50  # They all go in the URL of the part for the remaining names.
COMMON_NAME_OBJECTS = (
    100  # Objects. Each list scans the whole resource, which is not worth it for a rarer name.
)
MAX_OTHERS = 5000  # Objects in one list of the remaining names.
REQUEST_COST = 16  # A request costs the server about as much as sending this many objects.


class ListPart(NamedTuple):
    namespace: str  # Empty for all.
    fields: str  # A field selector.


def plan_parts(names: Counter[str], missing: Iterable[tuple[str, str]]) -> list[ListPart]:
    """`names` counts all objects by name. `missing` has the name and namespace of each that must be fetched."""
    common = {name: count for name, count in names.most_common(MAX_NAMES) if count >= COMMON_NAME_OBJECTS}
    other_names = ",".join(f"metadata.name!={name}" for name in common)
    sizes = {_name_selector(name): count for name, count in common.items()}
    sizes[other_names] = names.total() - sum(common.values())
    missing_by_selector = defaultdict(list)
    for name, namespace in missing:
        missing_by_selector[_name_selector(name) if name in common else other_names].append((name, namespace))
    parts = []
    for fields, objects in missing_by_selector.items():
        if fields == other_names and sizes[fields] > MAX_OTHERS:
            parts += [ListPart(namespace, fields) for namespace in dict.fromkeys(x for _, x in objects)]
        elif len(objects) * REQUEST_COST < sizes[fields]:
            parts += [ListPart(namespace, _name_selector(name)) for name, namespace in objects]
        else:
            parts.append(ListPart("", fields))
    return parts


def _name_selector(name: str) -> str:
    return f"metadata.name={name}"
