from muster.api.builtin import SECRETS
from tests.hub.releases.shipping import App


async def test_the_hubs_own_secrets_are_masked(hub, hub_plane, hub_namespace, tmp_path):
    app = App(hub, hub_plane.kubeconfig, tmp_path, hub_namespace)
    metadata = {"annotations": {"example.com/original": "hunter2"}}
    await hub.create(SECRETS, SECRETS.body("login", app.namespace, metadata, stringData={"word": "hunter2"}))
    for command in (["get", "-o", "yaml"], ["get", "-o", "json"], ["describe"]):
        shown = await app.muster(*command, "secrets", "-n", app.namespace)
        assert "(hidden)" in shown
        assert "hunter2" not in shown
        assert "aHVudGVyMg" not in shown
