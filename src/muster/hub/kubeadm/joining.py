"""A built cluster's place on the hub: its Secrets, the approval of its agent, and its removal."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from muster import clock
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.builtin import SECRETS, SigningRequest
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import find
from muster.api.kubeadm import API_PORT, ID_LABEL, KubeadmCluster, kubeconfig_secret
from muster.api.meta import Json, Object
from muster.api.node import NAMESPACE
from muster.api.times import unix_time
from muster.api.work import WORKS
from muster.hub.kubeadm.steps import bootstrap_secret
from muster.install.accounts import request_token
from muster.install.operators import join_manifests
from muster.install.roles import Account
from muster.kube import kubeconfig
from muster.kube.absence import look_up
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.pki.keys import fingerprint
from muster.pki.requests import Ineligible, approve, is_for_cluster, read_request, requested_user

TOKEN_SECONDS = 86400


def is_anothers(cluster: KubeadmCluster, managed: ManagedCluster | None) -> bool:
    """One that was never accepted is only a request, such as our own agent makes."""
    if managed is None or managed.metadata.labels.get(ID_LABEL) == cluster.id:
        return False
    known = names.AGENT_USER in managed.metadata.annotations or find(managed.status.conditions, names.JOINED)
    return bool(known or managed.spec.hub_accepts_client or managed.deleting)


async def keep_bootstrap(client: Client, cluster: KubeadmCluster) -> None:
    """For as long as an operation runs that will start the agent."""
    secret = await client.find(SECRETS, bootstrap_secret(cluster.name), NAMESPACE)
    server, image = cluster.spec.hub.server, cluster.spec.hub.agent_image
    made_for = f"{cluster.id} {server} {image}".encode()
    if secret and secret.data.get("for") == made_for:
        left = unix_time(secret.data["expires"].decode()) - clock.now()
        if left > 1800:
            return
    account = Account(names.BOOTSTRAP_ACCOUNT, names.HUB_NAMESPACE)
    token, expires = await request_token(client, account, TOKEN_SECONDS)
    hub = client.transport.connection
    config = kubeconfig.render(kubeconfig.Connection(server or hub.server, hub.ca), {"token": token})
    data = {"bootstrap": config, "expires": expires.encode(), "for": made_for}
    if image:  # Works can hold any kind, as they can under the unit.
        items = join_manifests(image, cluster.name, config, any_kind=True)
        data["manifests"] = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
    await _store(client, cluster, bootstrap_secret(cluster.name), data)


async def store_kubeconfig(client: Client, cluster: KubeadmCluster, text: str) -> None:
    """kubeadm's names the loopback proxy, which only nodes have."""
    admin = kubeconfig.parse(text.encode(), "admin.conf")
    members = cluster.status.built.members
    first = next(each for each in members if each.control_plane and each.phase == "Joined")
    server = (
        admin.server if cluster.spec.control_plane_endpoint else kubeconfig.https_url(first.address, API_PORT)
    )
    await _store(
        client, cluster, kubeconfig_secret(cluster.name), {"kubeconfig": at_server(text.encode(), server)}
    )


def at_server(config: bytes, server: str) -> bytes:
    admin = kubeconfig.parse(config, "the cluster's kubeconfig")
    pair = {"client-certificate-data": admin.certificate, "client-key-data": admin.key}
    user = {key: kubeconfig.encode(value) for key, value in pair.items() if isinstance(value, bytes)}
    return kubeconfig.render(replace(admin, server=server), user, user_name=f"{admin.cluster_name}-admin")


async def _store(client: Client, cluster: KubeadmCluster, name: str, data: dict[str, bytes]) -> None:
    await client.apply(SECRETS, SECRETS.body(name, NAMESPACE, {"labels": {ID_LABEL: cluster.id}}, data=data))


def own_request(key: str, requests: Sequence[SigningRequest]) -> SigningRequest | None:
    """Anyone with a join token can ask under the cluster's name, but only its agent has the key."""
    for request in requests:
        with suppress(Ineligible):
            if request.pending and is_for_cluster(request) and requested_user(request):
                parsed = read_request(request)
                if fingerprint(parsed.public_key()) == key and parsed.is_signature_valid:
                    return request
    return None


async def admit(
    client: Client, cluster: KubeadmCluster, managed: ManagedCluster, request: SigningRequest
) -> None:
    """Acceptance is given once, so a later denial stands."""
    patch: Json = {"metadata": {"annotations": {names.AGENT_USER: requested_user(request)}}}
    if managed.metadata.labels.get(ID_LABEL) != cluster.id:
        # Whoever made the object chose its labels, and they decide what placements send it.
        foreign = dict.fromkeys(managed.metadata.labels.keys() - {names.SET_LABEL})
        patch["metadata"]["labels"] = foreign | cluster.spec.hub.labels | {ID_LABEL: cluster.id}
        patch["spec"] = {"hubAcceptsClient": True}
    await client.update(CLUSTERS, managed, patch)
    await approve(client, request, "ApprovedByMuster", "The hub built this cluster")


async def remove(client: Client, cluster: KubeadmCluster) -> bool:
    """For a cluster that has been wiped, so that no agent will finish its works. Returns whether it has gone."""
    managed = await look_up(client, CLUSTERS, cluster.name)
    if managed is None or managed.metadata.labels.get(ID_LABEL) != cluster.id:
        return True
    await client.delete(CLUSTERS, managed)
    for resource in (ADDONS.seen_as(Object), WORKS.seen_as(Object)):
        for obj in await client.list(resource, cluster.name):
            if obj.deleting:
                with suppress(Conflict, NotFound):
                    await client.update(resource, obj, {"metadata": {"finalizers": []}})
    return False


async def delete_secrets(client: Client, cluster: KubeadmCluster, *only: str) -> None:
    for secret in await client.list(SECRETS.seen_as(Object), NAMESPACE, labels=f"{ID_LABEL}={cluster.id}"):
        if secret.name in only or not only:
            await client.delete(SECRETS, secret)
