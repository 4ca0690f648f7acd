"""Release: an application, the clusters that should have it, and how each change to it spreads."""

from typing import Annotated, Literal

from msgspec import Raw, field

from muster.api.meta import Conditions, Doc, Int32, Int64, Json, LabelSelector, Model, Object, Resource, Time
from muster.api.rollout import IntOrPercent

GROUP = "fleet.muster.dev"
RELEASE_NAMESPACE = "muster"
RELEASE_FINALIZER = f"{GROUP}/release-cleanup"

# On a release's works, Placement and stored revisions. Works also name its namespace.
RELEASE_LABEL = f"{GROUP}/release"
RELEASE_NAMESPACE_LABEL = f"{GROUP}/release-namespace"
# On a release: the value of status.approval, or of status.removal.token, that someone has agreed to.
APPROVED = f"{GROUP}/approved"
REMOVAL_CONFIRMED = f"{GROUP}/removal-confirmed"

# On a work: "true" leaves a Namespace or CRD in place if it holds objects that are not the work's.
KEEP_OCCUPIED = f"{GROUP}/keep-occupied"
# On such a work: its orphaning rules, as RESOURCE/NAME, that are only for agents which cannot check that.
FALLBACK_ORPHANS = f"{GROUP}/fallback-orphans"
# On a work or a manifest: "true" deletes and recreates an object to change an immutable field.
REPLACE = f"{GROUP}/replace"
# On a manifest: "ignore" leaves the object's health unjudged.
HEALTH = f"{GROUP}/health"

READY = "Ready"

# These keep a status under about 200 KiB, however large the fleet.
MAX_LISTED_CLUSTERS = 250
MAX_LISTED_STAGES = 50
MAX_CAUSE = 500

Duration = Annotated[str, Doc(pattern=r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$")]
Names = Annotated[list[str], Doc(atomic=True)]
DeletionPolicy = Literal["Own", "Everything", "Nothing"]
Phase = Literal[
    "Pending",
    "Blocked",
    "Progressing",
    "AwaitingApproval",
    "Paused",
    "Healthy",
    "Degraded",
    "Failed",
    "RollingBack",
    "RolledBack",
    "Deleting",
]
ClusterState = Literal["Failed", "Removing", "Progressing", "Unreachable", "Pending", "Kept", "Healthy"]
StageState = Literal["Pending", "AwaitingApproval", "Progressing", "Soaking", "Succeeded", "Failed"]


class PatchTarget(Model):
    """The objects to patch. A part that is left out matches any."""

    kind: Annotated[str, Doc("Their kind.", minLength=1)]
    name: Annotated[str, Doc("Their name.")] = ""
    namespace: Annotated[str, Doc("Their namespace.")] = ""


class Patch(Model):
    """A difference on some clusters: those that match both clusters and clusterSelector."""

    target: PatchTarget
    clusters: Annotated[Names, Doc("The clusters by name; empty means any.")] = []
    cluster_selector: LabelSelector | None = None
    merge: Annotated[Json | None, Doc("Laid over the object. Lists of named items are merged by name.")] = (
        None
    )
    remove: Annotated[bool, Doc("Leaves the object out on these clusters.")] = False


class StoredContent(Model):
    """Manifests and patches that `muster apply` has stored in Secrets beside the release."""

    digest: Annotated[str, Doc("Names the Secrets, and proves their content.", pattern="^[0-9a-f]{32}$")]
    source: Annotated[str, Doc("Where it came from, for the history.", maxLength=200)] = ""
    restores: Annotated[Int64, Doc("The revision that this brings back, on all clusters at once.")] = 0


class Targets(Model):
    """Which clusters. With nothing set, every cluster of the sets that are bound to the namespace."""

    clusters: Annotated[Names, Doc("Only these.")] = []
    selector: LabelSelector | None = None
    count: Annotated[Int32 | None, Doc("Only so many of them.", minimum=1)] = None
    spread: Annotated[str, Doc("A label over whose values the count is spread.")] = ""
    placement: Annotated[str, Doc("A Placement in this namespace, instead of all the above.")] = ""
    failover_after: Annotated[Duration | None, Doc("Replaces a cluster that is unreachable for so long.")] = (
        None
    )
    exclude: Annotated[Names, Doc("Never these. The release is removed from them without confirmation.")] = []
    keep: Annotated[Names, Doc("While not chosen, these keep what they have.")] = []
    max_removal: Annotated[IntOrPercent, Doc("Removal from more of its clusters waits for confirmation.")] = (
        "50%"
    )


class Stage(Model):
    """Some of the clusters that earlier stages have left. Those that no stage takes go last."""

    name: Annotated[str, Doc("The stage's name.", minLength=1, maxLength=63)]
    selector: LabelSelector | None = None
    count: Annotated[IntOrPercent | None, Doc("At most so many, or this share of all clusters.")] = None
    wave_size: Annotated[
        IntOrPercent | None, Doc("Goes in waves of so many, or this share of all clusters.")
    ] = None
    wave_label: Annotated[str, Doc("Goes in waves, one for each value of this label.")] = ""
    approval: Annotated[bool, Doc("Starts only once it is approved.")] = False
    soak: Annotated[Duration | None, Doc("Instead of the rollout's.")] = None
    max_failures: Annotated[IntOrPercent | None, Doc("Instead of the rollout's.")] = None


class Rollout(Model):
    """How a new revision spreads."""

    stages: Annotated[list[Stage], Doc("In order; none means all at once.", keys=["name"], maxItems=20)] = []
    soak: Annotated[Duration, Doc("How long each wave must stay healthy.")] = "0"
    deadline: Annotated[Duration, Doc("How long a cluster may take to become healthy.")] = "10m"
    max_failures: Annotated[IntOrPercent, Doc("The failed clusters to bear in each wave.")] = 0
    on_failure: Annotated[
        Literal["RollBack", "Halt"], Doc("Whether to return to the last good revision, or only to stop.")
    ] = "RollBack"


class ReleaseSpec(Model):
    """What to deliver, where, and how. Where there are manifests, content is ignored."""

    manifests: Annotated[list[Annotated[Raw, Doc(embedded=True)]], Doc("Whole Kubernetes objects.")] = []
    patches: Annotated[list[Patch], Doc("Differences by cluster, applied in order to manifests.")] = []
    default_namespace: Annotated[str, Doc("For manifests that name none; default otherwise.")] = ""
    create_namespace: Annotated[bool, Doc("Creates that namespace if need be, and never deletes it.")] = False
    content: StoredContent | None = None
    targets: Targets = field(default_factory=Targets)
    rollout: Rollout = field(default_factory=Rollout)
    paused: Annotated[bool, Doc("While true, the hub changes nothing on any cluster.")] = False
    attempt: Annotated[Int64, Doc("Change it to roll the same manifests out again after a failure.")] = 0
    replace: Annotated[bool, Doc("Deletes and recreates an object to change an immutable field.")] = False
    deletion: Annotated[
        DeletionPolicy,
        Doc("Own spares adopted objects, and Namespaces and CRDs that hold others' objects."),
    ] = "Own"
    history_limit: Annotated[Int32, Doc("How many revisions to keep.", minimum=2, maximum=50)] = 10


class Counts(Model, omit_defaults=False):
    """Chosen clusters. Each is counted in one of the five states, and `applied` overlaps them."""

    total: Annotated[int, Doc("All of them.")] = 0
    pending: Annotated[int, Doc("Those whose turn has not come.")] = 0
    progressing: Annotated[int, Doc("Those that have the revision and are not healthy yet.")] = 0
    healthy: Annotated[int, Doc("Those that are healthy with it.")] = 0
    failed: Annotated[int, Doc("Those on which it has failed.")] = 0
    unreachable: Annotated[int, Doc("Those whose agent is away, or that the hub does not accept.")] = 0
    applied: Annotated[int, Doc("Those that have applied all of it.")] = 0


class StageStatus(Model):
    """One wave of the newest revision, or several that are summed up to keep the list short."""

    name: Annotated[str, Doc("The stage's name, and the wave's if it has several.")]
    state: Annotated[StageState, Doc("How far it is.")]
    counts: Counts = field(default_factory=Counts)
    soak_ends: Annotated[Time | None, Doc("When its soak ends, if nothing fails.")] = None


class ClusterStatus(Model):
    """One cluster."""

    name: Annotated[str, Doc("The cluster's name.")]
    state: Annotated[ClusterState, Doc("How it stands with status.targetRevision.")]
    stage: Annotated[str, Doc("Its entry in stages; empty if it is not chosen.")] = ""
    revision: Annotated[Int64, Doc("The revision that it was last sent; 0 if none.")] = 0
    applied: Annotated[bool, Doc("Whether it has applied all of the target revision.")] = False
    cause: Annotated[str, Doc("The object and the cause, unless it is healthy.")] = ""
    reason: Annotated[str, Doc("The cause as one word, for programs.")] = ""


class Revision(Model):
    """One version of the manifests and patches."""

    number: Annotated[Int64, Doc("From 1.")]
    digest: Annotated[str, Doc("Names the Secrets that hold it.")]
    created: Annotated[Time, Doc("When the hub first saw it.")]
    state: Annotated[
        Literal["RollingOut", "Succeeded", "Failed", "RolledBack", "Superseded"],
        Doc("Succeeded is a good revision. Failed can still mend. Superseded was replaced half way."),
    ]
    objects: Annotated[int, Doc("How many manifests it has.")] = 0
    source: Annotated[str, Doc("Where it came from.")] = ""
    restores: Annotated[Int64, Doc("The earlier revision that it brought back.")] = 0
    attempt: Annotated[Int64, Doc("The spec's attempt then.")] = 0
    failure: Annotated[str, Doc("The cluster, object and cause on which it failed.")] = ""


class Position(Model):
    """How far the newest revision has come."""

    started: Annotated[int, Doc("How many waves have been started.")] = 0
    passed: Annotated[int, Doc("How many have succeeded and soaked.")] = 0
    healthy_since: Annotated[Time | None, Doc("Since when the next wave to pass has been healthy.")] = None


class RemovalStatus(Model):
    """Removals from clusters that are no longer chosen. Those close together in time count as one."""

    of: Annotated[int, Doc("How many clusters had the release before the first.")]
    last: Annotated[Time, Doc("When one was last due.")]
    begun: Annotated[int, Doc("How many have been let through.")] = 0
    confirmed: Annotated[int, Doc("How many a confirmation allows.")] = 0
    waiting: Annotated[int, Doc("How many wait for confirmation.")] = 0
    token: Annotated[str, Doc("Stands for those that wait, in the annotation that confirms.")] = ""


class ReleaseStatus(Model):
    """How the release stands."""

    observed_generation: Annotated[Int64, Doc("The generation that was judged.")] = 0
    phase: Annotated[Phase | None, Doc("In one word.")] = None
    message: Annotated[str, Doc("In one sentence, with the first causes.")] = ""
    conditions: Conditions = []
    revision: Annotated[Int64, Doc("The newest revision.")] = 0
    target_revision: Annotated[Int64, Doc("The one that clusters get: older after a rollback.")] = 0
    counts: Counts = field(default_factory=Counts)
    stages: Annotated[list[StageStatus], Doc(f"The waves, in order; at most {MAX_LISTED_STAGES}.")] = []
    clusters: Annotated[
        list[ClusterStatus], Doc(f"At most {MAX_LISTED_CLUSTERS}, those that need attention first.")
    ] = []
    unlisted: Annotated[int, Doc("How many clusters that list leaves out.")] = 0
    leaving: Annotated[int, Doc("How many clusters it is still to be removed from.")] = 0
    approval: Annotated[str, Doc("REVISION/STAGE, while that stage waits for approval.")] = ""
    position: Position = field(default_factory=Position)
    removal: RemovalStatus | None = None
    history: Annotated[list[Revision], Doc("The revisions that are kept, oldest first.")] = []

    @property
    def last_good(self) -> Revision | None:
        return next((each for each in reversed(self.history) if each.state == "Succeeded"), None)


class Release(Object):
    """Keeps an application on the clusters that it chooses, rolls changes out in stages, and takes bad ones back."""

    spec: ReleaseSpec = field(default_factory=ReleaseSpec)
    status: ReleaseStatus = field(default_factory=ReleaseStatus)

    @property
    def observed(self) -> bool:
        """Whether the status is about the present spec."""
        return self.status.observed_generation == self.metadata.generation

    @property
    def placement_name(self) -> str:
        """The Placement that it follows: the one that it names, else the one that the hub makes for it."""
        return self.spec.targets.placement or f"release.{self.name}"


RELEASES = Resource(GROUP, "v1alpha1", "releases", "Release", Release)
