"""How the agent stands with its hub just now, from what its watches and heartbeats were last told."""

from muster.agent.registration.heartbeat import Heartbeat
from muster.api.cluster import ManagedCluster
from muster.kube.errors import Forbidden, NotFound
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager


class Link:
    def __init__(self, own: Informer[ManagedCluster], heartbeat: Heartbeat, name: str) -> None:
        self._own, self._heartbeat, self._name = own, heartbeat, name
        self.works: Manager | None = None  # While this replica leads.

    @property
    def denied(self) -> bool:
        cluster = self._own.get(self._name)
        return cluster is not None and not cluster.spec.hub_accepts_client

    @property
    def sound(self) -> bool:
        return bool(len(self._own)) and not (self.denied or self._own.error or self._heartbeat.error)

    def problems(self) -> list[str]:
        server, cure = self._own.client.server, f"run `muster accept {self._name}` on the hub"
        # Watches that are open outlive a denial and heartbeats stop, so there may be no 403 to see.
        if self.denied:
            return [f"the hub {server} has denied this cluster, and answers 403; {cure}"]
        errors = [self._own.error, self._heartbeat.error]
        errors += [each.error for each in self.works.informers.all()] if self.works else []
        if refusal := next((each for each in errors if isinstance(each, Forbidden)), None):
            return [f"the hub {server} answers 403: {refusal}; {cure}, and check that `muster hub` runs"]
        if self._own.synced.is_set() and not len(self._own):
            return [f"the hub {server} has no cluster {self._name}"]
        failure = self._heartbeat.error
        return [f"the heartbeat fails: {failure}"] if failure and not isinstance(failure, NotFound) else []
