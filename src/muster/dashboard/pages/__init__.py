"""Routes an address to its page, and renders it with the data for the navigation bar."""

from collections.abc import Awaitable, Callable

from muster.api.meta import Json
from muster.dashboard.elements import Page, h
from muster.dashboard.markup import heading, link, notice
from muster.dashboard.page_session import PageSession
from muster.dashboard.pages import (
    addons,
    clusters,
    nodes,
    operations,
    overview,
    placements,
    pods,
    releases,
    review,
    search,
    sources,
    works,
)
from muster.errors import MusterError
from muster.runtime import logs

# By the first part of the path, and the number of parts that follow it and are passed on.
_PAGES: dict[tuple[str, int], Callable[..., Awaitable[Page]]] = {
    ("", 0): overview.show,
    ("clusters", 0): clusters.show_all,
    ("clusters", 1): clusters.show,
    ("releases", 0): releases.show_all,
    ("releases", 2): releases.show,
    ("releases", 3): review.show,
    ("releases", 4): pods.show_release_on,
    ("clusters", 4): pods.show,
    ("sources", 0): sources.show_all,
    ("sources", 2): sources.show,
    ("search", 0): search.show,
    ("works", 0): works.show_all,
    ("works", 2): works.show,
    ("addons", 0): addons.show_all,
    ("addons", 1): addons.show,
    ("placements", 0): placements.show_all,
    ("placements", 2): placements.show,
    ("nodes", 0): nodes.show_all,
    ("nodes", 1): nodes.show,
    ("operations", 0): operations.show_all,
    ("operations", 1): operations.show,
}


async def render(session: PageSession) -> Json:
    store, (section, *names) = session.store, session.path or [""]
    try:
        page = await _PAGES.get((section, len(names)), _unknown_page)(session, *names)
    except Exception as error:  # The stream continues, since the next change may fix the page.
        logs.failure("cannot render a page", error, path=session.path)
        cause = str(error) if isinstance(error, MusterError) else "Internal error; see the dashboard's log."
        page = Page("Error", [heading("This page cannot be shown"), notice(cause, "bad")])
    return {
        "title": page.title,
        "section": section,
        "body": h("main", page.body).children,
        "attention": {
            name: sum(row.needs_attention for row in rows)
            for name, rows in overview.rows_by_section(store).items()
        },
        "hub": store.client.server,
        "user": store.user,
        "teams": store.teams,
        "team": store.namespace,
        "outage": store.outage(),
        "stopped": store.probe.is_stopped,
    }


async def _unknown_page(*_: object) -> Page:
    return Page("Not found", [heading("There is no such page"), h("p", link("Go to the overview"))])
