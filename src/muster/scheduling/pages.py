"""A choice as PlacementDecisions, and an order of writing them in which no chosen cluster is ever absent."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from muster.api.placement import (
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    GROUP_SIZE_ANNOTATION,
    PlacementDecision,
    placement_label,
)
from muster.scheduling.groups import Choice, Group

PAGE_SIZE = 100
MAX_PREFIX = 230  # An object's name has at most 253 characters.

Entry = tuple[str, int | None]  # A cluster and its score.


class Page(NamedTuple):
    name: str
    group_index: int
    group_name: str
    entries: tuple[Entry, ...]

    @property
    def clusters(self) -> set[str]:
        return {name for name, _ in self.entries}


def page_name(placement: str, number: int) -> str:
    return f"{placement if len(placement) <= MAX_PREFIX else placement_label(placement)}-decision-{number}"


def is_page_name(placement: str, name: str) -> bool:
    prefix, _, number = name.rpartition("-")
    return number.isdigit() and f"{prefix}-1" == page_name(placement, 1)


def entries_of(decision: PlacementDecision) -> tuple[Entry, ...]:
    return tuple((each.cluster_name, each.score) for each in decision.status.decisions)


def clusters_in(decisions: Iterable[PlacementDecision]) -> set[str]:
    return {each.cluster_name for decision in decisions for each in decision.status.decisions}


def paginate(placement: str, choice: Choice) -> list[Page]:
    pages: list[Page] = []
    for index, group in enumerate(choice.groups):
        entries = [(name, choice.scores[name]) for name in group.clusters]
        if choice.by_score:
            entries.sort(key=lambda entry: -(entry[1] or 0))
        for at in range(0, len(entries) or 1, PAGE_SIZE):
            name = page_name(placement, len(pages) + 1)
            pages.append(Page(name, index, group.name, tuple(entries[at : at + PAGE_SIZE])))
    return pages


def read_choice(decisions: Iterable[PlacementDecision]) -> Choice:
    """What stored decisions say. If they are half written, a cluster counts where it first appears."""
    members: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    scores: dict[str, int | None] = {}
    sizes = set()
    for decision in sorted(decisions, key=lambda each: (len(each.name), each.name)):
        labels = decision.metadata.labels
        index = labels.get(GROUP_INDEX_LABEL, "")
        sizes.add(decision.metadata.annotations.get(GROUP_SIZE_ANNOTATION, ""))
        for name, score in entries_of(decision):
            if name not in scores:
                scores[name] = score
                members[int(index) if index.isdigit() else 0, labels.get(GROUP_NAME_LABEL, "")].append(name)
    groups = tuple(Group(key[1], tuple(sorted(members[key]))) for key in sorted(members))
    return Choice(groups or Choice().groups, scores, sizes.pop() if len(sizes) == 1 else "")


def write_order(placement: str, stored: Mapping[str, set[str]], pages: Sequence[Page]) -> list[list[Page]]:
    """Rounds of writes; those of one round may happen in any order, or only in part.

    A page lets a chosen cluster go only once it is safe: on its own page, or on a surplus one, since those are
    deleted last. Where pages wait for each other, the clusters of one are first copied to a spare page.
    """
    homes = {cluster: page.name for page in pages for cluster, _ in page.entries}
    wanted = {page.name for page in pages}
    exposed = set(homes)
    for name, clusters in stored.items():
        exposed -= {each for each in clusters if name not in wanted or homes.get(each) == name}
    spare_names = (name for k in count(len(pages) + 1) if (name := page_name(placement, k)) not in stored)
    rounds: list[list[Page]] = []
    waiting = list(pages)
    while waiting:
        blockers = {page.name: exposed & stored.get(page.name, set()) for page in waiting}
        ready = [page for page in waiting if not blockers[page.name]]
        waiting = [page for page in waiting if blockers[page.name]]
        if not ready:
            entries = [(name, None) for name in sorted(blockers[waiting[0].name])[:PAGE_SIZE]]
            ready = [waiting[0]._replace(name=next(spare_names), entries=tuple(entries))]
        for page in ready:
            exposed -= page.clusters
        rounds.append(ready)
    return rounds
