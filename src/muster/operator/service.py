"""The operator process, for a hub or for agents."""

from muster.install.ensure import ensure_namespace, install_crds
from muster.install.operators import HUB, Side
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.operator.cluster_manager.controller import ClusterManagerController
from muster.operator.klusterlet.addon_namespaces import AddOnNamespaceController
from muster.operator.klusterlet.controller import KlusterletController
from muster.operator.settings import OperatorSettings
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.process import as_leader, retry_until_ready


class Operator:
    def __init__(self, connection: Connection, side: Side, settings: OperatorSettings | None = None) -> None:
        self._connection, self._side, self._settings = connection, side, settings or OperatorSettings()
        self._problems = ["the API server has not answered yet"]

    def problems(self) -> list[str]:
        """Why the process is not ready. Failures after startup are reported in the status of its objects."""
        return self._problems

    async def run(self) -> None:
        side, settings = self._side, self._settings
        async with Client(self._connection) as client:
            await retry_until_ready(lambda: ensure_namespace(client, settings.namespace))
            await retry_until_ready(lambda: install_crds(client, [side.definition]))
            self._problems = []
            leases = [side.operator_name] if settings.leader_election else []
            await as_leader(lambda: self._run_controllers(client), client, leases, settings.namespace)

    async def _run_controllers(self, client: Client) -> None:
        manager, settings = Manager(client), self._settings
        controllers: list[Controller] = (
            [ClusterManagerController(manager, settings)]
            if self._side is HUB
            else [KlusterletController(manager, settings), AddOnNamespaceController(manager, settings)]
        )
        logs.info(
            "operator is running", server=client.server, kind=self._side.resource.kind, image=settings.image
        )
        await manager.run(controllers)
