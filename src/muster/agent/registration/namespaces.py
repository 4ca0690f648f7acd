"""Creates the namespaces that the cluster's sets require. One that no set requires is relabelled, never deleted."""

from msgspec.structs import replace

from muster.api.builtin import NAMESPACES
from muster.api.cluster import NAMESPACE_AVAILABLE, ManagedCluster, ManagedNamespace
from muster.api.conditions import condition, merged
from muster.api.reasons import cluster as reasons
from muster.api.work import hub_hash
from muster.kube.errors import ApiError, Conflict
from muster.runtime.manager import Manager


class ManagedNamespaces:
    def __init__(self, cluster: Manager, hub_server: str) -> None:
        self._label = f"clusterset.open-cluster-management.io/{hub_hash(hub_server)[:63]}"
        self.informer = cluster.informers.of(NAMESPACES, label=self._label)

    async def sync(self, cluster: ManagedCluster) -> list[ManagedNamespace]:
        """Applies the entries of status.managedNamespaces, and returns them with updated conditions."""
        entries = cluster.status.managed_namespaces
        wanted = set() if cluster.deleting else {entry.name for entry in entries}
        for namespace in self.informer:
            if namespace.name not in wanted and namespace.metadata.labels[self._label] != "false":
                await self.informer.update(namespace, {"metadata": {"labels": {self._label: "false"}}})
        return entries if cluster.deleting else [await self._apply(entry) for entry in entries]

    async def _apply(self, entry: ManagedNamespace) -> ManagedNamespace:
        try:
            problem = await self._ensure(entry.name)
        except ApiError as error:
            problem = str(error)
        reason = reasons.NAMESPACE_APPLY_FAILED if problem else reasons.NAMESPACE_APPLIED
        available = condition(NAMESPACE_AVAILABLE, not problem, reason, problem or "The namespace exists")
        return replace(entry, conditions=merged(entry.conditions, available))

    async def _ensure(self, name: str) -> str:
        """Returns why the namespace is unusable, or an empty string."""
        metadata = {"labels": {self._label: "true"}}
        live = self.informer.get(name)
        if live is None or live.metadata.labels[self._label] != "true":
            try:
                live = await self.informer.create(NAMESPACES.body(name, metadata=metadata))
            except Conflict:
                live = self.informer.observe(
                    await self.informer.client.patch(NAMESPACES, name, "", {"metadata": metadata})
                )
        return "the namespace is being deleted" if live.deleting else ""
