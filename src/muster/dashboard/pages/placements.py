"""The placements, and why one chose or passed over each cluster."""

import asyncio
import time
from typing import Any

import msgspec

from muster.api.placement import Placement
from muster.dashboard import markup as m
from muster.dashboard.feeds import Feed
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Page, h
from muster.dashboard.rows import Row
from muster.dashboard.store import Store
from muster.dashboard.visit import Visit
from muster.formats import yaml
from muster.scheduling.explain import Account, explain
from muster.scheduling.facts import facts_for
from muster.scheduling.fleet import Fleet, cache_of
from muster.scheduling.scheduler import Facts
from muster.scheduling.usage import Usage

FRESH_SECONDS = 30  # Tolerations and scores end without any object changing.


async def show_all(visit: Visit) -> Page:
    def cells(row: Row) -> list[Content]:
        name = m.link(row.name, "placements", row.namespace, row.name)
        return [name, row.namespace, m.badge(row.state), row.facts, m.message(row.note)]

    feed, header = visit.store.placements, ["Name", "Namespace", "State", "Clusters", ""]
    body = listing(
        visit, "placements", feed.rows.values(), header, cells, m.empty("There are no placements.")
    )
    return m.list_page("Placements", feed, body)


async def show(visit: Visit, namespace: str, name: str) -> Page:
    store = visit.store
    row = store.placements.rows.get(f"{namespace}/{name}")
    if row is None or row.kept is None:
        return m.missing(store.placements, f"{namespace}/{name}", "Placements")
    placement: Placement = row.kept
    rules = yaml.dump(msgspec.to_builtins(placement.spec))
    body = [
        m.heading(name, m.badge(row.state), m.muted(f"in {namespace}"), under="Placements"),
        m.remark(row),
        m.card("Why each cluster is in or out", await _why(visit, row)),
        m.card("Rules", h("pre.code", rules, tabindex=0, role="region", aria_label="YAML")),
    ]
    return Page(name, body)


async def _why(visit: Visit, placement: Row) -> Content:
    store = visit.store
    needed: list[Feed[Any]] = [store.clusters, store.sets, store.bindings, store.decisions]
    if not all(feed.loaded for feed in needed):  # With any of them missing, the reasons would be wrong.
        return m.problems(*needed)
    stamp = placement.version, *(x.generation for x in [*needed, store.scores]), time.time() // FRESH_SECONDS
    summary, rows = await store.remember(
        ("why", placement.key),
        stamp,
        lambda: asyncio.to_thread(_explained, _facts(store, placement.kept)),  # Seconds, on a large fleet.
    )

    def cells(row: Row) -> list[Content]:
        account: Account = row.kept
        terms = ", ".join(
            f"{x.prioritizer} {x.score} \N{MULTIPLICATION SIGN} {x.weight}" for x in account.terms
        )
        return [
            m.link(row.name, "clusters", row.name),
            m.badge(row.state),
            account.rank,
            [account.total, h("small", terms)],
            [h("div.message", reason) for reason in account.reasons],
        ]

    header, nothing = ["Cluster", "Verdict", "Rank", "Score", "Why"], m.empty("The fleet has no clusters.")
    return [
        h("p.lead", " ".join(f"{line.removesuffix('.')}." for line in summary)),
        m.problems(store.scores),
        listing(visit, "clusters", rows, header, cells, nothing, order="rank"),
    ]


def _facts(store: Store, placement: Placement) -> Facts:
    fleet = Fleet(
        cache_of(store.clusters.objects()),
        cache_of(store.sets.objects()),
        cache_of(store.bindings.objects()),
        cache_of(store.scores.objects()),
    )
    return facts_for(placement, fleet, Usage(cache_of(store.decisions.objects())), time.time())


def _explained(facts: Facts) -> tuple[list[str], list[Row]]:
    explanation = explain(facts)
    labels = {name: dict(each.labels) for name, each in facts.everyone.items()}
    return explanation.summary, [
        Row(each.cluster, _verdict(each), " ".join(each.reasons), (), labels.get(each.cluster, {}), each)
        for each in explanation.clusters
    ]


def _verdict(account: Account) -> str:
    if account.chosen != account.decided:
        return "Would join" if account.chosen else "Would leave"
    return "Chosen" if account.chosen else "Passed over" if account.rank else "Excluded"
