"""What an approval or a rollback would change on each cluster. Their buttons are only here, below that diff."""

from typing import NamedTuple

from muster.admin.releases.diff import diff_stored
from muster.admin.releases.diff_result import ReleaseDiff
from muster.api.reasons.work import IMMUTABLE_FIELD
from muster.api.release import Release
from muster.dashboard import actions
from muster.dashboard import markup as m
from muster.dashboard.elements import Content, Element, Page, address, h
from muster.dashboard.page_session import PageSession
from muster.releases.build_request import waiting_content
from muster.text import counted, listed

MAX_DIFFS, MAX_LINES, MAX_NAMED = 10, 2000, 10
_LINE_TONES = {"+": "good", "-": "bad", "!": "bad", "~": "busy"}


class _Proposal(NamedTuple):
    verb: str
    question: str
    detail: str
    digest: str
    action: actions.Approve | actions.Rollback


def review_link(release: Release, text: str, style: str, **query: str) -> Element:
    target = address("releases", release.metadata.namespace, release.name, "review", **query)
    return h(f"a.button.{style}", text, href=target, key=text)


async def show(session: PageSession, namespace: str, name: str, _: str) -> Page:
    row = session.store.releases.rows.get(f"{namespace}/{name}")
    if row is None or row.data is None:
        return m.not_found_page(session.store.releases, f"{namespace}/{name}", "Releases")
    release: Release = row.data
    back = m.link(f"Back to {name}", "releases", namespace, name)
    if (proposal := _proposal(session, release)) is None:
        return Page(
            name, [m.heading(name, under="Releases"), m.notice("This no longer waits for you.", "idle", back)]
        )
    is_rollback = isinstance(proposal.action, actions.Rollback)
    replacing = bool(session.parameter("replace")) if is_rollback else release.spec.replace
    subject = proposal.action, release.spec_version
    loading = session.load(
        "diff",
        subject,
        lambda: diff_stored(session.store.client, release, proposal.digest, replacing=replacing),
    )
    body: Content = m.notice("Asking the clusters what would change…", "busy")
    button = None
    if loading.value or loading.problem:
        detail = proposal.detail + (" You have not seen what it changes." if loading.problem else "")
        button = m.button(
            proposal.verb, proposal.question, detail, proposal.action, "danger" if is_rollback else "primary"
        )
        button.attributes["data-then"] = address("releases", namespace, name)
        body = (
            _diff(loading.value)
            if loading.value
            else m.notice(f"The diff cannot be made: {loading.problem}", "bad")
        )
    replace = None
    if is_rollback and loading.value and any(x.reason == IMMUTABLE_FIELD for x in loading.value.failing):
        text = "A field cannot be changed back. Its object can be deleted and created again instead."
        replace = m.notice(
            text, "warn", h("a", "Review that", href=session.address_with({"replace": "true"}))
        )
    heading = m.heading(proposal.question, under="Releases", actions=button)
    return Page(f"Review of {name}", [heading, m.notice(proposal.detail, "idle", back), replace, body])


def _proposal(session: PageSession, release: Release) -> _Proposal | None:
    name, status, identity = (
        release.name,
        release.status,
        (release.name, release.metadata.uid, release.metadata.namespace),
    )
    revisions, seen = {revision.number: revision for revision in status.history}, session.parameter("approve")
    if release.deleting:
        return None
    if target := revisions.get(session.int_parameter("to") or 0):
        replacing = bool(session.parameter("replace"))
        detail = (
            f"It goes to {counted(status.counts.total, 'cluster')} at once, with no stages."
            " Objects that only later revisions have are deleted once it is healthy. Data is kept."
            + " This ends the pause." * release.spec.paused
            + " Objects whose fields cannot be changed back are deleted and created again." * replacing
        )
        action = actions.Rollback(*identity, target.number, status.revision, release.spec.paused, replacing)
        return _Proposal(
            "Roll back", f"Roll {name} back to revision {target.number}?", detail, target.digest, action
        )
    if seen and seen == waiting_content(release):
        text = status.build.message if status.build and status.build.approval else status.message
        return _Proposal(
            "Approve",
            f"Ship this to {name}?",
            text[:1].upper() + text[1:],
            seen,
            actions.Approve(*identity, seen),
        )
    if seen and seen == status.approval and (newest := revisions.get(status.revision)):
        stage = seen.partition("/")[2]
        detail = f"Revision {newest.number} goes to the clusters of this stage, and then to later stages."
        detail += f" It is {newest.origin}." if newest.origin else ""
        return _Proposal(
            "Approve",
            f"Approve the stage {stage} of {name}?",
            detail,
            newest.digest,
            actions.Approve(*identity, seen),
        )
    return None


def _diff(diff: ReleaseDiff) -> Content:
    def named(clusters: list[str]) -> str:
        return listed(sorted(clusters), MAX_NAMED)

    def block(lines: tuple[str, ...], clusters: list[str]) -> Element:
        shown = (
            h(f"span.{_LINE_TONES.get(line.lstrip()[:1], 'idle')}", line, "\n") for line in lines[:MAX_LINES]
        )
        rest = h("p.more", f"And {len(lines) - MAX_LINES:,} more lines.") if len(lines) > MAX_LINES else None
        return m.card(
            f"On {named(clusters)}",
            h("pre.code.diff", shown, tabindex=0, role="region", aria_label="Diff"),
            rest,
        )

    changed = list(diff.changed.items())
    unshown = [name for _, clusters in changed[MAX_DIFFS:] for name in clusters]
    return [
        [
            m.notice(f"It would fail on {named(x)}: {failure.message}", "bad")
            for failure, x in list(diff.failing.items())[:MAX_DIFFS]
        ],
        [m.notice(f"Not compared on {named(x)}: {cause}.", "warn") for cause, x in diff.unrendered.items()],
        [
            m.notice(f"Not compared with live objects on {named(x)}: {cause}.", "warn")
            for cause, x in diff.unanswered.items()
        ],
        [block(*entry) for entry in changed[:MAX_DIFFS]],
        m.notice(f"It also changes {named(unshown)}, in other ways.", "warn") if unshown else None,
        m.notice(f"No change on {named(diff.unchanged)}.") if diff.unchanged else None,
    ]
