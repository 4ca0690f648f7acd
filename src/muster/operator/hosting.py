"""The hosted modes: reaching another cluster with a kubeconfig from a Secret, and giving a pod its own for it."""

from dataclasses import replace
from pathlib import Path

from muster import clock
from muster.api.builtin import SECRETS, Secret
from muster.api.meta import Json
from muster.api.times import unix_time
from muster.install.accounts import request_token
from muster.install.objects import BY_KIND
from muster.install.roles import Account
from muster.kube import kubeconfig
from muster.kube.errors import ConfigError
from muster.kube.kubeconfig import Connection, encode
from muster.manifests.compare import digest
from muster.operator.site import Site

TOKEN_SECONDS = 360 * 86400
RENEW_AT = 0.8  # Of the token's life.
# The format's version, a digest of the token and what it is for, and the Unix time at which to replace it.
ISSUED = "fleet.muster.dev/issued"


def connection_in(secret: Secret) -> Connection:
    """A file that the kubeconfig names is a key of the same Secret. Nothing on this machine is sent or run."""
    where = f"the Secret {secret.key}"
    if not secret.data.get("kubeconfig"):
        raise ConfigError(f"{where} has no key kubeconfig")

    def content(value: bytes | Path) -> bytes:
        if isinstance(value, Path) and value.name not in secret.data:
            raise ConfigError(f"the kubeconfig names the file {value.name}, and {where} has no such key")
        return secret.data[value.name] if isinstance(value, Path) else value

    found = kubeconfig.parse(secret.data["kubeconfig"], where, content)
    if found.plugin:
        raise ConfigError(f"the kubeconfig in {where} runs a plugin; give it a token or a certificate")
    token = (
        content(found.token).decode(errors="replace").strip()
        if isinstance(found.token, Path)
        else found.token
    )
    return replace(found, certificate=content(found.certificate), key=content(found.key), token=token)


def server_digest(site: Site) -> str:
    """A pod reads its kubeconfig once, so it has to be replaced when this changes. It rereads the token."""
    return digest(site.client.transport.connection.cluster_entry())


async def provide_credential(home: Site, remote: Site, account: Account, name: str, namespace: str) -> float:
    """Keeps a Secret on `home` with which a pod is the account on `remote`. Returns when it is next due."""
    purpose = (await remote.ensure(account.manifest())).metadata.uid, server_digest(remote)
    live = await home.find(BY_KIND[SECRETS.kind], name, namespace)
    data = SECRETS.decode(live.text).data if live else {}
    token, expiry = (data.get(key, b"").decode(errors="replace") for key in ("token", "expiration"))
    head, _, due = (live.metadata.annotations.get(ISSUED, "") if live else "").rpartition(":")
    if head != f"1:{digest(purpose, token, expiry)}" or not due.isdecimal() or int(due) <= clock.now():
        token, expiry = await request_token(remote.client, account, TOKEN_SECONDS)
        due = f"{clock.now() + RENEW_AT * (unix_time(expiry) - clock.now()):.0f}"
    config = kubeconfig.render(remote.client.transport.connection, {"tokenFile": "token"})
    content = {"kubeconfig": config, "token": token.encode(), "expiration": expiry.encode()}
    metadata: Json = {"annotations": {ISSUED: f"1:{digest(purpose, token, expiry)}:{due}"}}
    await home.ensure(
        SECRETS.body(name, namespace, metadata, data={k: encode(v) for k, v in content.items()})
    )
    return int(due) - clock.now()
