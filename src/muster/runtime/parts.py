"""Pure: the lists that fetch what a cache lacks of a bulky resource.

An API server copies a whole list of custom resources before it sends the first, and has 60 s to send it. Its cache
cannot be relied on for pages. But a fleet's objects share a few names, and it can select by those.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

MAX_NAMES = 50  # The last part's URL has them all.
COMMON = 100  # Objects. Each list searches the whole resource, which a rarer name does not repay.
REQUEST_COST = 16  # A request costs the server about as much as sending this many objects.


class Part(NamedTuple):
    namespace: str  # Empty for all.
    fields: str


def parts(names: Counter[str], missing: Iterable[tuple[str, str]]) -> list[Part]:
    """`names` counts all objects. `missing` has the name and namespace of each that must be fetched."""
    common = {name: count for name, count in names.most_common(MAX_NAMES) if count >= COMMON}
    others = ",".join(f"metadata.name!={name}" for name in common)
    sizes = {_named(name): count for name, count in common.items()}
    sizes[others] = names.total() - sum(common.values())
    wanted = defaultdict(list)
    for name, namespace in missing:
        wanted[_named(name) if name in common else others].append((name, namespace))
    found = []
    for fields, objects in wanted.items():
        if len(objects) * REQUEST_COST < sizes[fields]:
            found += [Part(namespace, _named(name)) for name, namespace in objects]
        else:
            found.append(Part("", fields))
    return found


def _named(name: str) -> str:
    return f"metadata.name={name}"
