"""Source: a Git repository, an OCI artifact or a chart repository that the hub follows."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import Conditions, Doc, Duration, Int64, Model, Object, Resource
from muster.api.release import GROUP
from muster.api.release_source import Origin

# On a Source or a Release: a new value makes the hub look at once. The status repeats it when that is done.
FETCH_REQUESTED = f"{GROUP}/fetch-requested"
# On a Source: the value of status.sync.approval that someone has agreed to.
DELETION_APPROVED = f"{GROUP}/deletion-approved"
# On a Secret: the only host that may get its credentials.
CREDENTIAL_HOST = f"{GROUP}/host"
# On an object that a source's folder defines: the source, as NAMESPACE.NAME.
SYNCED_BY = f"{GROUP}/synced-by"
# On such an object: what it was last written from.
SYNC_STAMP = f"{GROUP}/sync"

READY, SYNCED = "Ready", "Synced"
SourceType = Literal["Git", "OCI", "Helm"]


class Sync(Model):
    """Makes the definitions in a folder the fleet's."""

    path: Annotated[str, Doc("The folder, which may be a Kustomization.", minLength=1, maxLength=1024)]


class SourceSpec(Model):
    """Where it is, and how to read it. Each Secret is in the source's namespace."""

    url: Annotated[
        str, Doc("An https, http, ssh or oci address, or USER@HOST:PATH.", minLength=1, maxLength=2000)
    ]
    type: Annotated[
        SourceType | None, Doc("Helm is a chart repository. Unset means whatever the server turns out to be.")
    ] = None
    ref: Annotated[
        str, Doc("A branch, tag, commit, digest or version range. Unset means the default.", maxLength=255)
    ] = ""
    interval: Annotated[Duration, Doc("The time between polls.")] = "1m"
    credentials: Annotated[
        str, Doc("A Secret with username and password, bearerToken, or identity and known_hosts; and ca.crt.")
    ] = ""
    trusted_keys: Annotated[
        str,
        Doc("A Secret with public keys under *.pub or *.asc. One of them must have signed what is fetched."),
    ] = ""
    decryption_keys: Annotated[str, Doc("A Secret with age keys under *.agekey, for SOPS.")] = ""
    webhook_secret: Annotated[str, Doc("A Secret with the key `token`, which webhooks are signed with.")] = ""
    plain_http: Annotated[bool, Doc("Reaches an OCI registry without TLS.")] = False
    paused: Annotated[bool, Doc("While true, it stays at what it last fetched, and syncs nothing.")] = False
    sync: Sync | None = None


class SyncStatus(Model):
    """The last sync."""

    objects: Annotated[int, Doc("How many objects the folder defines.")] = 0
    approval: Annotated[
        str, Doc(f"Set the annotation {DELETION_APPROVED} to this value to approve the pending deletions.")
    ] = ""


class SourceStatus(Model):
    """What the hub has fetched."""

    observed_generation: Annotated[Int64, Doc("The generation that this status describes.")] = 0
    conditions: Conditions = []
    type: Annotated[SourceType | None, Doc("What the server is.")] = None
    origin: Origin | None = None
    handled: Annotated[str, Doc("The last value of the annotation fetch-requested that was acted on.")] = ""
    sync: SyncStatus | None = None


class Source(Object):
    """Gives releases their content, and may define the fleet. Deleting it deletes nothing else."""

    spec: SourceSpec
    status: SourceStatus = field(default_factory=SourceStatus)

    @property
    def sync_label(self) -> str:
        return f"{self.metadata.namespace}.{self.name}"


SOURCES = Resource(GROUP, "v1alpha1", "sources", "Source", Source)


def syncing_source(obj: Object) -> tuple[str, str] | None:
    """The name and namespace of the source whose folder has defined the object."""
    namespace, _, name = obj.metadata.labels.get(SYNCED_BY, "").partition(".")
    return (name, namespace) if name else None
