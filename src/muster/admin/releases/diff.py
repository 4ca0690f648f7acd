"""What applying a release would do on each cluster. It changes no release, work or cluster.

Each cluster's agent is asked. For a cluster that gives no answer, the revision is compared with its works on the hub.
"""

import asyncio
from collections.abc import Hashable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from muster.admin.releases import control
from muster.admin.releases.diff_result import ReleaseDiff
from muster.admin.releases.inputs import RevisionInputs
from muster.admin.releases.preview import Preview, preview
from muster.admin.releases.record import ReleaseRequest, ResolvedTargets, desired_spec, resolve_targets
from muster.admin.teams.lookup import team_of_namespace
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import Document, Object, ObjectMeta
from muster.api.placement import PLACEMENTS, Placement
from muster.api.query import DIFF, DiffAnswer, DiffQuestion, QuerySpec
from muster.api.reasons import work as reasons
from muster.api.release import Release
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Invalid
from muster.manifests.hooks import hooks_for
from muster.manifests.identity import identity, title
from muster.releases import store
from muster.releases.asker import Asker, NoAnswer
from muster.releases.changes import RevisionChange
from muster.releases.diff_questions import diff_questions
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import valid_stamp
from muster.releases.targets import placement_spec
from muster.releases.variants import Render, Variants
from muster.runtime.tasks import gather_all, map_concurrently, race
from muster.scheduling.explain import explain
from muster.scheduling.inputs import read_facts
from muster.works.sealer import find_mac_key

CONCURRENT_CLUSTERS = 64  # Each has at most one query on the hub at a time.


async def diff_release(hub: Client, request: ReleaseRequest, *, show_secrets: bool) -> ReleaseDiff:
    old = None
    with suppress(control.ReleasesNotServed):
        old = await control.find(hub, request.name, request.namespace)
    resolved = await resolve_targets(hub, request)
    release = Release(ObjectMeta(request.name, request.namespace), desired_spec(request, old, resolved))
    selected = {cluster.name: cluster for cluster in await _selected_clusters(hub, release, resolved)}
    result = ReleaseDiff()
    # Clusters that have the same and would get the same share one reading of the works, and their questions.
    groups: dict[Hashable, tuple[Render | Preview | None, list[str]]] = {}
    previews: dict[str, Preview | MusterError] = {}
    if request.content.is_recorded:
        previews = await preview(
            hub, request.name, request.namespace, request.content, list(selected.values())
        )
    for name in sorted(selected.keys() | resolved.works.keys()):
        if name not in selected and name in release.spec.targets.keep:
            result.kept.append(name)
            continue
        try:
            render = previews.get(name) or (
                request.content.render(selected[name]) if name in selected else None
            )
            if isinstance(render, MusterError):
                raise render
        except NoAnswer as error:
            result.unrendered.setdefault(str(error), []).append(name)
            continue
        except MusterError as error:
            result.add_failure(name, error.reason, str(error))
            continue
        wanted = (
            (render.packed.digest, *render.events)
            if isinstance(render, Preview)
            else render and render.digest
        )
        key = _content_key(name, resolved.works.get(name, [])), wanted
        groups.setdefault(key, (render, []))[1].append(name)
    asker = Asker(hub, await team_of_namespace(hub, request.namespace))
    slots, mac_key = asyncio.Semaphore(CONCURRENT_CLUSTERS), b""
    with suppress(Forbidden):  # Then only its agent can tell whether a sealed Secret changes.
        mac_key = await find_mac_key(hub)

    async def compare_group(group: tuple[Render | Preview | None, list[str]]) -> None:
        render, names = group
        works = await _read_works(hub, resolved.works.get(names[0], []))
        if isinstance(render, Preview):
            content, events = render.open(), () if request.no_hooks else render.events
            manifests = content.objects
        else:
            content, events = request.content.content, ()
            manifests = request.content.manifests(render) if render else []
        change = RevisionChange(
            works,
            manifests,
            show_secrets=show_secrets,
            hooks=content.hooks if render else (),
            mac_key=mac_key,
        )
        result.having.setdefault(frozenset(map(identity, manifests)), []).extend(names)
        questions = list(diff_questions(change, content, release.spec))
        hooks = [
            f"> {title(identity(hook))} ({event} hook)"
            for event in events
            for hook in hooks_for(event, content.hooks)
        ]

        async def compare(name: str) -> None:
            own_works = resolved.works.get(name, [])
            async with slots:
                try:
                    if (cluster := selected.get(name) or await hub.find(CLUSTERS, name)) is None:
                        raise NoAnswer("the cluster has left the hub")
                    result.add(
                        name, change.from_answer(await _ask(asker, cluster, questions, own_works)), hooks
                    )
                except Invalid as error:
                    result.add_failure(name, reasons.WRITE_REFUSED, f"the hub rejects a manifest: {error}")
                except NoAnswer as error:
                    result.unanswered.setdefault(str(error), []).append(name)
                    reported = await _read_works(hub, own_works) if change.dropped else []
                    result.add(name, change.from_works(reported), hooks)

        await gather_all(*map(compare, names))

    async def compare_all() -> None:
        await map_concurrently(compare_group, groups.values(), CONCURRENT_CLUSTERS)

    await race(compare_all(), asker.run())
    result.changed = dict(sorted(result.changed.items(), key=lambda entry: min(entry[1])))
    result.failing = dict(sorted(result.failing.items(), key=lambda entry: min(entry[1])))
    return result


async def diff_stored(hub: Client, release: Release, digest: str, *, replacing: bool) -> ReleaseDiff:
    """What one of the release's stored contents would change, with its present targets and settings."""
    name, namespace, spec = release.name, release.metadata.namespace, release.spec
    content = await asyncio.to_thread(Variants, await store.load(hub, name, namespace, digest))
    request = ReleaseRequest(
        name=name,
        namespace=namespace,
        targets=spec.targets,
        based_on=release,
        rollout={"stages": []},
        deletion=spec.deletion,
        replace=replacing,
        no_hooks=spec.no_hooks,
        content=content,
        source="",
        inputs=RevisionInputs(1),
    )
    return await diff_release(hub, request, show_secrets=False)


async def _ask(
    asker: Asker, cluster: ManagedCluster, questions: Sequence[DiffQuestion], works: Sequence[Object]
) -> DiffAnswer:
    await asker.require_agent(cluster, DIFF)
    whole, names = DiffAnswer(), [work.name for work in works]
    for question in questions:
        answer = (await asker.ask(cluster.name, QuerySpec(replace(question, works=names)))).diff
        asked = len(question.work.workload.manifests), len(question.dropped)
        if answer is None or (len(answer.manifests), len(answer.dropped)) != asked:
            raise NoAnswer("the agent's answer is incomplete")
        whole.manifests += answer.manifests
        whole.dropped += answer.dropped
        whole.claims += answer.claims
    return whole


async def _selected_clusters(
    hub: Client, release: Release, resolved: ResolvedTargets
) -> Sequence[ManagedCluster]:
    """With a count, this runs the scheduler to predict its choice."""
    if not release.spec.targets.count:
        return resolved.eligible
    name, namespace = release.placement_name, release.metadata.namespace
    spec = placement_spec(release.spec.targets, await hub.list(CLUSTERS), resolved.works)
    placement = await hub.find(PLACEMENTS, name, namespace) or Placement(ObjectMeta(name, namespace), spec)
    explanation = explain(await read_facts(hub, replace(placement, spec=spec)))
    chosen = {entry.cluster for entry in explanation.clusters if entry.chosen}
    return [cluster for cluster in resolved.eligible if cluster.name in chosen]


def _content_key(cluster: str, works: Sequence[Object]) -> Hashable:
    """Equal for clusters whose stamps prove that their works have the same manifests."""
    stamps = [None if work.deleting else valid_stamp(work) for work in works]
    versions = {
        (stamp.revision, stamp.digest) if stamp and len(stamp.parts) == len(works) else None
        for stamp in stamps
    }
    return cluster if None in versions or len(versions) > 1 else frozenset(versions)


async def _read_works(hub: Client, works: Sequence[Object]) -> list[ReleaseWork]:
    """In the order of their numbers."""
    found = []
    for work in sorted(works, key=lambda work: (len(work.name), work.name)):
        live = await hub.find(WORKS.seen_as(Document), work.name, work.metadata.namespace)
        if live and not live.deleting:
            found.append(await ReleaseWork.read(hub, live))
    return found
