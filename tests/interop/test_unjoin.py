"""OCM's agent knows nothing of data, and still keeps or deletes it as `muster unjoin` was told."""

import pytest

from benchmarks.programs import Muster
from muster.api.work import WORKS
from tests.hub.releases.shipping import App
from tests.interop.fleet import running
from tests.support.claims import claim, remaining_claims
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.waiting import reaches


@pytest.fixture
def fleet(ocm, etcd, tmp_path):
    with running(etcd, tmp_path, ocm, Muster(), ocm, ["east"]) as fleet:
        yield fleet


@pytest.mark.parametrize(("flags", "staying"), [([], ["plain", "released"]), (["--delete-data"], [])])
async def test_data_goes_only_if_asked_for(fleet, hub, cluster, namespace, tmp_path, flags, staying):
    app = App(hub, fleet.hub.kubeconfig, tmp_path, targets=["--clusters", "east"])
    await app.apply([claim("released", namespace)])
    await hub.create(WORKS, work("w", "east", [claim("plain", namespace), config_map("app", namespace)]))
    await reaches(hub, WORKS, "w", "east", "Applied")
    printed = await app.muster("unjoin", "east", "--yes", f"--dir={tmp_path / 'none'}", *flags)
    assert await remaining_claims(cluster, namespace) == staying
    assert [name for name in ("plain", "released") if f"{namespace}/{name}" in printed] == staying
    assert await cluster.find(CONFIG_MAPS, "app", namespace) is None
