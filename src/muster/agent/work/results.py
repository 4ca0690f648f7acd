"""What one reconcile found out about a manifest. Status and pruning are computed from this."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from muster.agent.work.applied_work import Inventory, JobRun, inventory_entry
from muster.agent.work.resolver import ResolvedManifest
from muster.api.meta import Condition, Json
from muster.manifests.health import HealthContext


@dataclass
class ManifestResult:
    manifest: ResolvedManifest
    error: Exception | None = None  # Why the manifest is not applied.
    read_error: str = ""  # Why the object could not be read.
    live: Json | None = None
    final_state: Json | None = None  # Of a finished object that has been deleted, if the watch saw it.
    rule_conditions: list[Condition] = field(default_factory=list)
    health_context: HealthContext | None = None
    run: JobRun | None = None
    adopted: bool | None = (
        None  # None if the object dates from before this process, so only the status knows.
    )
    paused: bool = False  # Someone at the cluster has paused the object.
    adjustment: str = ""  # Where the object differs from its manifest on purpose.
    drift_conflict: str = ""  # What keeps undoing the agent's repairs.
    watch_error: str = ""  # Why the object is polled instead of watched.

    @property
    def finished(self) -> bool:
        return self.run is not None and self.run.state != "Started"

    @property
    def finished_and_deleted(self) -> bool:
        return self.finished and self.live is None


def live_inventory(results: Iterable[ManifestResult]) -> Inventory:
    return {
        result.manifest.ref: inventory_entry(
            result.manifest.ref, resource.version, result.live["metadata"]["uid"]
        )
        for result in results
        if result.live and (resource := result.manifest.resource)
    }


def runs_of(results: Iterable[ManifestResult]) -> dict[str, JobRun]:
    return {str(result.manifest.ref): result.run for result in results if result.run}
