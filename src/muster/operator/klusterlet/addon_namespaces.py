"""Copies the pull secret and the TLS profile to the namespaces labelled for add-ons, while a Klusterlet exists."""

from collections.abc import Iterable

from muster.api import builtin
from muster.api.klusterlet import KLUSTERLETS
from muster.api.meta import Document, Object, Resource
from muster.api.operator import PULL_SECRET
from muster.install.objects import BY_KIND, CONFIG_MAPS
from muster.kube.absence import find_strictly
from muster.operator.cluster_applier import ClusterApplier, Inventory, copy_of, is_created_by_muster
from muster.operator.settings import OperatorSettings
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

ADDON_NAMESPACE_LABEL = "addon.open-cluster-management.io/namespace"
COPY_LABEL = "fleet.muster.dev/copied-from"
_COPIED = (BY_KIND[builtin.SECRETS.kind], PULL_SECRET), (CONFIG_MAPS, "ocm-tls-profile")


class AddOnNamespaceController(Controller):
    name = "addon-namespaces"
    workers = 2

    def __init__(self, manager: Manager, settings: OperatorSettings) -> None:
        super().__init__()
        self._client, self._source_namespace = manager.client, settings.namespace
        self._namespaces = self.watch(manager.informers.of(builtin.NAMESPACES, label=ADDON_NAMESPACE_LABEL))
        self._klusterlets = self.watch(
            manager.informers.of(KLUSTERLETS), self._all_keys, when=lambda klusterlet: klusterlet.deleting
        )
        self._copied_caches = [
            self.watch(manager.informers.of(kind, name=name), self._affected_keys) for kind, name in _COPIED
        ]

    def _all_keys(self, _: Object) -> list[str]:
        return [namespace.name for namespace in self._namespaces]

    def _affected_keys(self, obj: Object) -> list[str]:
        return (
            self._all_keys(obj)
            if obj.metadata.namespace == self._source_namespace
            else [obj.metadata.namespace]
        )

    async def reconcile(self, key: str) -> None:
        namespace = self._namespaces.get(key)
        if key == self._source_namespace or (namespace and namespace.deleting):
            return
        wanted = _wants_copies(namespace, self._klusterlets)
        applier = ClusterApplier(self._client, Inventory(COPY_LABEL, self._source_namespace))
        for (resource, name), cache in zip(_COPIED, self._copied_caches, strict=True):
            source, live = cache.get(name, self._source_namespace), cache.get(name, key)
            if wanted and source:
                await applier.ensure(copy_of(source, resource, key))
            elif live and COPY_LABEL in live.metadata.labels and is_created_by_muster(resource.kind, live):
                await self._delete_copy(resource, live)

    async def _delete_copy(self, resource: Resource[Document], copy: Document) -> None:
        """Asks the API server first, since pods cannot pull without the secret. A stale cache requeues the key."""
        namespace = await find_strictly(self._client, builtin.NAMESPACES, copy.metadata.namespace)
        wanted = _wants_copies(namespace, await self._client.list(KLUSTERLETS))
        if (
            not wanted
            or await find_strictly(self._client, resource, copy.name, self._source_namespace) is None
        ):
            await self._client.delete(resource, copy, unchanged=True)


def _wants_copies(namespace: Object | None, klusterlets: Iterable[Object]) -> bool:
    labelled = namespace is not None and namespace.metadata.labels.get(ADDON_NAMESPACE_LABEL) == "true"
    return labelled and any(not klusterlet.deleting for klusterlet in klusterlets)
