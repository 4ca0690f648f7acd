"""Pure: what an action on one cluster is, in helm's terms, and which stored render it may use.

A cluster's ClusterRelease holds one action at a time. It begins with the render, and lists the events that are still
to pass, so that nothing is rendered or run twice.
"""

import secrets
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from muster.api.cluster_release import ActionType, ClusterReleaseSpec, ReleaseAction, StoredRender
from muster.api.hook_run import TAKE_OVER, HookRunStatus
from muster.api.release import Revision, Step
from muster.api.times import timestamp
from muster.api.work import APPLIED, WorkSummary
from muster.manifests.hooks import TEST
from muster.releases.stamps import Stamp, last_stamp, stamps_of
from muster.works.reports import true_conditions

PRE_DELETE, POST_DELETE = "pre-delete", "post-delete"


def step_of(event: str) -> Step:
    if event in (TEST, TAKE_OVER):
        return "Testing" if event == TEST else "TakingOver"
    return "PreHooks" if event.startswith("pre-") else "PostHooks"


def run_name(record_name: str, action: ReleaseAction) -> str:
    """The HookRun of the action's next event. Empty if there is none."""
    return f"{record_name}.{action.id}.{action.pending[0]}" if action.pending and not action.reason else ""


def delivers(action: ReleaseAction, revision: int, inputs: str) -> bool:
    return action.type != "Delete" and (action.revision, action.inputs) == (revision, inputs)


def render_named(spec: ClusterReleaseSpec, digest: str) -> StoredRender | None:
    return next((render for render in reversed(spec.renders) if render.digest == digest), None)


def render_on(spec: ClusterReleaseSpec, works: Sequence[WorkSummary]) -> StoredRender | None:
    """The render that all of the cluster's works have."""
    digests = {_render_of(last_stamp(work)) for work in works if not work.deleting}
    return render_named(spec, digests.pop()) if len(digests) == 1 else None


def after_event(spec: ClusterReleaseSpec, result: HookRunStatus | None) -> ClusterReleaseSpec:
    """The record once the next event has ended. Without a result, it is skipped."""
    action = replace(spec.action, updated=timestamp(micro=True), reason="", message="")
    event = action.pending[0]
    if result and result.phase == "Failed":
        what = "the takeover" if event == TAKE_OVER else "the test" if event == TEST else f"the {event} hook"
        return replace(
            spec, action=replace(action, reason=result.reason, message=f"{what} failed: {result.message}")
        )
    helm_record = 0 if result and event == TAKE_OVER else spec.helm_record
    return replace(spec, action=replace(action, pending=action.pending[1:]), helm_record=helm_record)


def concluded(spec: ClusterReleaseSpec | None, works: Sequence[WorkSummary]) -> ClusterReleaseSpec:
    """What the record's action has come to, for the next action to start from.

    A release is installed once its objects were applied and its post-install hooks passed. Until then each
    attempt is an install, as after `helm install --rollback-on-failure`.
    """
    works = [work for work in works if not work.deleting]
    if spec is None:
        revision = max((stamp.revision for stamp in stamps_of(works)), default=1)
        return ClusterReleaseSpec(installed=bool(works), helm_revision=revision if works else 0)
    action = spec.action
    applied = bool(works) and all(
        (stamp := last_stamp(work))
        and (stamp.revision, _render_of(stamp)) == (action.revision, action.render)
        and (stamp.verified or APPLIED in true_conditions(work))
        for work in works
    )
    hooks_passed = applied and set(action.pending) <= {TEST, TAKE_OVER}
    is_plain = not (action.render or action.reason or action.type == "Delete")
    installed = bool(works) and (spec.installed or hooks_passed or is_plain)
    renders = [
        replace(render, deployed=True)
        if hooks_passed and TEST not in action.pending and render.digest == action.render
        else render
        for render in spec.renders
    ]
    return replace(spec, renders=renders, installed=installed, helm_revision=spec.helm_revision * installed)


def reusable(
    spec: ClusterReleaseSpec, works: Sequence[WorkSummary], revision: Revision, inputs: str, *, rollback: bool
) -> StoredRender | None:
    """The stored render to deliver in place of a new one. `spec` is concluded."""
    candidates = [render for render in reversed(spec.renders) if render.inputs == inputs]
    if rollback and (own := [x for x in candidates if x.revision in (revision.number, revision.restores)]):
        return own[0]
    current = render_on(spec, works)
    if current and current.deployed and current.inputs == inputs:
        return current
    return next((render for render in candidates if render.deployed), None) if revision.restores else None


def type_of_reuse(
    spec: ClusterReleaseSpec, works: Sequence[WorkSummary], render: StoredRender, revision: Revision
) -> ActionType:
    """A cluster that still has the render needs no rollback, unless someone asks for one after a failed attempt."""
    if not spec.installed:
        return "Install"
    current = render_on(spec, works)
    is_new = revision.number > spec.action.revision
    asked = is_new and bool(revision.restores) and spec.action.render not in ("", render.digest)
    return "None" if current and current.digest == render.digest and not asked else "Rollback"


def events_for(type: ActionType, render: StoredRender) -> list[str]:
    return [event for when in ("pre", "post") if (event := f"{when}-{type.lower()}") in render.events]


def begun(
    spec: ClusterReleaseSpec,
    action: ReleaseAction,
    render: StoredRender | None,
    works: Sequence[WorkSummary],
    revisions: Collection[int],
) -> ClusterReleaseSpec:
    """The record with this action. It keeps the renders on the works, and the last of each of these revisions."""
    renders = [*spec.renders, *([replace(render, revision=action.revision)] if render else [])]
    last = {entry.revision: index for index, entry in enumerate(renders) if entry.revision in revisions}
    held = {_render_of(stamp) for stamp in stamps_of(works)}
    in_use = {entry.digest: index for index, entry in enumerate(renders) if entry.digest in held}
    kept = [renders[index] for index in sorted({*last.values(), *in_use.values()})]
    action = replace(action, id=secrets.token_hex(5), updated=timestamp(micro=True))
    return replace(spec, action=action, renders=kept)


def _render_of(stamp: Stamp | None) -> str:
    return stamp.digest.partition(".")[0] if stamp else ""
