"""The releases, and one release's rollout as a picture."""

from collections import defaultdict
from contextlib import suppress

from muster.admin.releases.control import rollback_target
from muster.api.release import RELEASE_NAMESPACE, ClusterStatus, Counts, Release, Revision, StageStatus
from muster.dashboard import markup as m
from muster.dashboard import orders
from muster.dashboard.listing import listing
from muster.dashboard.markup import Content, Element, Page, h
from muster.dashboard.rows import TONES, Row, spelled
from muster.dashboard.visit import Visit
from muster.errors import MusterError

NOTHING = m.empty("Nothing has been released yet.", "muster apply NAME -f FILE")
MAX_SQUARES = 60
MAX_NAMED = 3
MAX_CAUSES = 5


async def show_all(visit: Visit) -> Page:
    def cells(row: Row) -> list[Content]:
        revision = row.kept.status.target_revision if row.kept else None
        return [name_of(row), m.badge(row.state), revision or None, progress(row), m.message(row.note)]

    feed, header = visit.store.releases, ["Name", "State", "Revision", "Healthy clusters", ""]
    return m.list_page(
        "Releases", feed, listing(visit, "releases", feed.rows.values(), header, cells, NOTHING)
    )


def name_of(row: Row) -> Content:
    elsewhere = None if row.namespace == RELEASE_NAMESPACE else m.muted(f" in {row.namespace}")
    return [m.link(row.name, "releases", row.namespace, row.name), elsewhere]


def progress(row: Row) -> Element | None:
    return m.progress(_by_state(row.kept.status.counts), row.kept.status.counts.healthy) if row.kept else None


async def show(visit: Visit, namespace: str, name: str) -> Page:
    row = visit.store.releases.rows.get(f"{namespace}/{name}")
    if row is None or row.kept is None:
        return m.missing(visit.store.releases, f"{namespace}/{name}", "Releases")
    release: Release = row.kept
    status = release.status
    revision = m.muted(f"revision {status.target_revision}") if status.target_revision else None
    body = [
        m.heading(name, m.badge(row.state), revision, under="Releases", actions=_buttons(release)),
        m.remark(row, status.message if release.observed else ""),
        _removal(release),
        _picture(release),
        _causes(release),
        _clusters(visit, release),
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
    name, which = release.name, _identity(release)
    if release.spec.paused:
        detail = "The rollout goes on from where it stopped."
        buttons = [m.button("Resume", f"Resume {name}?", detail, orders.Resume(*which), "primary")]
    else:
        detail = "Until it is resumed, the hub changes nothing on any cluster, and does not roll back."
        buttons = [m.button("Pause", f"Pause {name}?", detail, orders.Pause(*which))]
    with suppress(MusterError):  # There is nothing to go back to.
        target = rollback_target(release)
        if target.number != release.status.target_revision:
            buttons.append(_rollback(release, target, "Roll back"))
    return buttons


def _rollback(release: Release, target: Revision, text: str) -> Element:
    order = orders.Rollback(*_identity(release), target.number, release.status.revision)
    detail = (
        f"It goes to {m.counted(release.status.counts.total, 'cluster')} at once, with no stages."
        " Objects that only later revisions have are deleted."
    )
    return m.button(text, f"Roll {release.name} back to revision {target.number}?", detail, order, "danger")


def _removal(release: Release) -> Element | None:
    removal = release.status.removal
    if not (removal and removal.token):
        return None
    extent = f"{removal.waiting:,} of its {m.counted(removal.of, 'cluster')}"
    order = orders.Confirm(*_identity(release), removal.token)
    names = [each.name for each in release.status.clusters if each.state == "Removing"][:MAX_NAMED]
    among = f" Among them: {', '.join(names)}." if names else ""
    detail = f"Its objects are deleted there.{among} If that is not meant, mend its targets or the clusters' labels."
    confirm = m.button("Confirm removal", f"Remove {release.name} from {extent}?", detail, order, "danger")
    return m.notice(f"A change would remove it from {extent}, and waits for confirmation.", "warn", confirm)


def _picture(release: Release) -> Element:
    status = release.status
    members: dict[str, list[ClusterStatus]] = defaultdict(list)
    for each in status.clusters:
        members[each.stage].append(each)
    stages = [_stage(release, each, members[each.name]) for each in status.stages]
    return m.card(
        f"Rollout of revision {status.revision}" if status.revision else "Rollout",
        h("ol.stages", stages) if stages else m.empty("No stage has been planned."),
        beside=m.link(
            "Why these clusters?", "placements", release.metadata.namespace, release.placement_name
        ),
    )


def _stage(release: Release, stage: StageStatus, members: list[ClusterStatus]) -> Element:
    state, counts = spelled(stage.state), _by_state(stage.counts)
    picture: Content = m.bar(counts)
    if stage.counts.total <= MAX_SQUARES:
        # After a rollback the stages stay as they were at the failure, while the clusters have moved on.
        named = (
            len(members) == stage.counts.total and release.status.revision == release.status.target_revision
        )
        unnamed = [("", state) for state, number in counts.items() for _ in range(number)]
        picture = m.squares(sorted((each.name, each.state) for each in members) if named else unnamed)
    approve = None
    if stage.state == "AwaitingApproval" and (subject := release.status.approval):
        number, _, title = subject.partition("/")
        detail = f"Revision {number} goes on to the clusters of this stage."
        order = orders.Approve(*_identity(release), subject)
        approve = m.button(
            "Approve", f"Approve the stage {title} of {release.name}?", detail, order, "primary"
        )
    return h(
        f"li.stage.{TONES[state]}",
        h("div.track", h("span.stop"), aria_hidden="true"),
        h("h3", stage.name, " ", m.muted(m.counted(stage.counts.total, "cluster"))),
        m.badge(state),
        picture,
        m.legend(counts),
        h("p.muted", "Soak ends ", m.when(stage.soak_ends)) if stage.soak_ends else None,
        approve,
        key=stage.name,
    )


def _causes(release: Release) -> Element | None:
    """After a rollback the clusters are well again, and the cause is in the history alone."""
    status = release.status
    by_cause: dict[str, list[str]] = defaultdict(list)
    for each in status.clusters:
        if each.state == "Failed":
            by_cause[each.cause].append(each.name)
    items = []
    if status.history and (newest := status.history[-1]).failure and not by_cause:
        items.append(h("li", h("b", f"Revision {newest.number}"), h("div.cause", newest.failure)))
    for cause, names in sorted(by_cause.items(), key=lambda each: -len(each[1]))[:MAX_CAUSES]:
        links: Content = [
            [", " if at else "", m.link(x, "clusters", x)] for at, x in enumerate(names[:MAX_NAMED])
        ]
        more = m.muted(f" and {len(names) - MAX_NAMED:,} more") if len(names) > MAX_NAMED else None
        items.append(h("li", h("div", links, more), h("div.cause", cause)))
    return m.card("Causes of failure", h("ul.items", items)) if items else None


def _clusters(visit: Visit, release: Release) -> Element:
    status = release.status
    rows = [Row(x.name, x.state, x.cause, (x.stage, str(x.revision or ""))) for x in status.clusters]

    def cells(row: Row) -> list[Content]:
        return [m.link(row.name, "clusters", row.name), m.badge(row.state), *row.facts, m.message(row.note)]

    header, nothing = ["Name", "State", "Stage", "Revision", ""], m.empty("It has chosen no cluster.")
    works = m.link("See its works", "works", q=f"release {release.name}")
    unlisted: Content = [
        f"{m.counted(status.unlisted, 'more cluster')} need less attention, and are not listed. ",
        works,
    ]
    return m.card(
        "Clusters",
        listing(visit, "clusters", rows, header, cells, nothing, prefix="clusters."),
        h("p.more", unlisted) if status.unlisted else None,
    )


def _history(release: Release) -> Element | None:
    history, current = release.status.history, release.status.target_revision

    def cells(each: Revision) -> list[Content]:
        restorable = each.state == "Succeeded" and each.number != current and not release.deleting
        return [
            each.number,
            m.badge(spelled(each.state)),
            m.when(each.created),
            each.objects,
            m.message(f"brings back revision {each.restores}" if each.restores else each.source),
            _rollback(release, each, "Roll back to this") if restorable else m.message(each.failure),
        ]

    lines = [(str(each.number), cells(each)) for each in reversed(history)]
    header = ["Revision", "State", "Made", "Objects", "Source", ""]
    return m.card("History", m.table(header, lines)) if history else None
