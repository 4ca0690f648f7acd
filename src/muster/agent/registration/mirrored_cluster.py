"""The cache of its own ManagedCluster for an agent with the token driver, which may read only the hub's copy."""

from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import Document
from muster.install import cluster_mirror
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.runtime.informer import Informer


class MirroredCluster(Informer[ManagedCluster]):
    """It is filled from the copy. Its writes go to the original, and conflict if the copy is behind."""

    def __init__(self, client: Client, name: str) -> None:
        self._copies = Informer(client, cluster_mirror.MIRRORS, name, name=cluster_mirror.NAME)
        super().__init__(client, CLUSTERS, name=name)
        self.synced = self._copies.synced
        self._copies.listen(self._copy_changed)

    @property
    def error(self) -> KubeError | None:
        return self._copies.error

    @error.setter
    def error(self, error: KubeError | None) -> None:
        self._copies.error = error

    async def run(self) -> None:
        await self._copies.run()

    def _copy_changed(self, _old: Document | None, new: Document | None) -> None:
        self.store(self._name, cluster_mirror.decode(new) if new else None)
