"""ClusterRelease: the hub's record of one release on one cluster, for releases that have a chart or hooks."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import Doc, Int64, Model, Object, Resource, Time
from muster.api.release import GROUP, Names

ActionType = Literal["Install", "Upgrade", "Rollback", "Delete", "None"]


class StoredRender(Model):
    """The objects and hooks that a revision gave on this cluster. The rest saves the hub from reading them."""

    revision: Annotated[Int64, Doc("The revision that it was last used for.")]
    inputs: Annotated[str, Doc("A hash of the revision's content, and of what the cluster's labels select.")]
    digest: Annotated[str, Doc("Names the Secrets that hold it.")]
    namespace: Annotated[str, Doc("The release's namespace on the cluster.")] = ""
    events: Annotated[Names, Doc("The events that it has hooks for.")] = []
    namespaces: Annotated[Names, Doc("The Namespaces among its objects.")] = []
    installs_kinds: Annotated[bool, Doc("It has a CRD, or a workload that may create one.")] = False
    deployed: Annotated[bool, Doc("An earlier action applied it, and all its hooks passed.")] = False


class ReleaseAction(Model):
    """What is being done on the cluster, or was done last."""

    id: Annotated[str, Doc("A random value, which names its HookRuns.")] = ""
    type: Annotated[ActionType, Doc("It decides which hooks run. None runs no hooks.")] = "None"
    revision: Annotated[Int64, Doc("The revision that it delivers.")] = 0
    inputs: Annotated[str, Doc("As in renders.")] = ""
    render: Annotated[str, Doc("The render's digest. Empty if it failed, or the revision needs none.")] = ""
    wave: Annotated[int, Doc("The wave in which it began.")] = 0
    pending: Annotated[Names, Doc("The events that have not passed yet, in order.")] = []
    updated: Annotated[Time | None, Doc("When it began, or an event last ended.")] = None
    reason: Annotated[str, Doc("Why it has failed, as one word.")] = ""
    message: Annotated[str, Doc("Why it has failed.")] = ""
    failed: Annotated[Int64, Doc("A newer revision that failed here, and is not sent again.")] = 0
    failure: Annotated[str, Doc("Why that revision failed.")] = ""
    delete_attempt: Annotated[Int64, Doc("The release's deleteAttempt when a deletion began.")] = 0


class ClusterReleaseSpec(Model):
    """Only the hub writes it."""

    action: ReleaseAction = field(default_factory=ReleaseAction)
    renders: Annotated[
        list[StoredRender], Doc("Those that it may return to, oldest first.", atomic=True)
    ] = []
    installed: Annotated[bool, Doc("The release was installed when the action began.")] = False
    helm_revision: Annotated[
        Int64, Doc("The number of installs, upgrades and rollbacks, as helm counts.")
    ] = 0
    helm_record: Annotated[
        Int64, Doc("The last revision in helm's own record on the cluster; 0 if none.")
    ] = 0


class ClusterRelease(Object):
    """Says which render of a release this namespace's cluster has, and which of its hooks have run."""

    spec: ClusterReleaseSpec = field(default_factory=ClusterReleaseSpec)


CLUSTER_RELEASES = Resource(GROUP, "v1alpha1", "clusterreleases", "ClusterRelease", ClusterRelease)
