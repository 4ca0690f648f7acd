"""The hub's caches of ClusterReleases and HookRuns, and of what each cluster's agent can do."""

from collections.abc import Callable, Sequence

from muster.api.builtin import LEASES, Lease
from muster.api.cluster import CLUSTER_LABEL, CLUSTERS, LEASE_NAME
from muster.api.cluster_release import CLUSTER_RELEASES, ClusterRelease, ClusterReleaseSpec
from muster.api.hook_run import HOOK_RUN_SUMMARIES, HookRunSummary
from muster.api.meta import Object
from muster.api.query import answered_questions
from muster.api.release import RELEASE_LABEL, Release
from muster.hub.releases.team_access import TeamAccess
from muster.kube.patch import difference
from muster.releases import actions, stamps
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


class RecordCaches:
    def __init__(self, hub: Manager, controller: Controller) -> None:
        self.records = controller.needs(hub.informers.of(CLUSTER_RELEASES))
        self.runs = controller.needs(hub.informers.of(HOOK_RUN_SUMMARIES, label=RELEASE_LABEL))
        self.leases = controller.needs(hub.informers.of(LEASES, label=CLUSTER_LABEL))
        self.clusters = hub.informers.of(CLUSTERS)
        self.by_release = self.records.index("release", stamps.release_of)
        self.runs_by_cluster = self.runs.by_namespace()

    def listen(
        self, release_changed: Callable[[set[str]], None], agent_changed: Callable[[str], None]
    ) -> None:
        def changed(old: Object | None, new: Object | None) -> None:
            release_changed({key for obj in (old, new) if obj for key in stamps.release_of(obj)})

        def renewed(old: Lease | None, new: Lease | None) -> None:
            if old and new and answered_questions(old) != answered_questions(new):
                agent_changed(new.metadata.namespace)

        self.records.listen(changed)
        self.runs.listen(changed)
        self.leases.listen(renewed)

    def abilities(self, cluster: str) -> Sequence[str]:
        lease = self.leases.get(LEASE_NAME, cluster)
        return answered_questions(lease) if lease else ()


class ReleaseRecords:
    """One release's."""

    def __init__(self, caches: RecordCaches, release: Release, team: TeamAccess) -> None:
        self.caches, self._key, self.team = caches, release.key, team
        self.name = stamps.base_name(release.name, release.metadata.namespace)
        self.labels = stamps.labels_for(release.name, release.metadata.namespace)

    def all(self) -> Sequence[ClusterRelease]:
        return list(self.caches.by_release[self._key])

    def get(self, cluster: str) -> ClusterRelease | None:
        return self.caches.records.get(self.name, cluster)

    def run_of(self, record: ClusterRelease | None) -> HookRunSummary | None:
        """That of its action's next event."""
        name = actions.run_name(self.name, record.spec.action) if record else ""
        return self.caches.runs.get(name, record.metadata.namespace) if record and name else None

    def versions(self, cluster: str) -> list[str]:
        record = self.get(cluster)
        return [obj.metadata.resource_version for obj in (record, self.run_of(record)) if obj]

    def latest_spec(self, record: ClusterRelease | None) -> ClusterReleaseSpec | None:
        """With the result of a run that has ended, which the record may not have yet."""
        run = self.run_of(record)
        if record and run and run.status.finished:
            return actions.after_event(record.spec, run.status)
        return record.spec if record else None

    async def write(
        self, cluster: str, old: ClusterRelease | None, spec: ClusterReleaseSpec
    ) -> ClusterRelease:
        """Raises Conflict unless the cluster's record is still `old`. Then it deletes the runs that are past."""
        records = self.caches.records
        if old is None:
            body = CLUSTER_RELEASES.body(self.name, cluster, {"labels": self.labels}, spec=spec)
            written = await records.create(body)
        else:
            written = await records.update(old, difference({"spec": old.spec}, {"spec": spec}))
        await self._delete_runs(cluster, actions.run_name(self.name, spec.action))
        return written

    async def delete(self, record: ClusterRelease) -> None:
        await self._delete_runs(record.metadata.namespace, "")
        await self.caches.records.delete(record, unchanged=True)

    async def _delete_runs(self, cluster: str, current: str) -> None:
        for run in list(self.caches.runs_by_cluster[cluster]):
            if run.name != current and stamps.release_of(run) == [self._key]:
                await self.caches.runs.delete(run)
