"""Splits a choice into PlacementDecisions, and orders their writes so that no chosen cluster is ever absent."""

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
from muster.runtime.cpu import checkpoint
from muster.scheduling.groups import ClusterGroup, PlacementChoice

PAGE_SIZE = 100
MAX_PREFIX = 230  # An object's name has at most 253 characters.

DecisionEntry = tuple[str, int | None]  # A cluster and its score.


class DecisionPage(NamedTuple):
    """The desired content of one PlacementDecision."""

    name: str
    group_index: int
    group_name: str
    entries: tuple[DecisionEntry, ...]

    @property
    def clusters(self) -> set[str]:
        return {name for name, _ in self.entries}


def page_name(placement: str, number: int) -> str:
    return f"{placement if len(placement) <= MAX_PREFIX else placement_label(placement)}-decision-{number}"


def is_page_name(placement: str, name: str) -> bool:
    prefix, _, number = name.rpartition("-")
    return number.isdigit() and f"{prefix}-1" == page_name(placement, 1)


def entries_of(decision: PlacementDecision) -> tuple[DecisionEntry, ...]:
    return tuple((entry.cluster_name, entry.score) for entry in decision.status.decisions)


def clusters_in(decisions: Iterable[PlacementDecision]) -> set[str]:
    return {entry.cluster_name for decision in decisions for entry in decision.status.decisions}


def paginate(placement: str, choice: PlacementChoice) -> list[DecisionPage]:
    pages: list[DecisionPage] = []
    for index, group in enumerate(choice.groups):
        entries = [(name, choice.scores[name]) for name in group.clusters]
        if choice.sort_by_score:
            entries.sort(key=lambda entry: -(entry[1] or 0))
        for start in range(0, len(entries) or 1, PAGE_SIZE):
            name = page_name(placement, len(pages) + 1)
            pages.append(DecisionPage(name, index, group.name, tuple(entries[start : start + PAGE_SIZE])))
    return pages


def read_choice(decisions: Iterable[PlacementDecision]) -> PlacementChoice:
    """The choice in stored decisions. If they are half written, a cluster counts where it first appears."""
    members: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    scores: dict[str, int | None] = {}
    sizes = set()
    for decision in sorted(decisions, key=lambda decision: (len(decision.name), decision.name)):
        labels = decision.metadata.labels
        index = labels.get(GROUP_INDEX_LABEL, "")
        sizes.add(decision.metadata.annotations.get(GROUP_SIZE_ANNOTATION, ""))
        for name, score in entries_of(decision):
            if name not in scores:
                scores[name] = score
                members[int(index) if index.isdigit() else 0, labels.get(GROUP_NAME_LABEL, "")].append(name)
    groups = tuple(ClusterGroup(key[1], tuple(sorted(members[key]))) for key in sorted(members))
    return PlacementChoice(groups or PlacementChoice().groups, scores, sizes.pop() if len(sizes) == 1 else "")


def write_order(
    placement: str, stored: Mapping[str, set[str]], pages: Sequence[DecisionPage]
) -> list[list[DecisionPage]]:
    """Orders the pages into rounds. The writes of one round may happen in any order, or only in part.

    A chosen cluster is removed from a page only once it is safe: on its target page, or on a surplus one, since
    those are deleted last. Where pages wait for each other, the clusters of one are first copied to a spare page.
    """
    target_page = {cluster: page.name for page in pages for cluster, _ in page.entries}
    wanted = {page.name for page in pages}
    unsafe = set(target_page)
    for name, clusters in stored.items():
        unsafe -= {cluster for cluster in clusters if name not in wanted or target_page.get(cluster) == name}
    spare_names = (
        name for number in count(len(pages) + 1) if (name := page_name(placement, number)) not in stored
    )
    rounds: list[list[DecisionPage]] = []
    waiting = list(pages)
    while waiting:
        checkpoint()
        blockers = {page.name: unsafe & stored.get(page.name, set()) for page in waiting}
        ready = [page for page in waiting if not blockers[page.name]]
        waiting = [page for page in waiting if blockers[page.name]]
        if not ready:
            entries = [(name, None) for name in sorted(blockers[waiting[0].name])[:PAGE_SIZE]]
            ready = [waiting[0]._replace(name=next(spare_names), entries=tuple(entries))]
        for page in ready:
            unsafe -= page.clusters
        rounds.append(ready)
    return rounds
