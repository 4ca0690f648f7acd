"""Runs a release's test hooks on its clusters, as `helm test` does. Their result changes nothing in the release."""

import asyncio
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress

from muster import clock
from muster.admin.releases.record import list_records, list_works
from muster.admin.teams.lookup import team_of_namespace
from muster.api.cluster import CLUSTERS
from muster.api.cluster_release import CLUSTER_RELEASES, ClusterRelease, StoredRender
from muster.api.hook_run import HOOK_RUN_SUMMARIES, HOOK_RUNS
from muster.api.query import ASKER_LABEL, HOOKS
from muster.api.release import Release
from muster.api.work import WorkSummary
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.manifests.hooks import TEST
from muster.manifests.secrets import masked_message
from muster.releases import actions, store
from muster.releases.asker import ANSWER_SECONDS, CLEANUP_SECONDS, Asker
from muster.releases.hook_runs import run_spec
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently, race

CONCURRENT_CLUSTERS = 200

Testable = tuple[ClusterRelease, StoredRender, list[str]]  # With the names of the works.


async def find_tests(
    hub: Client, release: Release, clusters: Collection[str] | None
) -> dict[str, Testable | MusterError]:
    """By cluster, for those whose render has tests, or is in doubt."""
    place = release.name, release.metadata.namespace
    works, records = await list_works(hub, *place), await list_records(hub, *place)
    found: dict[str, Testable | MusterError] = {}
    for name in sorted(works.keys() | records.keys() if clusters is None else clusters):
        own = [WorkSummary(work.metadata) for work in works.get(name, ())]
        record = records.get(name)
        render = actions.render_on(record.spec, own) if record else None
        if not own:
            found[name] = MusterError("the release is not installed there")
        elif record and record.spec.action.pending and not record.spec.action.reason:
            found[name] = MusterError(f"its {record.spec.action.pending[0]} hooks have not ended")
        elif record and render and TEST in render.events:
            found[name] = record, render, [work.name for work in own]
    return found


async def run_tests(
    hub: Client,
    release: Release,
    tests: dict[str, Testable | MusterError],
    timeout: float | None,
    on_result: Callable[[str, MusterError | None], None],
) -> None:
    """`timeout` is for each test, and defaults to the release's deadline."""
    team = await team_of_namespace(hub, release.metadata.namespace)
    asker, own_id = Asker(hub, team), secrets.token_hex(5)
    runs = Informer(hub, HOOK_RUN_SUMMARIES, label=f"{ASKER_LABEL}={own_id}")
    changed = {name: asyncio.Event() for name in tests}
    runs.listen(lambda old, new: changed[run.metadata.namespace].set() if (run := new or old) else None)

    async def run_on(cluster: str, record: ClusterRelease, render: StoredRender, works: list[str]) -> None:
        await asker.require_agent(member := await hub.get(CLUSTERS, cluster), HOOKS)
        content = (
            await store.load(hub, release.name, release.metadata.namespace, render.digest, store.RENDERS)
        ).open()
        spec = run_spec(content, TEST, works, release.spec.rollout, member)
        spec.team = team
        spec.timeout_seconds = max(round(timeout), 1) if timeout else spec.timeout_seconds
        # If this command is killed, the run goes with the record.
        owner = {
            "apiVersion": CLUSTER_RELEASES.api_version,
            "kind": CLUSTER_RELEASES.kind,
            "name": record.name,
            "uid": record.metadata.uid,
        }
        metadata = {"labels": {ASKER_LABEL: own_id}, "ownerReferences": [owner]}
        created = await hub.create(
            HOOK_RUN_SUMMARIES, HOOK_RUNS.body(f"{record.name}.{own_id}.{TEST}", cluster, metadata, spec=spec)
        )
        try:
            run = created
            while not run.status.finished:
                async with clock.timeout(ANSWER_SECONDS + spec.timeout_seconds * bool(run.status.phase)):
                    await changed[cluster].wait()
                changed[cluster].clear()
                run = runs.get(created.key) or run
        except TimeoutError:
            raise MusterError("its agent does not report on the tests") from None
        finally:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(CLEANUP_SECONDS):
                    await hub.delete(HOOK_RUN_SUMMARIES, created)
        if run.status.phase == "Failed":
            raise MusterError(masked_message(run.status.message, content.manifests))

    async def attempt(cluster: str) -> None:
        try:
            if isinstance(test := tests[cluster], MusterError):
                raise test
            await run_on(cluster, *test)
        except MusterError as error:
            on_result(cluster, error)
        else:
            on_result(cluster, None)

    async def run_all() -> None:
        await runs.synced.wait()
        await map_concurrently(attempt, tests, CONCURRENT_CLUSTERS)

    await hub.peek(HOOK_RUNS)  # An informer would retry a refusal for ever.
    await race(run_all(), runs.run(), asker.run())
