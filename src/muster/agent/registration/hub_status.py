"""Whether the agent's connection to its hub works, judged by the latest results of its watches and heartbeats."""

from muster.agent.registration.heartbeat import Heartbeat
from muster.api.cluster import ManagedCluster
from muster.kube.errors import ApiError, Forbidden, NotFound, Unreachable
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager


class HubStatus:
    def __init__(self, clusters: Informer[ManagedCluster], heartbeat: Heartbeat, name: str) -> None:
        self._clusters, self._heartbeat, self._name = clusters, heartbeat, name
        self.work_manager: Manager | None = None  # Set while this replica is the leader.

    @property
    def denied(self) -> bool:
        cluster = self._clusters.get(self._name)
        return cluster is not None and not cluster.spec.hub_accepts_client

    @property
    def healthy(self) -> bool:
        return bool(len(self._clusters)) and not (
            self.denied or self._clusters.error or self._heartbeat.error
        )

    def is_away(self) -> bool:
        """Whether the hub gives no answer, as opposed to a refusal."""
        error = self._clusters.error
        if error is None:
            return not self._clusters.synced.is_set()
        return isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.is_outage)

    def problems(self) -> list[str]:
        server, fix = self._clusters.client.server, f"run `muster accept {self._name}` on the hub"
        # Open watches outlive a denial and heartbeats stop, so no request may have received a 403.
        if self.denied:
            return [f"the hub {server} has denied this cluster, and answers 403; {fix}"]
        errors = [self._clusters.error, self._heartbeat.error]
        if self.work_manager:
            errors += [informer.error for informer in self.work_manager.informers.all()]
        if forbidden := next((error for error in errors if isinstance(error, Forbidden)), None):
            return [f"the hub {server} answers 403: {forbidden}; {fix}, and check that `muster hub` runs"]
        if self._clusters.error or not self._clusters.synced.is_set():
            return [f"{self._clusters.resource.full_name}: {self._clusters.error or 'not listed yet'}"]
        if not len(self._clusters):
            return [f"the hub {server} has no cluster {self._name}"]
        failure = self._heartbeat.error
        return [f"the heartbeat fails: {failure}"] if failure and not isinstance(failure, NotFound) else []
