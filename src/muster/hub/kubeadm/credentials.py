"""A built cluster's Secrets on the hub: its agent's bootstrap credential, and its admin kubeconfig."""

import msgspec

from muster import clock
from muster.api import cluster as cluster_api
from muster.api.builtin import SECRETS
from muster.api.kubeadm import API_PORT, ID_LABEL, KubeadmCluster, bootstrap_secret, kubeconfig_secret
from muster.api.meta import Object
from muster.api.node import NAMESPACE
from muster.api.times import unix_time
from muster.install.accounts import request_token
from muster.install.operators import join_manifests
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kubeadm.kubeconfigs import with_server

TOKEN_SECONDS = 86400


async def ensure_bootstrap(client: Client, cluster: KubeadmCluster) -> None:
    """Creates or refreshes the agent's bootstrap credential. Call it while a step may still need it."""
    secret = await client.find(SECRETS, bootstrap_secret(cluster.name), NAMESPACE)
    server, image = cluster.spec.hub.server, cluster.spec.hub.agent_image
    inputs = f"{cluster.id} {server} {image}".encode()
    if secret and secret.data.get("for") == inputs:
        left = unix_time(secret.data["expires"].decode()) - clock.now()
        if left > 1800:
            return
    account = Account(cluster_api.BOOTSTRAP_ACCOUNT, cluster_api.HUB_NAMESPACE)
    token, expires = await request_token(client, account, TOKEN_SECONDS)
    hub = client.transport.connection
    config = kubeconfig.render(kubeconfig.Connection(server or hub.server, hub.ca), {"token": token})
    data = {"bootstrap": config, "expires": expires.encode(), "for": inputs}
    if image:  # Works may hold any kind, as they may when the agent runs as a systemd unit.
        items = join_manifests(image, cluster.name, config, any_kind=True)
        data["manifests"] = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
    await store(client, cluster, bootstrap_secret(cluster.name), data)


async def store_kubeconfig(client: Client, cluster: KubeadmCluster, text: str) -> None:
    """Stores admin.conf, with a node's address in place of the loopback proxy, which only nodes have."""
    admin = kubeconfig.parse(text.encode(), "admin.conf")
    members = cluster.status.built.members
    first = next(member for member in members if member.control_plane and member.phase == "Joined")
    server = (
        admin.server if cluster.spec.control_plane_endpoint else kubeconfig.https_url(first.address, API_PORT)
    )
    await store(
        client, cluster, kubeconfig_secret(cluster.name), {"kubeconfig": with_server(text.encode(), server)}
    )


async def delete_secrets(client: Client, cluster: KubeadmCluster, *only: str) -> None:
    for secret in await client.list(SECRETS.seen_as(Object), NAMESPACE, labels=f"{ID_LABEL}={cluster.id}"):
        if secret.name in only or not only:
            await client.delete(SECRETS, secret)


async def store(client: Client, cluster: KubeadmCluster, name: str, data: dict[str, bytes]) -> None:
    await client.apply(SECRETS, SECRETS.body(name, NAMESPACE, {"labels": {ID_LABEL: cluster.id}}, data=data))
