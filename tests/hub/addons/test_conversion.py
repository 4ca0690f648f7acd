"""v1beta1 on a real API server, while hub replicas start and stop."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest

from muster.api import addon_beta
from muster.api.addon import ADDON_LABEL, ADDONS, GROUP, MANAGEMENT_ADDONS
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Document
from muster.api.work import WORKS
from muster.errors import UsageError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install import conversion
from muster.install.hub_setup import install_hub
from muster.kube.errors import NotFound
from muster.kube.kubeconfig import Connection
from muster.local.ports import free_port
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.waiting import eventually, gone

pytestmark = pytest.mark.usefixtures("conversion_webhook")
BETA = addon_beta.ADDONS.seen_as(Document)


def start(background, plane, **settings):
    settings = HubSettings(controllers=("placement",), leader_election=False, **settings)
    return background.start(Hub(plane.connection, settings).run())


async def wait_for_conversion(hub, addon):
    """Waits until the install namespace shows as v1beta1 has it."""

    async def check():
        annotations = (await hub.get(BETA, addon.name, addon.namespace)).metadata.annotations
        return annotations.get(f"{GROUP}/v1alpha1-install-namespace") == "agents"

    await eventually(check)


def count_listeners(port):
    """Replicas share the port, so a connection cannot tell how many are listening."""
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(address.endswith(f":{port:04X}") and state == "0A" for _, address, _, state, *_ in sockets)


async def addon_crd(hub):
    return await hub.get(conversion.CONVERTED_CRDS, ADDONS.full_name)


async def test_any_replica_converts_and_init_does_not_undo_it(hub, hub_plane, background, addon):
    await addon.enable(addon.namespace, installNamespace="agents")
    first = start(background, hub_plane)
    await wait_for_conversion(hub, addon)
    default = {"group": GROUP, "resource": "addontemplates", "name": "t"}
    body = addon_beta.MANAGEMENT_ADDONS.body(addon.name, spec={"defaultConfigs": [default]})
    await eventually(lambda: hub.create(addon_beta.MANAGEMENT_ADDONS, body))
    assert (await hub.get(MANAGEMENT_ADDONS, addon.name)).spec.supported_configs[0].default_config.name == "t"

    published = (await addon_crd(hub)).spec
    await install_hub(hub)
    assert (await addon_crd(hub)).spec == published

    generation = (await addon_crd(hub)).metadata.generation
    port = urlsplit(published.conversion["webhook"]["clientConfig"]["url"]).port
    start(background, hub_plane)
    await eventually(lambda: count_listeners(port) == 2)
    await background.stop(first)
    await wait_for_conversion(hub, addon)
    after = await addon_crd(hub)
    assert (after.spec, after.metadata.generation) == (published, generation)  # It was never switched off.


async def test_namespaces_can_be_deleted_while_the_hub_is_stopped(hub, hub_plane, background, addon):
    await addon.enable(addon.namespace, installNamespace="agents")
    running = start(background, hub_plane)
    await wait_for_conversion(hub, addon)
    await background.stop(running)
    await install_hub(hub)
    assert not (await addon_crd(hub)).served
    with pytest.raises(NotFound):
        await hub.get(BETA, addon.name, addon.namespace)

    await hub.delete(NAMESPACES, await hub.get(NAMESPACES, addon.namespace))
    await gone(hub, NAMESPACES, addon.namespace)


async def test_it_stays_served_while_an_owner_reference_depends_on_it(hub, hub_plane, background, addon):
    owner = await addon.enable(addon.namespace, installNamespace="agents")
    running = start(background, hub_plane)
    await wait_for_conversion(hub, addon)
    reference = {
        "apiVersion": BETA.api_version,
        "kind": BETA.kind,
        "name": addon.name,
        "uid": owner.metadata.uid,
    }
    theirs = work("theirs", addon.namespace, [config_map("app", "default")])
    theirs["metadata"] |= {"labels": {ADDON_LABEL: addon.name}, "ownerReferences": [reference]}
    made = await hub.create(WORKS, theirs)

    await background.stop(running)
    assert (await addon_crd(hub)).served
    await hub.delete(WORKS, made)
    await install_hub(hub)
    assert not (await addon_crd(hub)).served


async def test_after_a_crash_garbage_collection_works_and_init_unblocks_namespace_deletion(hub, addon):
    await addon.enable(addon.namespace)
    for name in conversion.CRD_NAMES:  # What a killed hub leaves behind.
        dead = {"url": f"https://127.0.0.1:{free_port()}/convert"}
        await conversion.enable_beta(hub, await hub.get(conversion.CONVERTED_CRDS, name), dead)

    async def unanswered():
        return "connection refused" in await conversion.probe_error(hub)

    await eventually(unanswered)

    owner = await hub.create(CONFIG_MAPS, config_map("owner", addon.namespace))
    owned = config_map("owned", addon.namespace)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.metadata.uid}
    await hub.create(CONFIG_MAPS, owned | {"metadata": owned["metadata"] | {"ownerReferences": [reference]}})
    await hub.delete(CONFIG_MAPS, owner)
    await gone(hub, CONFIG_MAPS, "owned", addon.namespace)

    await install_hub(hub)
    await hub.delete(NAMESPACES, await hub.get(NAMESPACES, addon.namespace))
    await gone(hub, NAMESPACES, addon.namespace)


async def test_before_any_hub_has_run_a_write_that_would_lose_its_configs_is_refused(hub, addon):
    for name in conversion.CRD_NAMES:  # As `muster init` first leaves them.
        crd = (await hub.get(CRDS, name)).json()
        crd["spec"]["conversion"] = {"strategy": "None"}
        crd["spec"]["versions"][1]["served"] = True
        await hub.replace(CRDS, crd)

    async def refused():
        return "needs the conversion webhook of a running `muster hub`" in await conversion.probe_error(hub)

    await eventually(refused)
    assert await addon.define()


async def test_it_serves_at_a_given_url(hub, hub_plane, background, addon):
    await addon.enable(addon.namespace, installNamespace="agents")
    port = free_port()
    start(background, hub_plane, webhook_url=f"https://localhost:{port}", webhook_address=("127.0.0.1", port))
    await wait_for_conversion(hub, addon)
    target = (await addon_crd(hub)).spec.conversion["webhook"]["clientConfig"]
    assert target["url"] == f"https://localhost:{port}/convert"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"webhook_url": "http://hub"}, "must be an https URL"),
        ({"webhook_service": "name"}, "must be NAMESPACE/NAME"),
        ({"webhook_service": "ns/name"}, "--webhook-address goes together"),
    ],
)
def test_invalid_settings_are_reported(settings, cause):
    with pytest.raises(UsageError, match=cause):
        Hub(Connection("https://127.0.0.1:1"), HubSettings(**settings))
