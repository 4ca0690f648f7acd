"""Installs the CRD of AppliedManifestWork again when someone has deleted it, and then restores its objects.

Watches that CRD.
"""

from muster.agent.work.applied_work import AppliedWorks
from muster.agent.work.handover import Handovers
from muster.api.builtin import CRDS
from muster.api.meta import Object
from muster.api.work import APPLIED_WORKS
from muster.errors import MusterError
from muster.install import cluster_setup
from muster.install.ensure import install_crds
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


class CrdRecoveryController(Controller):
    name = "applied-work-crd"
    workers = 1

    def __init__(self, cluster: Manager, applied_works: AppliedWorks, handovers: Handovers) -> None:
        super().__init__()
        self._client, self._applied_works, self._handovers = cluster.client, applied_works, handovers
        self._crds = self.watch(cluster.informers.of(CRDS.seen_as(Object), name=APPLIED_WORKS.full_name))
        self.queue.add(APPLIED_WORKS.full_name)  # It may be missing already.

    async def reconcile(self, key: str) -> float | None:
        crd = self._crds.get(key)
        if crd and crd.deleting:
            return None  # It goes once every AppliedManifestWork has let go of its objects.
        if crd is None:
            logs.warning("a CRD was deleted; installing it again", crd=key)
            definitions = [found for found in cluster_setup.CRDS if APPLIED_WORKS in found.versions]
            try:
                await install_crds(self._client, definitions, upgrade=False)
            except MusterError as error:
                self._applied_works.install_error = str(error)
                raise
        self._applied_works.install_error = ""
        await self._handovers.finish_all()
        return None
