"""Copies the pull secret and the TLS profile to the namespaces that are labelled for add-ons, while an agent runs."""

from collections.abc import Iterable

from muster.api import builtin
from muster.api.klusterlet import KLUSTERLETS
from muster.api.meta import Document, Object, Resource
from muster.api.operator import PULL_SECRET
from muster.install.objects import BY_KIND, CONFIG_MAPS
from muster.kube.absence import look_up
from muster.operator.installer import copy_of
from muster.operator.settings import OperatorSettings
from muster.operator.site import Ledger, Site, is_ours
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

LABEL = "addon.open-cluster-management.io/namespace"
COPY_LABEL = "fleet.muster.dev/copied-from"
_COPIED = (BY_KIND[builtin.SECRETS.kind], PULL_SECRET), (CONFIG_MAPS, "ocm-tls-profile")


class AddOnNamespaces(Controller):
    name = "addon-namespaces"
    workers = 2

    def __init__(self, manager: Manager, settings: OperatorSettings) -> None:
        super().__init__()
        self._client, self._source = manager.client, settings.namespace
        self._namespaces = self.watch(manager.informers.of(builtin.NAMESPACES, label=LABEL))
        self._klusterlets = self.watch(
            manager.informers.of(KLUSTERLETS), self._all, when=lambda x: x.deleting
        )
        self._named = [
            self.watch(manager.informers.of(kind, name=name), self._affected) for kind, name in _COPIED
        ]

    def _all(self, _: Object) -> list[str]:
        return [namespace.name for namespace in self._namespaces]

    def _affected(self, obj: Object) -> list[str]:
        return self._all(obj) if obj.metadata.namespace == self._source else [obj.metadata.namespace]

    async def reconcile(self, key: str) -> None:
        namespace = self._namespaces.get(key)
        if key == self._source or (namespace and namespace.deleting):
            return
        wanted = _wants_copies(namespace, self._klusterlets)
        site = Site(self._client, Ledger(COPY_LABEL, self._source, {}, {}))
        for (resource, name), cache in zip(_COPIED, self._named, strict=True):
            source, live = cache.get(name, self._source), cache.get(name, key)
            if wanted and source:
                await site.ensure(copy_of(source, resource, key))
            elif live and COPY_LABEL in live.metadata.labels and is_ours(resource.kind, live):
                await self._withdraw(resource, live)

    async def _withdraw(self, resource: Resource[Document], copy: Document) -> None:
        """Pods cannot pull without the secret, so the caches' word is not enough. If they lag, they wake us."""
        namespace = await look_up(self._client, builtin.NAMESPACES, copy.metadata.namespace)
        wanted = _wants_copies(namespace, await self._client.list(KLUSTERLETS))
        if not wanted or await look_up(self._client, resource, copy.name, self._source) is None:
            await self._client.delete(resource, copy, unchanged=True)


def _wants_copies(namespace: Object | None, klusterlets: Iterable[Object]) -> bool:
    labelled = namespace is not None and namespace.metadata.labels.get(LABEL) == "true"
    return labelled and any(not each.deleting for each in klusterlets)
