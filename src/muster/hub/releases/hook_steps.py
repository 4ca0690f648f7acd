"""The steps that a HookRun carries out: creates the run of an action's next event, and records its result."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import ManagedCluster
from muster.api.cluster_release import CLUSTER_RELEASES, ClusterRelease, ReleaseAction
from muster.api.hook_run import HOOK_RUNS, TAKE_OVER, HelmRecordRef, HookRunSpec
from muster.api.query import HOOKS
from muster.api.reasons import release as reasons
from muster.api.release import Release
from muster.api.times import unix_time
from muster.api.work import WorkSummary
from muster.errors import MusterError
from muster.hub.releases.records import ReleaseRecords
from muster.hub.releases.render_store import RenderStore
from muster.kube.errors import Conflict
from muster.manifests.secrets import masked_message
from muster.releases import actions
from muster.releases.actions import POST_DELETE, PRE_DELETE
from muster.releases.hook_runs import hook_cause, is_skipped, run_spec
from muster.runtime import logs
from muster.works.sealing import key_id_of
from muster.works.writer import Refused

REPORT_SECONDS = (
    1  # A failed post-delete hook stays in the status for this long, so that `muster delete` sees it.
)


class HookSteps:
    def __init__(
        self, release: Release, records: ReleaseRecords, store: RenderStore, still_wanted: Callable[[], bool]
    ) -> None:
        self._release, self._records, self._store, self._still_wanted = release, records, store, still_wanted

    async def advance(
        self, record: ClusterRelease, works: Sequence[WorkSummary], revision_time: str = ""
    ) -> None:
        """Does what is possible now for the action's next event."""
        cluster, run = record.metadata.namespace, self._records.run_of(record)
        if run and run.status.finished:
            result = run.status
            if result.phase == "Failed" and await self._store.has(record.spec.action.render):
                render = await self._store.load(
                    record.spec.action.render
                )  # A log can quote any of its Secrets.
                result = replace(result, message=masked_message(result.message, render.manifests))
            await self._records.write(cluster, record, actions.after_event(record.spec, result))
        elif is_skipped(self._release, cluster, record.spec.action.pending[0]):
            await self._records.write(cluster, record, actions.after_event(record.spec, None))
        elif run is None:
            await self._create_run(record, works, revision_time)

    async def before_removal(
        self, name: str, cluster: ManagedCluster | None, works: Sequence[WorkSummary]
    ) -> str:
        """Runs the pre-delete hooks. Returns why the works have to stay for now."""
        if (record := self._records.get(name)) is None or not self._still_wanted():
            return ""
        runs_hooks = self._runs_delete_hooks(name, cluster)
        attempt = self._release.spec.delete_attempt
        if record.spec.action.type != "Delete":
            spec, run = (
                actions.concluded(self._records.latest_spec(record), works),
                self._records.run_of(record),
            )
            if runs_hooks and spec.installed and run and not run.status.finished:
                return f"waiting for its {spec.action.pending[0]} hooks to end: {run.status.message or 'not begun'}"
            render = actions.render_on(spec, works) if runs_hooks and spec.installed else None
            pending = actions.events_for("Delete", render) if render else []
            if not (pending or run):
                return ""
            action = ReleaseAction(
                type="Delete", render=render.digest if render else "", pending=pending, delete_attempt=attempt
            )
            revisions = [entry.revision for entry in spec.renders]
            record = await self._records.write(
                name, record, actions.begun(spec, action, None, works, revisions)
            )
        action = record.spec.action
        if action.pending[:1] != [PRE_DELETE] or not runs_hooks:
            return ""
        if action.reason and action.delete_attempt == attempt:
            return action.message
        if action.reason:
            again = replace(action, reason="", message="", delete_attempt=attempt)
            revisions = [entry.revision for entry in record.spec.renders]
            record = await self._records.write(
                name, record, actions.begun(record.spec, again, None, works, revisions)
            )
        return await self._delete_hooks(record, works)

    async def after_removal(self, name: str, cluster: ManagedCluster | None) -> str:
        """Once the works are gone, runs the post-delete hooks and deletes the record. Returns what that waits for."""
        if (record := self._records.get(name)) is None or not self._still_wanted():
            return ""
        action = record.spec.action
        if action.pending == [POST_DELETE] and self._runs_delete_hooks(name, cluster):
            if not action.reason:
                return await self._delete_hooks(record, ())
            logs.warning(
                "a post-delete hook failed", release=self._release.key, cluster=name, cause=action.message
            )
            await clock.sleep(
                min(max(unix_time(action.updated or "") + REPORT_SECONDS - clock.now(), 0), REPORT_SECONDS)
            )
        await self._records.delete(record)
        return "it is being removed"

    def _runs_delete_hooks(self, name: str, cluster: ManagedCluster | None) -> bool:
        """A cluster that leaves the fleet, or the team, loses its works without them."""
        keeps_objects = self._release.spec.deletion == "Nothing"
        return (
            cluster is not None
            and not cluster.deleting
            and not keeps_objects
            and self._records.team.reaches(name)
            and self._release.runs_hooks_on(name)
        )

    async def _delete_hooks(self, record: ClusterRelease, works: Sequence[WorkSummary]) -> str:
        event, run = record.spec.action.pending[0], self._records.run_of(record)
        if not run and HOOKS not in self._records.caches.abilities(record.metadata.namespace):
            message = f"it has {event} hooks, which only Muster's agent can run; `muster delete --no-hooks` skips them"
            raise Refused(message, reason=reasons.AGENT_UNSUPPORTED)
        await self.advance(record, works)
        return hook_cause(event, run.status.message if run else "")

    async def _create_run(
        self, record: ClusterRelease, works: Sequence[WorkSummary], revision_time: str
    ) -> None:
        action, cluster, client = (
            record.spec.action,
            record.metadata.namespace,
            self._records.caches.runs.client,
        )
        event, names = action.pending[0], [work.name for work in works]
        if event == TAKE_OVER and (take_over := self._release.spec.take_over):
            retire = HelmRecordRef(self._release.name, take_over.namespace, record.spec.helm_record)
            spec = HookRunSpec(event, works=names, retire=retire)
        else:
            render = await self._store.load(action.render)
            if (member := self._records.caches.clusters.get(cluster)) is None or key_id_of(member) is None:
                return  # Its agent's first report wakes the release.
            try:
                spec = run_spec(render, event, names, self._release.spec.rollout, member)
            except MusterError as error:
                raise Refused(str(error), reason=reasons.HOOK_FAILED) from None
        # A cache that is behind could show an event as pending whose run has come and gone.
        live = await client.find(CLUSTER_RELEASES, record.name, cluster)
        if live is None or live.metadata.resource_version != record.metadata.resource_version:
            raise Conflict(409, {"message": f"the ClusterRelease {record.key} has changed"})
        if self._still_wanted():
            name = actions.run_name(record.name, action)
            spec = replace(spec, revision_time=revision_time, team=self._records.team.name)
            await self._records.caches.runs.create(
                HOOK_RUNS.body(name, cluster, {"labels": self._records.labels}, spec=spec)
            )
