"""Works out what clusters get of a revision, as the hub would, and stores nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from muster.admin.releases.record import list_records, list_works
from muster.admin.teams.lookup import team_of_namespace
from muster.api.cluster import ManagedCluster
from muster.api.meta import Object
from muster.api.query import FACTS
from muster.api.release import Revision
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import KubeError
from muster.releases import actions, stamps, store
from muster.releases.asker import Asker, NoAnswer, NotAnswering
from muster.releases.content import Content, PackedContent
from muster.releases.targets import why_unreachable
from muster.releases.variants import Variants
from muster.rendering.choice import choose_render
from muster.rendering.helm import Helm
from muster.rendering.renderer import AgentUnsupported, Renderer
from muster.runtime.tasks import map_concurrently, race

CONCURRENT_CLUSTERS = 32


@dataclass(frozen=True)
class Preview:
    packed: PackedContent
    events: Sequence[str] = ()  # Those whose hooks would run.
    is_stored: bool = False  # If not, the hub's own render will have other random values.

    def open(self) -> Content:
        return self.packed.open()


async def preview(
    hub: Client,
    name: str,
    namespace: str,
    variants: Variants,
    clusters: Sequence[ManagedCluster],
    revision: Revision | None = None,
) -> dict[str, Preview | MusterError]:
    """For content that has a chart or hooks. Pass its `revision` if it is one already.

    A cluster's error is a NoAnswer if the chart needs facts that could not be had just now.
    """
    works, records = await list_works(hub, name, namespace), await list_records(hub, name, namespace)
    asker, helm, loaded = (
        Asker(hub, await team_of_namespace(hub, namespace)),
        Helm(),
        dict[str, PackedContent](),
    )
    renderer = Renderer(name, variants, helm, Discovery(hub))
    revision = revision or Revision(0, variants.packed.digest, "", "RollingOut")

    async def is_stored(digest: str) -> bool:
        with suppress(store.NotStored):
            loaded[digest] = loaded.get(digest) or await store.load(
                hub, name, namespace, digest, store.RENDERS
            )
        return digest in loaded

    async def preview_one(cluster: ManagedCluster) -> Preview:
        spec = record.spec if (record := records.get(cluster.name)) else None
        inputs = variants.render(cluster).digest
        if (
            spec
            and actions.delivers(spec.action, revision.number, inputs)
            and await is_stored(spec.action.render)
        ):
            return Preview(loaded[spec.action.render], is_stored=True)
        own, silence = [await _summary(hub, work) for work in works.get(cluster.name, ())], None
        try:
            await asker.require_agent(cluster, FACTS)
        except NoAnswer as error:
            silence = error
        ask = None if silence else partial(asker.ask, cluster.name)
        try:
            choice = await choose_render(
                renderer, revision, cluster, ask, actions.concluded(spec, own), own, is_stored
            )
        except AgentUnsupported:
            if silence and not isinstance(silence, NotAnswering):
                raise silence from None
            raise
        packed = (
            loaded.setdefault(choice.render.digest, choice.new)
            if choice.new
            else loaded[choice.render.digest]
        )
        return Preview(packed, actions.events_for(choice.type, choice.render), is_stored=not choice.new)

    async def attempt(cluster: ManagedCluster) -> Preview | MusterError:
        try:
            return await preview_one(cluster)
        except KubeError:
            raise
        except MusterError as error:
            return error

    async def all_clusters() -> dict[str, Preview | MusterError]:
        results = await map_concurrently(attempt, clusters, CONCURRENT_CLUSTERS)
        return {cluster.name: result for cluster, result in zip(clusters, results, strict=True)}

    async def answers() -> dict[str, Preview | MusterError]:
        await asker.run()
        return {}

    async with helm:
        return await race(all_clusters(), answers())


async def preview_any(
    hub: Client, name: str, namespace: str, variants: Variants, clusters: Sequence[ManagedCluster]
) -> Content:
    """What one of the clusters gets. It raises if that cannot be rendered."""
    if not (
        cluster := min(
            clusters, key=lambda cluster: (bool(why_unreachable(cluster)), cluster.name), default=None
        )
    ):
        raise MusterError(f"{name} has no cluster for which its chart could be rendered")
    (result,) = (await preview(hub, name, namespace, variants, [cluster])).values()
    if isinstance(result, MusterError):
        raise MusterError(f"{name} cannot be rendered for {cluster.name}: {result}")
    return result.open()


async def _summary(hub: Client, work: Object) -> WorkSummary:
    """A work's status matters only until it has been healthy."""
    stamp = stamps.last_stamp(work)
    whole = (
        None
        if stamp and stamp.verified
        else await hub.find(WORK_SUMMARIES, work.name, work.metadata.namespace)
    )
    return whole or WorkSummary(work.metadata)
