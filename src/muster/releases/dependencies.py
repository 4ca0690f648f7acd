"""Pure: the order among releases that depend on each other, or follow each other."""

from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter

from muster.api.meta import object_key
from muster.api.release import Release, ReleaseSpec
from muster.errors import MusterError

SpecOf = Callable[[str], ReleaseSpec | None]  # By name, within one namespace.


def awaited(spec: ReleaseSpec) -> list[str]:
    return [*spec.depends_on, *([spec.follows.release] if spec.follows else [])]


def awaited_keys(release: Release) -> list[str]:
    return [object_key(name, release.metadata.namespace) for name in awaited(release.spec)]


def find_cycle(name: str, spec_of: SpecOf) -> list[str]:
    """The shortest way from the release back to itself, with both ends. Empty if there is none."""
    reached_from, queue = dict[str, str](), [name]
    for current in queue:
        for other in awaited(spec) if (spec := spec_of(current)) else ():
            if other not in reached_from:
                reached_from[other] = current
                queue.append(other)
    if name not in reached_from:
        return []
    way = [name, reached_from[name]]
    while way[-1] != name:
        way.append(reached_from[way[-1]])
    return way[::-1]


def check_no_cycle(name: str, spec_of: SpecOf) -> None:
    if cycle := find_cycle(name, spec_of):
        raise MusterError(f"these releases wait for each other: {' -> '.join(cycle)}")


def in_order(names: Iterable[str], spec_of: SpecOf) -> list[str]:
    """Each after those that it waits for. Raises for a cycle among them."""
    wanted = dict.fromkeys(names)
    graph = {name: [x for x in awaited(spec) if x in wanted] for name in wanted if (spec := spec_of(name))}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        check_no_cycle(error.args[1][0], spec_of)
        raise
