"""The placements, and why one chose or passed over each cluster."""

import asyncio
from typing import Any

import msgspec

from muster import clock
from muster.api.placement import Placement
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.row_cache import RowCache
from muster.dashboard.rows import Row
from muster.dashboard.store import HubStore
from muster.formats import yaml
from muster.scheduling.explain import ClusterExplanation, explain
from muster.scheduling.facts import PlacementFacts, facts_for
from muster.scheduling.fleet import FleetView, cache_of
from muster.scheduling.usage import ClusterUsage

REFRESH_SECONDS = 30  # Tolerations and scores expire without any object changing.


async def show_all(session: PageSession) -> Page:
    def cells(row: Row) -> list[Content]:
        name = m.link(row.name, "placements", row.namespace, row.name)
        return [name, row.namespace, m.badge(row.state), row.columns, m.message(row.note)]

    cache, header = session.store.placements, ["Name", "Namespace", "State", "Clusters", ""]
    body = listing(
        session, "placements", cache.rows.values(), header, cells, m.empty("There are no placements.")
    )
    return m.list_page("Placements", cache, body)


async def show(session: PageSession, namespace: str, name: str) -> Page:
    store = session.store
    row = store.placements.rows.get(f"{namespace}/{name}")
    if row is None or row.data is None:
        return m.not_found_page(store.placements, f"{namespace}/{name}", "Placements")
    placement: Placement = row.data
    rules = yaml.dump(msgspec.to_builtins(placement.spec))
    body = [
        m.heading(name, m.badge(row.state), m.muted(f"in {namespace}"), under="Placements"),
        m.row_notice(row),
        m.card("Why each cluster is in or out", await _explanation(session, row)),
        m.card("Rules", h("pre.code", rules, tabindex=0, role="region", aria_label="YAML")),
    ]
    return Page(name, body)


async def _explanation(session: PageSession, placement: Row) -> Content:
    store = session.store
    needed: list[RowCache[Any]] = [store.clusters, store.sets, store.bindings, store.decisions]
    if not all(cache.loaded for cache in needed):  # With any of them missing, the reasons would be wrong.
        return m.cache_notices(*needed)
    version = (
        placement.version,
        *(cache.generation for cache in [*needed, store.scores]),
        clock.now() // REFRESH_SECONDS,
    )
    summary, rows = await store.memoize(
        ("why", placement.key),
        version,
        # In a thread, since it takes seconds on a large fleet.
        lambda: asyncio.to_thread(_explanation_rows, _facts(store, placement.data)),
    )

    def cells(row: Row) -> list[Content]:
        explained: ClusterExplanation = row.data
        scores = ", ".join(
            f"{term.prioritizer} {term.score} \N{MULTIPLICATION SIGN} {term.weight}"
            for term in explained.scores
        )
        return [
            m.link(row.name, "clusters", row.name),
            m.badge(row.state),
            explained.rank,
            [explained.total, h("small", scores)],
            [h("div.message", reason) for reason in explained.reasons],
        ]

    header, if_empty = ["Cluster", "Result", "Rank", "Score", "Why"], m.empty("The fleet has no clusters.")
    return [
        h("p.lead", " ".join(f"{line.removesuffix('.')}." for line in summary)),
        m.cache_notices(store.scores),
        listing(session, "clusters", rows, header, cells, if_empty, order="rank"),
    ]


def _facts(store: HubStore, placement: Placement) -> PlacementFacts:
    fleet = FleetView(
        cache_of(store.clusters.objects()),
        cache_of(store.sets.objects()),
        cache_of(store.bindings.objects()),
        cache_of(store.scores.objects()),
    )
    return facts_for(placement, fleet, ClusterUsage(cache_of(store.decisions.objects())), clock.now())


def _explanation_rows(facts: PlacementFacts) -> tuple[list[str], list[Row]]:
    """The explanation's summary, and a row for each cluster."""
    explanation = explain(facts)
    labels = {name: dict(cluster.labels) for name, cluster in facts.candidates.items()}

    def row(explained: ClusterExplanation) -> Row:
        name, note = explained.cluster, " ".join(explained.reasons)
        return Row(name, _state(explained), note, labels=labels.get(name, {}), data=explained)

    return explanation.summary, [row(explained) for explained in explanation.clusters]


def _state(explained: ClusterExplanation) -> str:
    if explained.chosen != explained.decided:
        return "Would join" if explained.chosen else "Would leave"
    return "Chosen" if explained.chosen else "Passed over" if explained.rank else "Excluded"
