"""Finds the kinds that hold a hub's state. It goes by API group, to include those of add-ons and later releases."""

from muster.api import node
from muster.api.builtin import CRDS
from muster.api.hook_run import HOOK_RUNS
from muster.api.join_request import JOIN_REQUESTS
from muster.api.meta import Document, Json, Object, Resource
from muster.api.operator import GROUP as OPERATOR_GROUP
from muster.api.query import QUERIES
from muster.api.team import TEAM_REQUESTS
from muster.install import crds
from muster.kube.client import Client
from muster.runtime.tasks import map_concurrently

_GROUPS = ".open-cluster-management.io", f".{node.GROUP}", ".clusterprofiles.multicluster.x-k8s.io"
# A hub may also be a managed cluster, and those objects are that cluster's own.
_CLUSTER_SIDE = {definition.versions[0].full_name for definition in crds.CLUSTER}
# A query or a team's request lasts as long as the command that makes it, and its answer may hold live objects.
# The hub makes a HookRun again from its ClusterRelease, and an agent its JoinRequest.
_LEFT_OUT = {
    *_CLUSTER_SIDE,
    QUERIES.full_name,
    HOOK_RUNS.full_name,
    JOIN_REQUESTS.full_name,
    TEAM_REQUESTS.full_name,
}


async def hub_definitions(client: Client) -> list[Document]:
    """The CRDs of those kinds. The operators' kinds describe an installation, not a fleet, and are left out."""
    names = [crd.name for crd in await client.list(CRDS.seen_as(Object))]
    chosen = [
        name
        for name in names
        if f".{name}".endswith(_GROUPS) and name not in _LEFT_OUT and not name.endswith(OPERATOR_GROUP)
    ]
    return await map_concurrently(lambda name: client.get(CRDS, name), chosen)


def stored_resource(crd: Json) -> Resource[Document]:
    """The CRD's resource at its storage version, which needs no conversion webhook, or else at a served one."""
    spec = crd["spec"]
    version = max(spec["versions"], key=lambda entry: (entry["served"], entry["storage"]))["name"]
    names = spec["names"]
    return Resource(
        spec["group"], version, names["plural"], names["kind"], Document, spec["scope"] == "Namespaced"
    )
