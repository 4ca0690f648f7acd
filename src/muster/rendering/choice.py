"""Chooses what a cluster gets of a revision: a render that is stored, or a new one. The hub and previews share this."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from muster.api.cluster import ManagedCluster
from muster.api.cluster_release import ActionType, ClusterReleaseSpec, StoredRender
from muster.api.release import Revision
from muster.api.work import WorkSummary
from muster.releases import actions
from muster.releases.content import PackedContent
from muster.rendering.renderer import Ask, Destination, Renderer


@dataclass(frozen=True)
class RenderChoice:
    type: ActionType
    render: StoredRender
    record: ClusterReleaseSpec  # With the counts as they are once the action has begun.
    new: PackedContent | None = None  # The render, if it is not stored yet.


async def choose_render(
    renderer: Renderer,
    revision: Revision,
    cluster: ManagedCluster,
    ask: Ask | None,
    record: ClusterReleaseSpec,
    works: Sequence[WorkSummary],
    is_stored: Callable[[str], Awaitable[bool]],
    *,
    rollback: bool = False,
    take_over: str = "",
) -> RenderChoice:
    """`record` is concluded. A rollback never falls back on a new render, which could have other passwords."""
    inputs = renderer.variants.render(cluster).digest
    stored = actions.reusable(record, works, revision, inputs, rollback=rollback)
    if stored and (rollback or await is_stored(stored.digest)):
        type = actions.type_of_reuse(record, works, stored, revision)
        return RenderChoice(
            type, stored, replace(record, helm_revision=record.helm_revision + (type != "None"))
        )
    current, namespace = actions.render_on(record, works), renderer.variants.content.namespace
    if current and namespace and current.namespace != namespace:  # To helm, that is another release.
        record = replace(record, installed=False, helm_revision=0)
    names = [work.name for work in works]
    result = await renderer.render(Destination(cluster, ask, names, record.helm_revision, take_over))
    type = "None" if result.is_helms else "Install" if result.helm_revision == 1 else "Upgrade"
    record = replace(
        record,
        installed=type != "Install",
        helm_revision=result.helm_revision,
        helm_record=result.helm_record,
    )
    return RenderChoice(type, result.render.summary, record, result.render.packed)
