"""The releases, and one release with its rollout."""

from collections import defaultdict
from contextlib import suppress

from muster.api.release import RELEASE_NAMESPACE, ClusterStatus, Counts, Release, Revision, StageStatus
from muster.dashboard import actions
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import TONES, Row, state_of_phase
from muster.errors import MusterError
from muster.releases.rollback import rollback_target
from muster.text import counted

NO_RELEASES = m.empty("Nothing has been released yet.", "muster apply NAME -f FILE")
MAX_SQUARES = 60
MAX_NAMED = 3
MAX_CAUSES = 5


async def show_all(session: PageSession) -> Page:
    def cells(row: Row) -> list[Content]:
        revision = row.data.status.target_revision if row.data else None
        return [name_link(row), m.badge(row.state), revision or None, progress(row), m.message(row.note)]

    cache, header = session.store.releases, ["Name", "State", "Revision", "Healthy clusters", ""]
    return m.list_page(
        "Releases", cache, listing(session, "releases", cache.rows.values(), header, cells, NO_RELEASES)
    )


def name_link(row: Row) -> Content:
    namespace = None if row.namespace == RELEASE_NAMESPACE else m.muted(f" in {row.namespace}")
    return [m.link(row.name, "releases", row.namespace, row.name), namespace]


def progress(row: Row) -> Element | None:
    return m.progress(_by_state(row.data.status.counts), row.data.status.counts.healthy) if row.data else None


async def show(session: PageSession, namespace: str, name: str) -> Page:
    row = session.store.releases.rows.get(f"{namespace}/{name}")
    if row is None or row.data is None:
        return m.not_found_page(session.store.releases, f"{namespace}/{name}", "Releases")
    release: Release = row.data
    status = release.status
    revision = m.muted(f"revision {status.target_revision}") if status.target_revision else None
    body = [
        m.heading(name, m.badge(row.state), revision, under="Releases", actions=_buttons(release)),
        m.row_notice(row, status.message if release.observed else ""),
        _removal_notice(release),
        _rollout(release),
        _failure_causes(release),
        _clusters(session, release),
        _history(release),
    ]
    return Page(name, body)


def _by_state(counts: Counts) -> dict[str, int]:
    states = "Failed", "Unreachable", "Progressing", "Pending", "Healthy"
    return {state: getattr(counts, state.lower()) for state in states}


def _identity(release: Release) -> tuple[str, str, str]:
    return release.name, release.metadata.uid, release.metadata.namespace


def _buttons(release: Release) -> list[Element]:
    if release.deleting:
        return []
    name, identity = release.name, _identity(release)
    if release.spec.paused:
        detail = "The rollout continues from where it stopped."
        buttons = [m.button("Resume", f"Resume {name}?", detail, actions.Resume(*identity), "primary")]
    else:
        detail = "Until it is resumed, the hub changes nothing on any cluster, and does not roll back."
        buttons = [m.button("Pause", f"Pause {name}?", detail, actions.Pause(*identity))]
    with suppress(MusterError):  # There is nothing to go back to.
        target = rollback_target(release)
        if target.number != release.status.target_revision:
            buttons.append(_rollback_button(release, target, "Roll back"))
    return buttons


def _rollback_button(release: Release, target: Revision, text: str) -> Element:
    action = actions.Rollback(*_identity(release), target.number, release.status.revision)
    detail = (
        f"It goes to {counted(release.status.counts.total, 'cluster')} at once, with no stages."
        " Objects that only later revisions have are deleted."
    )
    return m.button(text, f"Roll {release.name} back to revision {target.number}?", detail, action, "danger")


def _removal_notice(release: Release) -> Element | None:
    removal = release.status.removal
    if not (removal and removal.token):
        return None
    extent = f"{removal.waiting:,} of its {counted(removal.of, 'cluster')}"
    action = actions.ConfirmRemoval(*_identity(release), removal.token)
    names = [cluster.name for cluster in release.status.clusters if cluster.state == "Removing"][:MAX_NAMED]
    among = f" Among them: {', '.join(names)}." if names else ""
    detail = f"Its objects are deleted there.{among} If that is not intended, fix its targets or the clusters' labels."
    confirm = m.button("Confirm removal", f"Remove {release.name} from {extent}?", detail, action, "danger")
    return m.notice(f"A change would remove it from {extent}, and waits for confirmation.", "warn", confirm)


def _rollout(release: Release) -> Element:
    status = release.status
    members: dict[str, list[ClusterStatus]] = defaultdict(list)
    for cluster in status.clusters:
        members[cluster.stage].append(cluster)
    stages = [_stage(release, stage, members[stage.name]) for stage in status.stages]
    return m.card(
        f"Rollout of revision {status.revision}" if status.revision else "Rollout",
        h("ol.stages", stages) if stages else m.empty("No stage has been planned."),
        beside=m.link(
            "Why these clusters?", "placements", release.metadata.namespace, release.placement_name
        ),
    )


def _stage(release: Release, stage: StageStatus, members: list[ClusterStatus]) -> Element:
    state, counts = state_of_phase(stage.state), _by_state(stage.counts)
    chart: Content = m.bar(counts)
    if stage.counts.total <= MAX_SQUARES:
        # After a rollback the stages stay as they were at the failure, while the clusters have moved on.
        named = (
            len(members) == stage.counts.total and release.status.revision == release.status.target_revision
        )
        unnamed = [("", state) for state, number in counts.items() for _ in range(number)]
        chart = m.squares(sorted((cluster.name, cluster.state) for cluster in members) if named else unnamed)
    approve = None
    if stage.state == "AwaitingApproval" and (subject := release.status.approval):
        number, _, title = subject.partition("/")
        detail = f"Revision {number} is rolled out to the clusters of this stage."
        action = actions.Approve(*_identity(release), subject)
        approve = m.button(
            "Approve", f"Approve the stage {title} of {release.name}?", detail, action, "primary"
        )
    return h(
        f"li.stage.{TONES[state]}",
        h("div.track", h("span.stop"), aria_hidden="true"),
        h("h3", stage.name, " ", m.muted(counted(stage.counts.total, "cluster"))),
        m.badge(state),
        chart,
        m.legend(counts),
        h("p.muted", "Soak ends ", m.relative_time(stage.soak_ends)) if stage.soak_ends else None,
        approve,
        key=stage.name,
    )


def _failure_causes(release: Release) -> Element | None:
    """After a rollback the clusters are healthy again, and the cause is in the history alone."""
    status = release.status
    by_cause: dict[str, list[str]] = defaultdict(list)
    for cluster in status.clusters:
        if cluster.state == "Failed":
            by_cause[cluster.cause].append(cluster.name)
    items = []
    if status.history and (newest := status.history[-1]).failure and not by_cause:
        items.append(h("li", h("b", f"Revision {newest.number}"), h("div.cause", newest.failure)))
    for cause, names in sorted(by_cause.items(), key=lambda entry: -len(entry[1]))[:MAX_CAUSES]:
        links: Content = [
            [", " if index else "", m.link(name, "clusters", name)]
            for index, name in enumerate(names[:MAX_NAMED])
        ]
        more = m.muted(f" and {len(names) - MAX_NAMED:,} more") if len(names) > MAX_NAMED else None
        items.append(h("li", h("div", links, more), h("div.cause", cause)))
    return m.card("Causes of failure", h("ul.items", items)) if items else None


def _clusters(session: PageSession, release: Release) -> Element:
    status = release.status
    rows = [
        Row(cluster.name, cluster.state, cluster.cause, (cluster.stage, str(cluster.revision or "")))
        for cluster in status.clusters
    ]

    def cells(row: Row) -> list[Content]:
        return [m.link(row.name, "clusters", row.name), m.badge(row.state), *row.columns, m.message(row.note)]

    header, if_empty = ["Name", "State", "Stage", "Revision", ""], m.empty("It has chosen no cluster.")
    works = m.link("See its works", "works", q=f"release {release.name}")
    unlisted: Content = [
        f"{counted(status.unlisted, 'more cluster')} need less attention, and are not listed. ",
        works,
    ]
    return m.card(
        "Clusters",
        listing(session, "clusters", rows, header, cells, if_empty, prefix="clusters."),
        h("p.more", unlisted) if status.unlisted else None,
    )


def _history(release: Release) -> Element | None:
    history, current = release.status.history, release.status.target_revision

    def cells(revision: Revision) -> list[Content]:
        restorable = revision.state == "Succeeded" and revision.number != current and not release.deleting
        return [
            revision.number,
            m.badge(state_of_phase(revision.state)),
            m.relative_time(revision.created),
            revision.objects,
            m.message(f"restores revision {revision.restores}" if revision.restores else revision.source),
            _rollback_button(release, revision, "Roll back to this")
            if restorable
            else m.message(revision.failure),
        ]

    lines = [(str(revision.number), cells(revision)) for revision in reversed(history)]
    header = ["Revision", "State", "Created", "Objects", "Source", ""]
    return m.card("History", m.table(header, lines)) if history else None
