"""Searches every cluster, as the user."""

from collections.abc import Callable

from muster.admin.access.gateway import cluster_access
from muster.admin.access.search import Match, Search, search_fleet
from muster.api.cluster import JOINED
from muster.api.conditions import find
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import Row
from muster.dashboard.store import HubStore
from muster.errors import MusterError
from muster.text import counted, listed

MAX_MATCHES, MAX_COLUMNS = 10_000, 3
_FIELDS = {"kind": "Kind", "name": "Name", "namespace": "Namespace", "labels": "Labels", "image": "Image"}
_EXAMPLES = {"kind": "pods", "name": "web-*", "labels": "app=shop", "image": "nginx:1.25"}


class _Finder:
    def __init__(self, store: HubStore, search: Search, notify: Callable[[], None]) -> None:
        self._store, self._search, self._notify = store, search, notify
        self.rows, self.total, self.problem = list[Row](), 0, ""
        self.clusters = [x.name for x in store.clusters.objects() if find(x.status.conditions, JOINED)]
        self.unanswered: dict[str, str] | None = None  # None while it searches.

    async def run(self) -> None:
        try:
            async with cluster_access(self._store.client) as access:
                self.unanswered = await search_fleet(
                    self._store.client, access, self.clusters, self._search, self._add
                )
        except MusterError as error:
            self.problem = str(error)
        finally:
            self._notify()

    def _add(self, matches: list[Match]) -> None:
        for x in matches[: MAX_MATCHES - len(self.rows)]:
            details = ", ".join(f"{key}: {value}" for key, value in list(x.columns.items())[:MAX_COLUMNS])
            self.rows.append(
                Row(
                    x.name,
                    "Found",
                    " ".join([*x.images, details]),
                    namespace=f"{x.cluster}/{x.namespace}",
                    data=x,
                )
            )
        self.total += len(matches)
        self._notify()


async def show(session: PageSession) -> Page:
    given = {name: session.parameter(name).strip() for name in _FIELDS}
    inputs = [
        h(
            "label",
            m.muted(title),
            h(
                "input",
                name=name,
                value=given[name],
                placeholder=_EXAMPLES.get(name),
                required="" if name == "kind" else None,
            ),
        )
        for name, title in _FIELDS.items()
    ]
    form = h(
        "form.tools", inputs, h("button.primary", "Search", type="submit"), role="search", key=repr(given)
    )
    results = None
    if given["kind"]:
        search = Search(given["kind"], given["name"], given["namespace"], given["labels"], given["image"])
        results = m.when_loaded(
            session.store.clusters, _results(session, search) if session.store.clusters.loaded else None
        )
    return Page("Search", [m.heading("Search"), h("section.card", form, key="form"), results])


def _results(session: PageSession, search: Search) -> Content:
    finder = session.run_in_background(
        "search", search, lambda: _Finder(session.store, search, session.changed.set)
    )
    if finder.problem:
        return m.notice(f"The search has failed: {finder.problem}", "bad")

    def cells(row: Row) -> list[Content]:
        x: Match = row.data
        is_pod = search.kind.lower() in ("po", "pod", "pods")
        name = m.link(x.name, "clusters", x.cluster, "pods", x.namespace, x.name) if is_pod else x.name
        return [name, m.link(x.cluster, "clusters", x.cluster), x.namespace, m.message(row.note)]

    by_cause: dict[str, list[str]] = {}
    for cluster, cause in sorted((finder.unanswered or {}).items()):
        by_cause.setdefault(cause, []).append(cluster)
    silent: list[Element] = [
        m.notice(f"No answer from {listed(names, 20)}: {cause}", "warn")
        for cause, names in list(by_cause.items())[:10]
    ]
    answered = len(finder.clusters) - len(finder.unanswered or ())
    state = (
        "Searching…"
        if finder.unanswered is None
        else f"{finder.total:,} on {answered:,} of {counted(len(finder.clusters), 'cluster')}"
    )
    if_empty = m.empty("Nothing so far." if finder.unanswered is None else "Nothing was found.")
    table = listing(
        session, "results", finder.rows, ["Name", "Cluster", "Namespace", ""], cells, if_empty, order="name"
    )
    rest = h("p.more", f"Only the first {MAX_MATCHES:,} are listed.") if finder.total > MAX_MATCHES else None
    return [silent, m.card("Results", table, rest, beside=h("span.muted", state, role="status"))]
