"""The releases, and one release with its rollout."""

from collections import defaultdict
from contextlib import suppress

from muster.api.release import (
    RELEASE_NAMESPACE,
    ClusterStatus,
    Counts,
    Release,
    ReleaseStatus,
    Revision,
    StageStatus,
)
from muster.dashboard import actions
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, h
from muster.dashboard.listing import listing
from muster.dashboard.page_session import PageSession
from muster.dashboard.pages.review import review_link
from muster.dashboard.rows import TONES, Row, state_of_phase
from muster.errors import MusterError
from muster.releases import status_text
from muster.releases.build_request import waiting_content
from muster.releases.rollback import rollback_target
from muster.text import counted, listed

NO_RELEASES = m.empty("Nothing has been released yet.", "muster apply NAME -f FILE")
MAX_SQUARES = 60
MAX_NAMED = 3
MAX_CAUSES = 5
_RETAINED_NOTE = (
    "Retained objects were dropped by the revision, and stay until it is healthy on their cluster."
)


async def show_all(session: PageSession) -> Page:
    def cells(row: Row) -> list[Content]:
        status = row.data.status if row.data else ReleaseStatus()
        revisions = listed(map(str, status_text.current_revisions(status)))
        kept = status.kept_total or None
        return [name_link(row), m.badge(row.state), revisions, progress(row), kept, m.message(row.note)]

    cache, header = (
        session.store.releases,
        ["Name", "State", "Revision", "Healthy clusters", "Kept objects", ""],
    )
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
    numbers = status_text.current_revisions(status)
    revision = m.muted(f"revision{'s' * (len(numbers) > 1)} {listed(map(str, numbers))}") if numbers else None
    body = [
        m.heading(name, m.badge(row.state), revision, under="Releases", actions=_buttons(release)),
        m.row_notice(row, status.message if release.observed else ""),
        _provenance(session, release),
        _content_notice(release),
        _pause_notice(release),
        _removal_notice(release),
        _rollout(release),
        _failure_causes(release),
        _clusters(session, release),
        _kept(release),
        _history(release),
    ]
    return Page(name, body)


def _by_state(counts: Counts) -> dict[str, int]:
    states = "Failed", "Held", "Unreachable", "Progressing", "Paused", "Pending", "Healthy"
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
        detail = "Until it is resumed, nothing is sent, removed, repaired or rolled back on any cluster."
        buttons = [m.button("Pause", f"Pause {name}?", detail, actions.Pause(*identity))]
    with suppress(MusterError):  # There is nothing to go back to.
        target = rollback_target(release)
        # After a rollback, the revision before is the one that it left.
        goes_forward = 0 < release.status.history[-1].restores < target.number
        if [target.number] != status_text.current_revisions(release.status) and not goes_forward:
            buttons.append(review_link(release, "Roll back…", "danger", to=str(target.number)))
    return buttons


def _provenance(session: PageSession, release: Release) -> Element | None:
    spec, namespace, rows = release.spec, release.metadata.namespace, session.store.releases.rows

    def related(name: str) -> Element:
        row = rows.get(f"{namespace}/{name}")
        return h(
            "div",
            m.link(name, "releases", namespace, name),
            " ",
            m.badge(row.state) if row else m.muted("is missing"),
        )

    followers = [
        x.name
        for x in session.store.releases.objects()
        if x.metadata.namespace == namespace and x.spec.follows and x.spec.follows.release == release.name
    ]
    shown = {*status_text.current_revisions(release.status), release.status.revision}
    pairs: dict[str, Content] = {
        "Source": [
            m.link(spec.source.name, "sources", namespace, spec.source.name),
            " ",
            m.muted(spec.source.path),
        ]
        if spec.source
        else None,
        "Promoted from": [
            related(spec.follows.release),
            m.muted("on approval" if spec.follows.approval else "by itself"),
        ]
        if spec.follows
        else None,
        "Promoted to": map(related, sorted(followers)[:MAX_CAUSES]),
        "Depends on": map(related, spec.depends_on),
    }
    pairs |= {
        f"Revision {x.number}": str(x.origin)
        for x in release.status.history
        if x.origin and x.number in shown
    }
    return m.card("Origin", fields) if (fields := m.fields(pairs)) else None


def _content_notice(release: Release) -> Element | None:
    build = release.status.build
    if not (digest := waiting_content(release)):
        return m.notice(f"It is not up to date: {build.message}", "warn") if build and build.reason else None
    text = build.message if build and build.approval else release.status.message
    return m.notice(text, "warn", review_link(release, "Review…", "primary", approve=digest))


def _pause_notice(release: Release) -> Element | None:
    names = [] if release.spec.paused else release.spec.paused_clusters
    sentences = [
        f"It is paused on {listed(names)}." if names else "",
        status_text.unconfirmed_pause(release.status),
    ]
    return m.notice(" ".join(filter(None, sentences)), "warn") if any(sentences) else None


def _removal_notice(release: Release) -> Element | None:
    removal, begun = release.status.removal, status_text.begun_removals(release.status.removal)
    if not (removal and removal.token):
        return m.notice(begun) if begun else None
    extent = f"{removal.waiting:,} of its {counted(removal.of, 'cluster')}"
    action = actions.ConfirmRemoval(*_identity(release), removal.token)
    names = [cluster.name for cluster in release.status.clusters if cluster.state == "Removing"][:MAX_NAMED]
    among = f" Among them: {', '.join(names)}." if names else ""
    detail = (
        f"Its objects are deleted there, except data.{among}"
        " If that is not intended, fix its targets or the clusters' labels."
    )
    confirm = m.button("Confirm removal", f"Remove {release.name} from {extent}?", detail, action, "danger")
    text = f"A change would remove it from {extent}, and waits for confirmation. {begun}"
    return m.notice(text.rstrip(), "warn", confirm)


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
        approve = review_link(release, "Review…", "primary", approve=subject)
    newest = release.status.history[-1] if release.status.history else None
    if state == "Pending" and newest and newest.state in ("Failed", "RolledBack"):
        state = "Not run"
    return h(
        f"li.stage.{TONES[state]}",
        h("div.track", h("span.stop"), aria_hidden="true"),
        h("h3", stage.name, " ", m.muted(counted(stage.counts.total, "cluster"))),
        m.badge(state),
        chart,
        m.legend(counts),
        h("p.muted", "Soak ends ", m.relative_time(stage.soak_ends)) if stage.soak_ends else None,
        _conditions_of(release, stage),
        approve,
        key=stage.name,
    )


def _conditions_of(release: Release, status: StageStatus) -> Content:
    """The gates and windows of a wave, whose name begins with its stage's."""
    rollout = release.spec.rollout
    stage = max(
        (x for x in rollout.stages if status.name.startswith(x.name)), key=lambda x: len(x.name), default=None
    )
    gates, windows = (
        [*rollout.gates, *(stage.gates if stage else ())],
        (stage and stage.windows) or rollout.windows,
    )
    return [
        [
            h(
                "p.muted",
                f"Gate {x.name}: ",
                "a Prometheus query" if x.prometheus else "an HTTP check" if x.http else "a Job",
            )
            for x in gates
        ],
        [
            h("p.muted", f"{x.kind} at ", h("code", x.schedule), f" {x.time_zone}, for {x.duration}")
            for x in windows
        ],
    ]


def _pods_link(release: Release, cluster: str, text: str) -> Element:
    return m.link(text, "releases", release.metadata.namespace, release.name, "on", cluster)


def _failure_causes(release: Release) -> Element | None:
    """After a rollback the clusters are healthy again, and the cause is in the history alone."""
    status = release.status
    by_cause: dict[str, list[str]] = defaultdict(list)
    for cluster in status.clusters:
        if cluster.state == "Failed":
            by_cause[cluster.cause].append(cluster.name)
    items = []
    if status.history and (newest := status.history[-1]).failure and not by_cause:
        items.append(
            h(
                "li",
                h("b", f"Revision {newest.number}"),
                h("div.cause", newest.failure),
                h("p", _pods_link(release, failed, f"Its pods and events on {failed}"))
                if (failed := _named_in(newest.failure, status))
                else None,
            )
        )
    for cause, names in sorted(by_cause.items(), key=lambda entry: -len(entry[1]))[:MAX_CAUSES]:
        links: Content = [
            [", " if index else "", _pods_link(release, name, name)]
            for index, name in enumerate(names[:MAX_NAMED])
        ]
        more = m.muted(f" and {len(names) - MAX_NAMED:,} more") if len(names) > MAX_NAMED else None
        items.append(h("li", h("div", links, more), h("div.cause", cause)))
    return m.card("Causes of failure", h("ul.items", items)) if items else None


def _named_in(failure: str, status: ReleaseStatus) -> str:
    """Only for a link: the history keeps the cluster in that text alone."""
    return next((x.name for x in status.clusters if f" {x.name}: " in f" {failure}"), "")


def _clusters(session: PageSession, release: Release) -> Element:
    status = release.status

    def columns(cluster: ClusterStatus) -> tuple[str, ...]:
        retained = counted(cluster.retained, "object") if cluster.retained else ""
        return (
            cluster.stage,
            str(cluster.revision or ""),
            cluster.step or "",
            str(cluster.last_good or ""),
            retained,
        )

    rows = [Row(cluster.name, cluster.state, cluster.cause, columns(cluster)) for cluster in status.clusters]

    def cells(row: Row) -> list[Content]:
        return [
            m.link(row.name, "clusters", row.name),
            m.badge(row.state),
            *row.columns,
            [_pods_link(release, row.name, "Pods"), " ", m.message(row.note)],
        ]

    header = ["Name", "State", "Stage", "Revision", "Step", "Last good", "Retained", ""]
    if_empty = m.empty("It has chosen no cluster.")
    retains = any(cluster.retained for cluster in status.clusters)
    works = m.link("See its works", "works", q=f"release {release.name}")
    unlisted: Content = [
        f"{counted(status.unlisted, 'more cluster')} need less attention, and are not listed. ",
        works,
    ]
    return m.card(
        "Clusters",
        listing(session, "clusters", rows, header, cells, if_empty, prefix="clusters."),
        h("p.more", _RETAINED_NOTE) if retains else None,
        h("p.more", unlisted) if status.unlisted else None,
    )


def _kept(release: Release) -> Element | None:
    status = release.status
    if not status.kept:
        return None
    lines: list[tuple[str, list[Content]]] = [
        (
            f"{kept.cluster}/{kept.object}",
            [m.link(kept.cluster, "clusters", kept.cluster), kept.object, kept.reason],
        )
        for kept in status.kept
    ]
    unlisted, command = status.kept_total - len(status.kept), status_text.prune_command_for(release)
    advice = status_text.unchecked_advice({kept.reason for kept in status.kept})
    return m.card(
        "Kept objects",
        m.table(["Cluster", "Object", "Reason"], lines),
        h("p.more", f"And {unlisted:,} more. To list all: ", h("code", "muster get kept"))
        if unlisted
        else None,
        h("p.more", "They stay until someone deletes them for good: ", h("code", command))
        if command
        else None,
        h("p.more", advice) if advice else None,
    )


def _history(release: Release) -> Element | None:
    history, current = release.status.history, status_text.current_revisions(release.status)

    def cells(revision: Revision) -> list[Content]:
        restorable = revision.succeeded and [revision.number] != current and not release.deleting
        return [
            revision.number,
            m.badge(state_of_phase(revision.state)),
            m.relative_time(revision.created),
            revision.objects,
            m.message(
                f"restores revision {revision.restores}"
                if revision.restores
                else str(revision.origin or revision.source)
            ),
            m.message(revision.failure),
            review_link(release, "Roll back to this…", "danger", to=str(revision.number))
            if restorable
            else None,
        ]

    lines = [(str(revision.number), cells(revision)) for revision in reversed(history)]
    header = ["Revision", "State", "Created", "Objects", "Source", "Failure", ""]
    return m.card("History", m.table(header, lines)) if history else None
