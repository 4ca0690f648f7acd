"""Add-ons with clusteradm and OCM's agent, on Muster's hub."""

import json

import pytest

from benchmarks.programs import Muster
from muster.api.addon import ADDONS
from muster.api.builtin import CLUSTER_ROLES, SECRETS
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from tests.interop.fleet import holds, running
from tests.support.addons import AddOn, hook
from tests.support.objects import CONFIG_MAPS, JOBS, config_map, deployment
from tests.support.waiting import eventually, gone


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("ocm-addons"), ocm, Muster(), ocm, ["east"]) as fleet:
        yield fleet


async def test_clusteradm_manages_a_template_add_on_that_ocms_agent_registers(
    fleet, hub, cluster, namespace, tmp_path
):
    addon, path = AddOn(hub, "default"), tmp_path / "agent.json"
    manifests = [
        config_map("agent", namespace, where="{{CLUSTER_NAME}}"),
        deployment("agent", namespace, replicas=0),
        hook("bye", namespace) | {"spec": hook("bye", namespace)["spec"] | {"completions": 0}},
    ]
    path.write_text("\n---\n".join(map(json.dumps, manifests)))
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]
    await hub.create(CLUSTER_ROLES, CLUSTER_ROLES.body("reader", rules=rules))

    fleet.clusteradm(
        "addon", "create", addon.name, "-f", path, "--hub-registration", "--cluster-role-bind", "reader"
    )
    fleet.clusteradm("addon", "enable", "--names", addon.name, "--clusters", "east")
    await holds(cluster, "agent", namespace, where="east")
    # OCM's agent does not retry ClusterCertificateRotated after a conflict, so the Secret is the proof.
    secret = await eventually(lambda: cluster.find(SECRETS, f"{addon.name}-hub-kubeconfig", namespace))
    await addon.wait_for_condition("east", "Available", "True ProbeAvailable")
    assert (
        await addon.wait_for_condition("east", "Progressing", "False Completed")
    ).status.kube_client_driver == "csr"

    for name, content in secret.data.items():
        (tmp_path / name).write_bytes(content)
    async with Client(kubeconfig.load([tmp_path / "kubeconfig"])) as client:
        assert await client.list(CONFIG_MAPS, "east") == []
        with pytest.raises(Forbidden):
            await client.list(CONFIG_MAPS, "default")

    fleet.clusteradm("addon", "disable", "--names", addon.name, "--clusters", "east")
    await gone(hub, ADDONS, addon.name, "east")
    for resource, name in (CONFIG_MAPS, "agent"), (SECRETS, secret.name), (JOBS, "bye"):
        await gone(cluster, resource, name, namespace)
