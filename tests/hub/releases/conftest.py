import pytest

from muster.api.cluster import HUB_NAMESPACE
from muster.install import accounts, process_rbac
from muster.install.cluster_rbac import rule
from muster.install.objects import apply_all
from tests.hub.releases.rig import Rig
from tests.hub.releases.shipping import App
from tests.hub.replicasets.fleet import Fleet


@pytest.fixture
def hub_groups():
    return "registration", "placement", "releases"


@pytest.fixture
async def new_app(hub, hub_plane, tmp_path):
    made = []

    def make(**options):
        made.append(App(hub, hub_plane.kubeconfig, tmp_path, **options))
        return made[-1]

    yield make
    for app in made:
        await app.forget()


@pytest.fixture
async def rig(hub, as_hub, hub_namespace, background, new_app, clock):
    # The Role that the hub needs in a namespace that is no team's.
    account = process_rbac.hub_account(accounts.NAME, HUB_NAMESPACE)
    await apply_all(hub, account.grant("releases", [rule("", "secrets", process_rbac.WRITE)], hub_namespace))
    fleet = Fleet(hub, as_hub, hub_namespace, background)
    rig = Rig(fleet, new_app(namespace=hub_namespace), clock)
    await fleet.bind()
    await rig.restart()
    yield rig
    await fleet.clean_up()
