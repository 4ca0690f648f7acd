"""Opens a store by its name. The libraries for S3 and age are loaded only then, since they take 5 MiB."""

from typing import TYPE_CHECKING

from muster.api.backup_store import BACKUP_STORES
from muster.errors import MusterError
from muster.kube.client import Client

if TYPE_CHECKING:
    from muster.backups.bucket import Bucket


async def open_store(hub: Client, name: str) -> "Bucket":
    from muster.backups.bucket import Bucket, stored_credentials

    store, credentials = await hub.find(BACKUP_STORES, name), await stored_credentials(hub, name)
    if store is None or credentials is None:
        lacking = "" if store is None else " with a Secret"
        raise MusterError(f"there is no backup store {name}{lacking}; see `muster store add`")
    return Bucket(store.spec, credentials)
