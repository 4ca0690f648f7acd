"""The copies of the pull secret in add-ons' namespaces are deleted only after asking the API server."""

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.klusterlet import KLUSTERLETS
from muster.api.operator import PULL_SECRET
from muster.install.ensure import install_crds
from muster.install.objects import BY_KIND
from muster.install.operators import AGENT
from muster.operator.klusterlet.addon_namespaces import ADDON_NAMESPACE_LABEL, AddOnNamespaceController
from muster.operator.settings import OperatorSettings
from muster.runtime.manager import Manager
from tests.support.waiting import unique

SECRETS = BY_KIND["Secret"]


@pytest.mark.parametrize("missing", ["source", "label", "klusterlet"])
async def test_a_stale_cache_does_not_delete_a_copy(missing, cluster, namespace):
    """The test fills the caches, so that they stay as stale as it leaves them."""
    await install_crds(cluster, [AGENT.definition])
    manager, target = Manager(cluster), unique("addon")
    controller = AddOnNamespaceController(manager, OperatorSettings(namespace=namespace))
    secrets = manager.informers.of(SECRETS, name=PULL_SECRET)
    caches = {
        "source": secrets,
        "label": manager.informers.of(NAMESPACES, label=ADDON_NAMESPACE_LABEL),
        "klusterlet": manager.informers.of(KLUSTERLETS),
    }
    bodies = {
        "source": SECRETS.body(PULL_SECRET, namespace, data={"login": b"x"}),
        "label": NAMESPACES.body(target, "", {"labels": {ADDON_NAMESPACE_LABEL: "true"}}),
        "klusterlet": KLUSTERLETS.body(target, spec={}),
    }
    created = {key: await caches[key].create(body) for key, body in bodies.items()}
    try:
        await controller.reconcile(target)
        copy = secrets.observe(await cluster.get(SECRETS, PULL_SECRET, target))

        caches[missing].store(created[missing].key, None)
        await controller.reconcile(target)
        assert await cluster.find(SECRETS, PULL_SECRET, target) == copy

        if missing == "label":
            await cluster.patch(
                NAMESPACES, target, "", {"metadata": {"labels": {ADDON_NAMESPACE_LABEL: None}}}
            )
        else:
            await cluster.delete(caches[missing].resource, created[missing])
        await controller.reconcile(target)
        assert await cluster.find(SECRETS, PULL_SECRET, target) is None
    finally:
        await cluster.delete(KLUSTERLETS, created["klusterlet"])
