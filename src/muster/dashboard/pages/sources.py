"""The sources, and one source with the commits that its releases have had."""

from muster.api.release import Release
from muster.api.release_source import Origin
from muster.api.source import Source
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import Row, state_of_phase
from muster.releases.status_text import current_revisions

MAX_COMMITS, MAX_RELEASES = 30, 10


async def show_all(session: PageSession) -> Page:
    def cells(row: Row) -> list[Content]:
        origin = row.data.status.origin if row.data else None
        return [
            m.link(row.name, "sources", row.namespace, row.name),
            m.badge(row.state),
            row.columns,
            m.message(row.note or str(origin or "")),
        ]

    cache, if_empty = (
        session.store.sources,
        m.empty("The hub follows no source.", "muster source add NAME URL"),
    )
    return m.list_page(
        "Sources",
        cache,
        listing(session, "sources", cache.rows.values(), ["Name", "State", "Address", ""], cells, if_empty),
    )


async def show(session: PageSession, namespace: str, name: str) -> Page:
    store = session.store
    row = store.sources.rows.get(f"{namespace}/{name}")
    if row is None or row.data is None:
        return m.not_found_page(store.sources, f"{namespace}/{name}", "Sources")
    source: Source = row.data
    details: dict[str, Content] = {
        "Address": source.spec.url,
        "Follows": source.spec.ref or "the default",
        "Polled every": source.spec.interval,
        "Synced folder": source.spec.sync.path if source.spec.sync else None,
        "Signatures": "required" if source.spec.trusted_keys else None,
        "At": str(source.status.origin or ""),
    }
    releases = [x for x in store.releases.objects() if x.metadata.namespace == namespace]
    body = [
        m.heading(name, m.badge(row.state), under="Sources"),
        m.row_notice(row),
        m.card("Details", m.fields(details)),
        m.card("Commits", _commits(name, releases)),
        m.conditions(source.status.conditions),
    ]
    return Page(name, body)


def _commits(source: str, releases: list[Release]) -> Content:
    """Those that have made a revision, newest first."""
    commits: dict[str, tuple[Origin, list[Content]]] = {}
    revisions = [
        (revision, release)
        for release in releases
        for revision in release.status.history
        if not revision.restores
    ]
    for revision, release in sorted(revisions, key=lambda entry: entry[0].created):
        if revision.origin and revision.origin.source == source:
            is_current = revision.number in current_revisions(release.status)
            state = m.badge(state_of_phase(revision.state))
            link = m.link(release.name, "releases", release.metadata.namespace, release.name)
            commits.setdefault(revision.origin.id, (revision.origin, []))[1].append(
                h("div", link, " ", state, m.muted(" now" * is_current))
            )
    lines: list[tuple[str, list[Content]]] = [
        (
            key,
            [
                h("code", origin.short_id),
                m.message(origin.subject),
                origin.author,
                [
                    shipped[:MAX_RELEASES],
                    m.muted(f"and {len(shipped) - MAX_RELEASES:,} more" * (len(shipped) > MAX_RELEASES)),
                ],
            ],
        )
        for key, (origin, shipped) in list(reversed(commits.items()))[:MAX_COMMITS]
    ]
    return (
        m.table(["Commit", "Subject", "Author", "Releases"], lines)
        if lines
        else m.empty("No release has a revision from it.")
    )
