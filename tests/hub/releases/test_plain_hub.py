"""`muster apply` on a hub that serves only OCM's kinds."""

import pytest

from benchmarks.programs import install_api
from muster.api.builtin import CRDS
from muster.api.release import RELEASES
from muster.kube.client import Client
from tests.hub.releases.shipping import App, refusal
from tests.hub.replicasets.fleet import Fleet
from tests.support.objects import config_map
from tests.support.waiting import gone


@pytest.mark.slow
async def test_works_are_written_directly_and_what_needs_a_release_is_refused(new_plane, tmp_path):
    plane, manifests = await new_plane(install_api, hub=True), [config_map("a", "default")]
    async with Client(plane.connection) as hub:
        await hub.delete(CRDS, await hub.get(CRDS, RELEASES.full_name))
        await gone(hub, CRDS, RELEASES.full_name)
        app = App(hub, plane.kubeconfig, tmp_path)
        (cluster,) = await Fleet(hub, plane.connection, "default", None).join(1)
        assert "this hub has no releases" in await refusal(app.apply(manifests, "--canary", "1"))
        assert await app.works() == {}
        assert "written directly" in await app.apply(manifests, "--no-wait")
        assert f"No change on {cluster}" in await app.diff(manifests)
        await app.run("delete")
        assert await app.works() == {}
