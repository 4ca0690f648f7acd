"""Adds and removes BackupStores, and gets backups out of one, with or without a hub."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from muster.api.backup_store import BACKUP_STORES, NEVER, BackupStore, BackupStoreSpec, store_secret
from muster.api.builtin import CLUSTER_ROLES, SECRETS
from muster.api.cluster import check_label_name
from muster.api.kubeadm import KUBEADM_CLUSTERS
from muster.api.meta import Document, Json, Object
from muster.api.node import GROUP, NAMESPACE
from muster.api.times import timestamp
from muster.backups import transfer
from muster.backups.bucket import Bucket, StoreCredentials, new_key, read_key, stored_credentials
from muster.backups.records import StoredBackup
from muster.errors import MusterError, UsageError
from muster.install.ensure import wait_until
from muster.install.process_rbac import BACKUP_ROLE, BACKUPS_SUFFIX, backup_role
from muster.kube.client import Client
from muster.kubeadm.backup_schedule import backup_period
from muster.text import listed

_VARIABLES = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"


def credentials_from(environment: Mapping[str, str], key: str) -> StoreCredentials:
    id, password = (environment.get(name, "").strip() for name in _VARIABLES)
    if not (id and password):
        raise UsageError(f"set {' and '.join(_VARIABLES)} to the bucket's credential")
    if environment.get("AWS_SESSION_TOKEN"):
        raise UsageError("AWS_SESSION_TOKEN is set, and a store needs a credential that does not expire")
    return StoreCredentials(id, password, key)


async def get_store(hub: Client, name: str) -> BackupStore:
    check_label_name(name, "store")
    if (store := await hub.find(BACKUP_STORES, name)) is None:
        raise MusterError(f"there is no backup store {name}; see `muster store list`")
    return store


async def add_store(hub: Client, name: str, given: Json, key_file: Path) -> bool:
    """Creates or updates it, once the bucket has been shown to work. Returns whether it wrote the key file."""
    check_label_name(name, "store")
    old, known = await hub.find(BACKUP_STORES, name), await stored_credentials(hub, name)
    kept = msgspec.to_builtins(old.spec) if old else {}
    spec = msgspec.convert(kept | given | {"hub": kept.get("hub", {}) | given["hub"]}, BackupStoreSpec)
    if spec.hub.every != NEVER:
        backup_period(spec.hub.every)
    is_new_file = not key_file.exists()
    key = (
        (known.key if known else new_key()) if is_new_file else read_key(key_file.read_bytes(), str(key_file))
    )
    if known and known.key != key:
        raise MusterError(
            f"{name} has another key, which its backups need; for this one, add a store of another name"
        )
    credentials = known if known and not os.environ.get(_VARIABLES[0]) else credentials_from(os.environ, key)
    # The annotation makes the hub try again at once, if only the credential is new.
    body = BACKUP_STORES.body(name, metadata={"annotations": {f"{GROUP}/checked": timestamp()}}, spec=spec)
    bucket = Bucket(spec, credentials)
    await hub.apply(BACKUP_STORES, body, dryRun="All")
    await bucket.check()
    if is_new_file:
        with open(key_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(f"# It opens Muster's backups in {spec.url}\n{key}\n")
    await hub.apply(SECRETS, SECRETS.body(store_secret(name), NAMESPACE, data=credentials.secret_data()))
    if spec.hub.every != NEVER:
        await hub.apply(CLUSTER_ROLES, backup_role())
        await wait_until(lambda: _hub_has_backup_role(hub), "the hub has not got the role for backups")
    await hub.apply(BACKUP_STORES, body)
    return is_new_file


async def _hub_has_backup_role(hub: Client) -> bool:
    """Kubernetes adds it to the hub's own a moment later."""
    names = [
        role.name
        for role in await hub.list(CLUSTER_ROLES.seen_as(Object))
        if role.name.endswith(f"-hub{BACKUPS_SUFFIX}")
    ]
    return all([(await hub.get(CLUSTER_ROLES.seen_as(Document), name)).json().get("rules") for name in names])


async def remove_store(hub: Client, store: BackupStore) -> None:
    if users := [
        cluster.name
        for cluster in await hub.list(KUBEADM_CLUSTERS)
        if cluster.spec.backup.store == store.name
    ]:
        raise MusterError(
            f"{store.name} holds the backups of {listed(users)}; see `muster cluster backup --store`"
        )
    await hub.delete(BACKUP_STORES, store)
    if secret := await hub.find(SECRETS, store_secret(store.name), NAMESPACE):
        await hub.delete(SECRETS, secret)
    if not await hub.list(BACKUP_STORES) and (role := await hub.find(CLUSTER_ROLES, BACKUP_ROLE)):
        await hub.delete(CLUSTER_ROLES, role)


async def find_backup(bucket: Bucket, path: str) -> StoredBackup:
    backups, unreadable = await bucket.backups()
    if path in unreadable:
        raise MusterError(f"this key does not open {path}, or its record is damaged")
    if found := next((backup for backup in backups if backup.path == path), None):
        return found
    raise MusterError(f"{bucket.spec.url} has no backup {path}; see `muster store backups`")


async def download(bucket: Bucket, backup: StoredBackup, folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise MusterError(f"{folder} is not empty; name a new folder")
    await asyncio.to_thread(transfer.receive, await bucket.for_reading(backup), folder)
