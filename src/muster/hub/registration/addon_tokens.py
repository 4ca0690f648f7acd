"""Lets an agent with the token driver request its add-ons' tokens. Watches add-ons, clusters and its bindings.

Each such add-on has a Role for that. It is bound to the groups in an agent's certificate, which a token lacks.
"""

from muster.api.addon import ADDONS, TOKEN_READY
from muster.api.builtin import RBAC, ROLE_BINDINGS
from muster.api.cluster import CLUSTER_LABEL, CLUSTERS
from muster.api.conditions import is_true
from muster.hub.objects import ensure
from muster.hub.registration.cluster_access import ClusterAccess
from muster.install import cluster_rbac
from muster.pki.users import account_of
from muster.runtime.controller import Controller, namespace_of
from muster.runtime.manager import Manager


class AddOnTokenController(Controller):
    name = "addon-tokens"
    workers = 4

    def __init__(self, hub: Manager, access: ClusterAccess) -> None:
        super().__init__()
        self._clusters = self.watch(hub.informers.of(CLUSTERS), when=lambda cluster: cluster.agent_user)
        self._addons = self.watch(
            hub.informers.of(ADDONS),
            namespace_of,
            when=lambda addon: is_true(addon.status.conditions, TOKEN_READY),
        )
        self._bindings = self.watch(
            access.role_bindings,
            lambda binding: namespace_of(binding) if binding.role_ref["kind"] == "Role" else [],
        )

    async def reconcile(self, key: str) -> None:
        cluster = self._clusters.get(key)
        if cluster is None or not account_of(cluster.agent_user):
            return  # A binding that is left names a deleted account, and goes with its add-on.
        for addon in self._addons.by_namespace()[key]:
            if is_true(addon.status.conditions, TOKEN_READY) and not addon.deleting:
                owner = {
                    "apiVersion": ADDONS.api_version,
                    "kind": ADDONS.kind,
                    "name": addon.name,
                    "uid": addon.metadata.uid,
                }
                body = ROLE_BINDINGS.body(
                    f"{cluster_rbac.role_name(key)}:addon:{addon.name}",
                    key,
                    {"labels": {CLUSTER_LABEL: key}, "ownerReferences": [owner]},
                    roleRef={"apiGroup": RBAC, "kind": "Role", "name": f"{addon.name}-token-role"},
                    subjects=cluster_rbac.agent_subjects(cluster),
                )
                await ensure(self._bindings, body)
