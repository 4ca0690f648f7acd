"""Installing, upgrading and removing, with the operator and the agent as processes. The hub's side shares the code."""

import asyncio

import pytest

from muster.admin.membership import acceptance, tokens
from muster.admin.operators.install import JoinSettings, existing_join_settings, install_operator
from muster.admin.operators.waiting import Waiter
from muster.api.builtin import CLUSTER_ROLES, CRDS
from muster.api.cluster import AGENT_NAMESPACE, HUB_NAMESPACE
from muster.api.work import APPLIED_WORKS, WORKS
from muster.cli.main import run
from muster.clock import Clock, using
from muster.errors import MusterError
from muster.install.objects import CONFIG_MAPS, DEPLOYMENTS
from muster.install.operators import AGENT, join_manifests
from tests.operator.support import ABSENT_IMAGE, IMAGE, pod_spec
from tests.support.objects import config_map, work
from tests.support.waiting import eventually, reaches, unique

NEXT_IMAGE = "images.test/muster:2"


class FastClock(Clock):
    """Shortens a command's waits. It runs in another thread, whose timers the `clock` fixture cannot move."""

    def monotonic(self):
        return super().monotonic() * 25


@pytest.mark.slow
async def test_an_agent_is_installed_upgraded_and_uninstalled(
    running_hub, hub, home, home_plane, kubelet, capsys
):
    async def muster(*arguments, status=0):
        exit_status = await asyncio.to_thread(run, [*arguments, f"--kubeconfig={home_plane.kubeconfig}"])
        output = "".join(capsys.readouterr())
        assert exit_status == status, output
        return output

    async def container(name, namespace):
        return (await pod_spec(home, name, namespace))["containers"][0]

    kubelet.real, name = {"klusterlet-operator", "agent"}, unique("c")
    assert "has no operator" in await muster("upgrade", "agent", "--image", IMAGE, status=1)
    manifests = join_manifests(IMAGE, name, (await tokens.bootstrap_kubeconfig(hub, 3600))[0], any_kind=True)
    await install_operator(home, AGENT, manifests, Waiter(200, print))
    await eventually(lambda: acceptance.pending_requests(hub, name))
    await acceptance.accept(hub, name)
    await hub.create(WORKS, work("app", name, [config_map("app", "default")]))
    await reaches(hub, WORKS, "app", name, "Applied")
    assert await existing_join_settings(home, name) == JoinSettings(namespace="", any_kind=True, tunnel=True)
    with pytest.raises(MusterError, match=f"has joined as {name}"):
        await existing_join_settings(home, "another")

    for _ in range(2):
        with using(FastClock()):
            output = await muster("upgrade", "agent", "--image", ABSENT_IMAGE, "--timeout=1h", status=1)
        assert "not done after" not in output
        assert "ErrImageNeverPull" in output
        assert f"muster upgrade agent --image {IMAGE}" in output
    assert (await container("klusterlet-agent", AGENT_NAMESPACE))["image"] == IMAGE
    await muster("upgrade", "agent", "--image", NEXT_IMAGE)
    for reference in (AGENT.operator_name, HUB_NAMESPACE), ("klusterlet-agent", AGENT_NAMESPACE):
        assert (await container(*reference))["image"] == NEXT_IMAGE

    assert "still has works: app" in await muster("uninstall", "agent", status=1)
    assert not (await home.get(AGENT.resource, AGENT.name)).deleting
    await muster("uninstall", "agent", "--keep-objects")
    assert await home.list(DEPLOYMENTS) == []
    assert [role.name for role in await home.list(CLUSTER_ROLES) if "klusterlet" in role.name] == []
    assert await home.find(CONFIG_MAPS, "app", "default")
    assert await home.find(CRDS, APPLIED_WORKS.full_name)
    assert kubelet.denials() == []
