"""BackupStore: a place in S3-compatible storage for the encrypted backups of the hub and of built clusters."""

from typing import Annotated

from msgspec import field

from muster.api.meta import Conditions, Doc, Model, Object, Resource, Time
from muster.api.node import GROUP

BACKED_UP = "BackedUp"  # A condition of a BackupStore, about the hub, and of a KubeadmCluster.
NEVER = "never"
URL_PATTERN = r"^s3://[a-z0-9][-.a-z0-9]{1,62}(/[-_A-Za-z0-9][-_.A-Za-z0-9]*)*/?$"


class HubBackups(Model):
    """The schedule for backups of the hub itself."""

    every: Annotated[str, Doc("How often to take one, or never.")] = "6h"
    keep: Annotated[int, Doc("How many scheduled backups to keep.", minimum=1, maximum=200)] = 28


class BackupStoreSpec(Model):
    """The bucket. The Secret NAME.store in muster-nodes has accessKeyID, secretAccessKey and an age key."""

    url: Annotated[str, Doc("s3://BUCKET or s3://BUCKET/PREFIX.", pattern=URL_PATTERN)]
    endpoint: Annotated[str, Doc("The server's URL; by default Amazon's.")] = ""
    region: Annotated[str, Doc("The bucket's region.")] = "us-east-1"
    ca: Annotated[str, Doc("The server's CA as PEM, if the system does not trust it.")] = ""
    hub: Annotated[HubBackups, Doc(default={})] = field(default_factory=HubBackups)


class BackupStoreStatus(Model):
    """The state of the hub's scheduled backups."""

    conditions: Conditions = []
    last_backup: Annotated[str, Doc("The newest one, as `muster store download` names it.")] = ""
    last_backup_time: Annotated[Time | None, Doc("When it was taken.")] = None


class BackupStore(Object):
    """S3-compatible storage for encrypted backups. Deleting it deletes no backup."""

    spec: BackupStoreSpec
    status: BackupStoreStatus = field(default_factory=BackupStoreStatus)


BACKUP_STORES = Resource(GROUP, "v1alpha1", "backupstores", "BackupStore", BackupStore, namespaced=False)


def store_secret(store: str) -> str:
    return f"{store}.store"
