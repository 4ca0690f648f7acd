"""Keeps a ConfigStore in sync with the hub's AddOnTemplates and AddOnDeploymentConfigs."""

from collections.abc import Callable, Iterable
from functools import partial

from muster.addon_templates.configs import BUILT_IN_KINDS, ConfigRef, GroupResource
from muster.addon_templates.store import ConfigStore
from muster.api.meta import Document
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


class ConfigCache(ConfigStore):
    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._informers = {kind: hub.informers.of(resource) for kind, resource in BUILT_IN_KINDS.items()}
        for kind, informer in self._informers.items():
            informer.listen(partial(self.update, kind))

    def notify(self, controller: Controller, keys: Callable[[ConfigRef], Iterable[str]]) -> None:
        """Makes the controller wait for these caches, and queues `keys` when an object's spec changes."""

        def keys_of(kind: GroupResource, config: Document) -> Iterable[str]:
            return keys(ConfigRef(*kind, config.metadata.namespace, config.name))

        for kind, informer in self._informers.items():
            controller.watch(
                informer,
                partial(keys_of, kind),
                when=lambda config: config.spec_version,
            )
