"""A built cluster's registration with the hub: approving its agent, and removing its ManagedCluster."""

from collections.abc import Sequence
from contextlib import suppress

from muster.api import cluster as cluster_api
from muster.api.addon import ADDONS
from muster.api.builtin import SigningRequest
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.kubeadm import ID_LABEL, KubeadmCluster
from muster.api.meta import Json, Object
from muster.api.reasons import kubeadm as reasons
from muster.api.work import WORKS
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.pki.keys import fingerprint
from muster.pki.requests import IneligibleRequest, approve, is_for_cluster, read_request, requested_user


def find_agent_request(key: str, requests: Sequence[SigningRequest]) -> SigningRequest | None:
    """The pending request signed with that key. Anyone with a join token can use the cluster's name."""
    for request in requests:
        with suppress(IneligibleRequest):
            if request.pending and is_for_cluster(request) and requested_user(request):
                parsed = read_request(request)
                if fingerprint(parsed.public_key()) == key and parsed.is_signature_valid:
                    return request
    return None


async def accept(
    client: Client, cluster: KubeadmCluster, managed: ManagedCluster, request: SigningRequest
) -> None:
    """Approves the agent's request. The cluster is accepted only the first time, so a later denial stands."""
    patch: Json = {"metadata": {"annotations": {cluster_api.AGENT_USER: requested_user(request)}}}
    if managed.metadata.labels.get(ID_LABEL) != cluster.id:
        # Whoever created the object chose its labels, and those decide what placements send to it.
        foreign = dict.fromkeys(managed.metadata.labels.keys() - {cluster_api.SET_LABEL})
        patch["metadata"]["labels"] = foreign | cluster.spec.hub.labels | {ID_LABEL: cluster.id}
        patch["spec"] = {"hubAcceptsClient": True}
    await client.update(CLUSTERS, managed, patch)
    await approve(client, request, reasons.APPROVED_BY_MUSTER, "The hub built this cluster")


async def remove_managed_cluster(client: Client, cluster: KubeadmCluster) -> bool:
    """Returns whether it is gone. The cluster was reset, so no agent is left to finalize its works."""
    managed = await find_strictly(client, CLUSTERS, cluster.name)
    if managed is None or managed.metadata.labels.get(ID_LABEL) != cluster.id:
        return True
    if cluster_api.AGENT_GONE not in managed.metadata.annotations:
        await client.update(
            CLUSTERS, managed, {"metadata": {"annotations": {cluster_api.AGENT_GONE: "true"}}}
        )
    await client.delete(CLUSTERS, managed)
    for resource in (ADDONS.seen_as(Object), WORKS.seen_as(Object)):
        for obj in await client.list(resource, cluster.name):
            if obj.deleting:
                with suppress(Conflict, NotFound):
                    await client.update(resource, obj, {"metadata": {"finalizers": []}})
    return False
