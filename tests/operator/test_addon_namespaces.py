"""The copies of the pull secret in add-ons' namespaces go only when the server agrees."""

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.klusterlet import KLUSTERLETS
from muster.api.operator import PULL_SECRET
from muster.install.objects import BY_KIND
from muster.install.operators import AGENT
from muster.install.setup import install_crds
from muster.operator.klusterlet.addon_namespaces import LABEL, AddOnNamespaces
from muster.operator.settings import OperatorSettings
from muster.runtime.manager import Manager
from tests.support.waiting import unique

SECRETS = BY_KIND["Secret"]


@pytest.mark.parametrize("lacking", ["source", "label", "klusterlet"])
async def test_a_cache_that_lacks_something_removes_no_copy(lacking, cluster, namespace):
    """The test fills the caches, so that they stay as stale as it leaves them."""
    await install_crds(cluster, [AGENT.definition])
    manager, target = Manager(cluster), unique("addon")
    controller = AddOnNamespaces(manager, OperatorSettings(namespace=namespace))
    secrets = manager.informers.of(SECRETS, name=PULL_SECRET)
    caches = {
        "source": secrets,
        "label": manager.informers.of(NAMESPACES, label=LABEL),
        "klusterlet": manager.informers.of(KLUSTERLETS),
    }
    bodies = {
        "source": SECRETS.body(PULL_SECRET, namespace, data={"login": b"x"}),
        "label": NAMESPACES.body(target, "", {"labels": {LABEL: "true"}}),
        "klusterlet": KLUSTERLETS.body(target, spec={}),
    }
    made = {key: await caches[key].create(body) for key, body in bodies.items()}
    try:
        await controller.reconcile(target)
        copy = secrets.observe(await cluster.get(SECRETS, PULL_SECRET, target))

        caches[lacking].store(made[lacking].key, None)
        await controller.reconcile(target)
        assert await cluster.find(SECRETS, PULL_SECRET, target) == copy

        if lacking == "label":
            await cluster.patch(NAMESPACES, target, "", {"metadata": {"labels": {LABEL: None}}})
        else:
            await cluster.delete(caches[lacking].resource, made[lacking])
        await controller.reconcile(target)
        assert await cluster.find(SECRETS, PULL_SECRET, target) is None
    finally:
        await cluster.delete(KLUSTERLETS, made["klusterlet"])
