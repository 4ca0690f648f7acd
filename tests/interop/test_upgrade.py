"""OCM's agent joins a hub of the first release, which is then upgraded."""

import json
import subprocess
import sys

import pytest

from benchmarks.programs import Muster
from muster.api.builtin import SECRETS, SIGNING_REQUESTS
from muster.api.cluster import AVAILABLE, CLUSTERS
from muster.local.children import Child, stop_all
from tests.interop.fleet import Fleet, holds
from tests.support.objects import config_map
from tests.support.waiting import reaches
from tests.upgrade.fleet import source_at
from tests.upgrade.test_format_1 import OLD_COMMIT


class FirstRelease:
    def __init__(self):
        self.command = ["env", f"PYTHONPATH={source_at(OLD_COMMIT)}", sys.executable, "-m", "muster"]

    def hub(self, folder, kubeconfig):
        return [Child("old-hub", [*self.command, "hub", "--kubeconfig", kubeconfig], folder / "old-hub.log")]


@pytest.fixture
async def fleet(ocm, etcd, tmp_path):
    fleet, old = Fleet(etcd, tmp_path, ocm), FirstRelease()
    try:
        fleet.hub = await fleet.plane(None, hub=True)

        def old_muster(*arguments, input=None):
            command = [*old.command, *arguments, "--kubeconfig", fleet.hub.kubeconfig]
            return subprocess.run(command, input=input, text=True, stdout=subprocess.PIPE, check=True).stdout

        fleet.old_muster, fleet.bootstrap = old_muster, tmp_path / "bootstrap.kubeconfig"
        old_muster("init")
        fleet.run_hub(old)
        fleet.bootstrap.write_text(old_muster("token", "-o", "kubeconfig"))
        await fleet.add_cluster("east")
        await fleet.join(ocm, "east")
        yield fleet
    finally:
        fleet.stop()


async def test_it_goes_on_without_joining_again_and_gets_plain_secrets(fleet, hub, cluster):
    def manifests(version):
        secret = SECRETS.body("login", "default", stringData={"word": version})
        return "\n".join(map(json.dumps, [config_map("app", "default", version=version), secret]))

    fleet.old_muster("apply", "app", "-f", "-", input=manifests("1"))
    before = await holds(cluster, "app", "default", version="1")
    for request in await hub.list(SIGNING_REQUESTS):  # Kubernetes deletes them after an hour.
        await hub.delete(SIGNING_REQUESTS, request)

    stop_all(fleet.hub_programs)
    fleet.muster("init")
    fleet.run_hub(Muster())
    fleet.muster("apply", "app", "-f", "-", input=manifests("2"))
    assert (await holds(cluster, "app", "default", version="2"))["metadata"]["uid"] == before["metadata"][
        "uid"
    ]
    assert (await cluster.get(SECRETS, "login", "default")).data == {"word": b"2"}
    await reaches(hub, CLUSTERS, "east", "", AVAILABLE)
    assert not await hub.list(SIGNING_REQUESTS)
