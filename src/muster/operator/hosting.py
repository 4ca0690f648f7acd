"""Gives a hosted hub's or agent's pod a kubeconfig for the cluster that it serves, and renews its token."""

from muster import clock
from muster.api.builtin import SECRETS
from muster.api.meta import Json
from muster.api.times import unix_time
from muster.install.accounts import request_token
from muster.install.objects import BY_KIND
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.kube.kubeconfig import encode
from muster.manifests.compare import digest
from muster.operator.cluster_applier import ClusterApplier

TOKEN_SECONDS = 360 * 86400
RENEW_AT = 0.8  # The fraction of the token's lifetime.
# VERSION:DIGEST:RENEW_TIME. The digest covers the token, its account and its server. The time is Unix time.
ISSUED_ANNOTATION = "fleet.muster.dev/issued"


def server_digest(cluster: ClusterApplier) -> str:
    """Identifies the API server. A pod must restart when this changes, since it rereads only its token."""
    return digest(cluster.client.transport.connection.cluster_entry())


async def ensure_kubeconfig_secret(
    home: ClusterApplier, remote: ClusterApplier, account: Account, name: str, namespace: str
) -> float:
    """Keeps a Secret on `home` with a kubeconfig for the account on `remote`. Returns the seconds until renewal."""
    issued_for = (await remote.ensure(account.manifest())).metadata.uid, server_digest(remote)
    live = await home.find(BY_KIND[SECRETS.kind], name, namespace)
    data = SECRETS.decode(live.text).data if live else {}
    token, expiry = (data.get(key, b"").decode(errors="replace") for key in ("token", "expiration"))
    stored_digest, _, renew_time = (
        live.metadata.annotations.get(ISSUED_ANNOTATION, "") if live else ""
    ).rpartition(":")
    if (
        stored_digest != f"1:{digest(issued_for, token, expiry)}"
        or not renew_time.isdecimal()
        or int(renew_time) <= clock.now()
    ):
        token, expiry = await request_token(remote.client, account, TOKEN_SECONDS)
        renew_time = f"{clock.now() + RENEW_AT * (unix_time(expiry) - clock.now()):.0f}"
    config = kubeconfig.render(remote.client.transport.connection, {"tokenFile": "token"})
    content = {"kubeconfig": config, "token": token.encode(), "expiration": expiry.encode()}
    metadata: Json = {
        "annotations": {ISSUED_ANNOTATION: f"1:{digest(issued_for, token, expiry)}:{renew_time}"}
    }
    await home.ensure(
        SECRETS.body(name, namespace, metadata, data={key: encode(value) for key, value in content.items()})
    )
    return int(renew_time) - clock.now()
