"""Release: an application, the clusters that should have it, and how each change to it spreads."""

import re
from typing import Annotated, Literal

from msgspec import Raw, field, json

from muster.api.gates import Gate, Window
from muster.api.meta import (
    Conditions,
    Doc,
    Duration,
    Int32,
    Int64,
    Json,
    LabelSelector,
    Model,
    Object,
    Resource,
    Time,
)
from muster.api.release_source import BuildRecord, BuildStatus, Follows, Origin, SourceRef, ValuesSource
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
# On a release: the number of a revision whose dropped objects are pruned without waiting for its health.
# The hub removes it when that is done.
PRUNE_NOW = f"{GROUP}/prune-now"
# On a release: the number of a revision that does not wait for any window.
SKIP_WINDOWS = f"{GROUP}/skip-windows"
# On a release: a commit for which it may have dropped objects. They are not pruned until the hub removes this, which
# it does once it has built the source's other releases too.
AWAITS_BUILDS = f"{GROUP}/awaits-builds"

# On a work: "true" leaves a Namespace or CRD in place if it holds objects that are not the work's.
KEEP_OCCUPIED = f"{GROUP}/keep-occupied"
# On a work: those of its orphaning rules that are only for agents which cannot check what a deletion would take along.
FALLBACK_ORPHANS = f"{GROUP}/fallback-orphans"
# On a work: the ordinals of manifests that only keep their objects from being pruned yet, as in "3,4".
RETAINED = f"{GROUP}/retained"
# On a work: when its release's newest revision was made. An agent never goes back to an earlier time.
REVISION_TIME = f"{GROUP}/revision-time"
# On a work or a live object: "true" makes the agent write nothing to the objects, and only report on them.
PAUSED = f"{GROUP}/paused"
# On a work: "true" makes it own the objects that it retains, even if no work has created them.
TAKES_OVER = f"{GROUP}/takes-over"
# On a work or a manifest: "true" deletes and recreates an object to change an immutable field.
REPLACE = f"{GROUP}/replace"
# On a manifest: "ignore" leaves the object's health unjudged.
HEALTH = f"{GROUP}/health"

# Conditions that Muster's agent sets to True on a work that has the annotation PAUSED, or FALLBACK_ORPHANS.
WORK_PAUSED = "Paused"
ORPHANS_CHECKED = "OrphansChecked"

READY = "Ready"
# In a manifest or a patch of a Release: DIGEST.NUMBER of the stored content that has the Secret's values.
WITHHELD = "withheld"
_WITHHELD_DIGEST = re.compile(rb'"withheld": ?"([0-9a-f]{32})\.')

# These keep a status under about 200 KiB, however large the fleet.
MAX_LISTED_CLUSTERS = 250
MAX_LISTED_STAGES = 50
MAX_LISTED_KEPT = 50
MAX_CAUSE = 500

Names = Annotated[list[str], Doc(atomic=True)]
DeletionPolicy = Literal["Own", "Everything", "Nothing"]
Phase = Literal[
    "Pending",
    "Blocked",
    "Progressing",
    "AwaitingApproval",
    "AwaitingWindow",
    "Paused",
    "Healthy",
    "Degraded",
    "Failed",
    "RollingBack",
    "RolledBack",
    "Deleting",
]
ClusterState = Literal[
    "Failed", "Removing", "Progressing", "Held", "Unreachable", "Paused", "Pending", "Kept", "Healthy"
]
# The steps of a revision on one cluster, in order.
Step = Literal[
    "Waiting",
    "Rendering",
    "PreHooks",
    "Applying",
    "PostHooks",
    "Verifying",
    "Testing",
    "TakingOver",
    "Recording",
    "Pruning",
    "Done",
]
RevisionOutcome = Literal["RollingOut", "Succeeded", "PartlyRolledBack", "Failed", "RolledBack", "Superseded"]
StageState = Literal[
    "Pending",
    "AwaitingApproval",
    "AwaitingWindow",
    "Progressing",
    "Soaking",
    "Checking",
    "Succeeded",
    "Failed",
]


class PatchTarget(Model):
    """The objects to patch. An omitted field matches any value."""

    kind: Annotated[str, Doc("Their kind.", minLength=1)]
    name: Annotated[str, Doc("Their name.")] = ""
    namespace: Annotated[str, Doc("Their namespace.")] = ""


class Patch(Model):
    """Changes objects on the clusters that match both clusters and clusterSelector."""

    target: PatchTarget
    clusters: Annotated[Names, Doc("The clusters by name; empty means any.")] = []
    cluster_selector: LabelSelector | None = None
    merge: Annotated[Json | None, Doc("A JSON merge patch. Lists of named items are merged by name.")] = None
    remove: Annotated[bool, Doc("Leaves the object out on these clusters.")] = False


class StoredContent(Model):
    """Manifests, a chart and patches that `muster apply` or the hub has stored in Secrets beside the release."""

    digest: Annotated[str, Doc("The content's hash, which also names the Secrets.", pattern="^[0-9a-f]{32}$")]
    source: Annotated[str, Doc("Where it came from, for the history.", maxLength=200)] = ""
    restores: Annotated[Int64, Doc("The revision that this rolls back to, on all clusters at once.")] = 0
    origin: Origin | None = None
    built: BuildRecord | None = None


class TakeOver(Model):
    """Makes existing objects the release's own, and retires helm's record of a release with the same name."""

    namespace: Annotated[str, Doc("The namespace of helm's record on the clusters.", minLength=1)]


class Targets(Model):
    """Which clusters. With nothing set, every cluster of the sets that are bound to the namespace."""

    clusters: Annotated[Names, Doc("Only these clusters.")] = []
    selector: LabelSelector | None = None
    count: Annotated[Int32 | None, Doc("How many of the matching clusters to select.", minimum=1)] = None
    spread: Annotated[str, Doc("A label over whose values the count is spread.")] = ""
    placement: Annotated[str, Doc("A Placement in this namespace that selects the clusters instead.")] = ""
    failover_after: Annotated[
        Duration | None, Doc("Replaces a cluster that is unreachable for this long.")
    ] = None
    exclude: Annotated[
        Names, Doc("Clusters that never get the release. It is removed from them without confirmation.")
    ] = []
    keep: Annotated[Names, Doc("Clusters that keep their revision while they are not selected.")] = []
    max_removal: Annotated[
        IntOrPercent, Doc("Removal from more than this share of its clusters needs confirmation.")
    ] = "50%"


class Stage(Model):
    """A step of the rollout. It takes its clusters from those in no earlier stage; any that remain go last."""

    name: Annotated[str, Doc("The stage's name.", minLength=1, maxLength=63)]
    selector: LabelSelector | None = None
    count: Annotated[
        IntOrPercent | None, Doc("The most clusters in the stage, as a number or a percentage of all.")
    ] = None
    wave_size: Annotated[
        IntOrPercent | None, Doc("The clusters in each wave, as a number or a percentage of all.")
    ] = None
    wave_label: Annotated[str, Doc("Makes one wave for each value of this label.")] = ""
    approval: Annotated[bool, Doc("Whether the stage waits for approval.")] = False
    soak: Annotated[Duration | None, Doc("Overrides rollout.soak.")] = None
    max_failures: Annotated[IntOrPercent | None, Doc("Overrides rollout.maxFailures.")] = None
    test: Annotated[bool | None, Doc("Overrides rollout.test.")] = None
    gates: Annotated[list[Gate], Doc("Besides rollout.gates.", keys=["name"], maxItems=10)] = []
    windows: Annotated[list[Window], Doc("In place of rollout.windows.", atomic=True, maxItems=20)] = []


class Rollout(Model):
    """How a new revision is rolled out."""

    stages: Annotated[list[Stage], Doc("In order; none means all at once.", keys=["name"], maxItems=20)] = []
    soak: Annotated[Duration, Doc("How long each wave must stay healthy.")] = "0"
    deadline: Annotated[Duration, Doc("How long a cluster may take to become healthy.")] = "10m"
    max_failures: Annotated[
        IntOrPercent, Doc("How many clusters may fail in a wave before the rollout fails.")
    ] = 0
    on_failure: Annotated[
        Literal["RollBack", "Halt"],
        Doc("Whether each cluster returns to its last good revision, or the rollout only stops."),
    ] = "RollBack"
    test: Annotated[
        bool, Doc("A cluster is healthy only once the revision's test hooks have passed on it.")
    ] = False
    gates: Annotated[list[Gate], Doc("Checks that every wave must pass.", keys=["name"], maxItems=10)] = []
    windows: Annotated[list[Window], Doc("When clusters may get a revision.", atomic=True, maxItems=20)] = []


class HealthRule(Model):
    """Replaces the built-in health check for one kind. An expression that cannot be evaluated counts as false."""

    kind: Annotated[str, Doc("The objects' kind.", minLength=1)]
    healthy_when: Annotated[str, Doc("CEL over `object`: true when it is healthy.", minLength=1)]
    group: Annotated[str, Doc("The objects' API group; empty for the core group.")] = ""
    failed_when: Annotated[str, Doc("CEL over `object`: true when it has failed.")] = ""


class ReleaseSpec(Model):
    """What to deliver, where, and how. Manifests override content, which the hub sets for source or follows."""

    manifests: Annotated[list[Annotated[Raw, Doc(embedded=True)]], Doc("Whole Kubernetes objects.")] = []
    patches: Annotated[list[Patch], Doc("Differences by cluster, applied in order to manifests.")] = []
    default_namespace: Annotated[
        str, Doc("The namespace of manifests that name none. Unset means default.")
    ] = ""
    create_namespace: Annotated[bool, Doc("Creates that namespace if need be, and never deletes it.")] = False
    content: StoredContent | None = None
    targets: Targets = field(default_factory=Targets)
    rollout: Rollout = field(default_factory=Rollout)
    health_rules: Annotated[list[HealthRule], Doc("Health checks by kind.", maxItems=50)] = []
    paused: Annotated[bool, Doc("While true, nothing is sent, removed or repaired on any cluster.")] = False
    paused_clusters: Annotated[Names, Doc("Pauses the release on these clusters only.")] = []
    attempt: Annotated[Int64, Doc("Change it to roll the same manifests out again after a failure.")] = 0
    replace: Annotated[bool, Doc("Deletes and recreates an object to change an immutable field.")] = False
    deletion: Annotated[
        DeletionPolicy,
        Doc(
            "What may be deleted. Own leaves adopted objects, and Namespaces and CRDs that hold others' objects."
        ),
    ] = "Own"
    delete_data: Annotated[
        bool, Doc("Deleting the Release also deletes its data. The deletion policy Everything implies this.")
    ] = False
    history_limit: Annotated[Int32, Doc("How many revisions to keep.", minimum=2, maximum=50)] = 10
    no_hooks: Annotated[bool, Doc("Runs no hooks, and stops waiting for any that are running.")] = False
    no_hooks_clusters: Annotated[Names, Doc("The same, on these clusters only.")] = []
    delete_attempt: Annotated[
        Int64, Doc("Change it to run the pre-delete hooks again where they have failed.")
    ] = 0
    take_over: TakeOver | None = None
    source: SourceRef | None = None
    follows: Follows | None = None
    values: Annotated[
        list[ValuesSource], Doc("With source or follows. Later ones win.", atomic=True, maxItems=100)
    ] = []
    settings_file: Annotated[
        str, Doc("A file in the source with set, setString, setFile and patches. SOPS may have encrypted it.")
    ] = ""
    stored_settings: Annotated[
        str,
        Doc("Names the Secret with the values and patches from `muster apply`.", pattern="^[0-9a-f]{32}$"),
    ] = ""
    rebuild: Annotated[Int64, Doc("Change it to ship what the source has again, as a new revision.")] = 0
    approved_content: Annotated[str, Doc("The digest of a promotion or a large drop that is approved.")] = ""
    depends_on: Annotated[
        list[str],
        Doc("Releases in this namespace that must be healthy on a cluster first.", atomic=True, maxItems=50),
    ] = []

    @property
    def is_built(self) -> bool:
        """Whether the hub makes its content."""
        return bool(self.source or self.follows)

    @property
    def withheld_digests(self) -> set[str]:
        return {x.decode() for x in _WITHHELD_DIGEST.findall(json.encode([self.manifests, self.patches]))}


class Counts(Model, omit_defaults=False):
    """The selected clusters. Each is counted in one state, and `applied` overlaps them."""

    total: Annotated[int, Doc("All of them.")] = 0
    pending: Annotated[int, Doc("Those whose turn has not come.")] = 0
    progressing: Annotated[int, Doc("Those that have the revision and are not healthy yet.")] = 0
    healthy: Annotated[int, Doc("Those that are healthy with it.")] = 0
    failed: Annotated[int, Doc("Those on which it has failed.")] = 0
    unreachable: Annotated[int, Doc("Those whose agent is unreachable, or that the hub does not accept.")] = 0
    applied: Annotated[int, Doc("Those that have applied all of it.")] = 0
    paused: Annotated[int, Doc("Those in spec.pausedClusters.")] = 0
    held: Annotated[int, Doc("Those whose agent cannot do what the revision needs.")] = 0


class StageStatus(Model):
    """One wave of the newest revision, or several that are summed up to keep the list short."""

    name: Annotated[str, Doc("The stage's name, and the wave's if it has several.")]
    state: Annotated[StageState, Doc("The stage's state.")]
    counts: Counts = field(default_factory=Counts)
    soak_ends: Annotated[Time | None, Doc("When its soak ends, if nothing fails.")] = None


class ClusterStatus(Model):
    """One cluster."""

    name: Annotated[str, Doc("The cluster's name.")]
    state: Annotated[ClusterState, Doc("Its state with the revision that it should have.")]
    stage: Annotated[str, Doc("Its entry in stages; empty if it is not selected.")] = ""
    revision: Annotated[Int64, Doc("The revision that it was last sent; 0 if none.")] = 0
    applied: Annotated[bool, Doc("Whether it has applied all of the target revision.")] = False
    cause: Annotated[
        str, Doc("Why it is not healthy; or, if it is, where it differs from the manifests.")
    ] = ""
    reason: Annotated[str, Doc("The cause as one word, for programs.")] = ""
    step: Annotated[Step | None, Doc("How far the revision is on it.")] = None
    last_good: Annotated[Int64, Doc("The last revision that was healthy on it; 0 if none.")] = 0
    retained: Annotated[int, Doc("How many dropped objects stay until the revision is healthy.")] = 0


class Revision(Model):
    """One version of the manifests and patches."""

    number: Annotated[Int64, Doc("The revision's number.")]
    digest: Annotated[str, Doc("Names the Secrets that hold it.")]
    created: Annotated[Time, Doc("When the hub first saw it.")]
    state: Annotated[
        RevisionOutcome,
        Doc(
            "PartlyRolledBack succeeded, but failed on some clusters, which went back. Failed can still recover."
            " Superseded was replaced before it finished."
        ),
    ]
    objects: Annotated[int, Doc("How many manifests it has, besides those of a chart.")] = 0
    source: Annotated[str, Doc("Where it came from.")] = ""
    restores: Annotated[Int64, Doc("The earlier revision that it rolled back to.")] = 0
    attempt: Annotated[Int64, Doc("The value of spec.attempt that it was made for.")] = 0
    failure: Annotated[str, Doc("The cluster, object and cause on which it failed.")] = ""
    targets: Annotated[str, Doc("A hash of the targets that it was meant for.")] = ""
    reason: Annotated[str, Doc("The failure's cause as one word, for programs.")] = ""
    origin: Origin | None = None

    @property
    def succeeded(self) -> bool:
        """Whether it has passed all its stages."""
        return self.state in ("Succeeded", "PartlyRolledBack")


class Position(Model):
    """The progress of the newest revision through its waves."""

    started: Annotated[int, Doc("How many waves have been started.")] = 0
    passed: Annotated[int, Doc("How many have succeeded and soaked.")] = 0
    healthy_since: Annotated[Time | None, Doc("Since when the next wave to pass has been healthy.")] = None


class RemovalStatus(Model):
    """Removals from clusters that are no longer selected. Those close together in time count as one."""

    of: Annotated[int, Doc("How many clusters had the release before the first.")]
    last: Annotated[Time, Doc("When the last one began.")]
    begun: Annotated[int, Doc("How many have begun.")] = 0
    confirmed: Annotated[int, Doc("How many a confirmation allows.")] = 0
    waiting: Annotated[int, Doc("How many wait for confirmation.")] = 0
    token: Annotated[
        str, Doc(f"Set the annotation {REMOVAL_CONFIRMED} to this value to approve the pending removals.")
    ] = ""
    removed: Annotated[Names, Doc("The first few clusters from which removal has begun.")] = []


class KeptStatus(Model):
    """An object that the release has let go of, and that stays on a cluster."""

    cluster: Annotated[str, Doc("The cluster's name.")]
    object: Annotated[str, Doc("Its kind, namespace and name.")]
    reason: Annotated[str, Doc("Why it stays.")]


class ReleaseStatus(Model):
    """The state of the release."""

    observed_generation: Annotated[Int64, Doc("The generation that this status describes.")] = 0
    phase: Annotated[Phase | None, Doc("The state in one word.")] = None
    message: Annotated[str, Doc("The state in one sentence, with the first causes.")] = ""
    conditions: Conditions = []
    revision: Annotated[Int64, Doc("The newest revision.")] = 0
    target_revision: Annotated[
        Int64, Doc("The revision that clusters get. After a rollback, the newest that any returned to.")
    ] = 0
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
    previous_revisions: Annotated[
        list[Int64],
        Doc("The last good revisions, with other content than the newest, of the selected clusters."),
    ] = []
    pausing: Annotated[int, Doc("How many reachable clusters have yet to confirm a pause.")] = 0
    kept: Annotated[
        list[KeptStatus], Doc(f"Data and other objects that stay; at most {MAX_LISTED_KEPT}.")
    ] = []
    kept_total: Annotated[int, Doc("How many such objects there are.")] = 0
    build: BuildStatus | None = None


class Release(Object):
    """Keeps an application on the clusters that it selects, rolls changes out in stages, and rolls failed ones back."""

    spec: ReleaseSpec = field(default_factory=ReleaseSpec)
    status: ReleaseStatus = field(default_factory=ReleaseStatus)

    @property
    def observed(self) -> bool:
        """Whether the status is about the present spec."""
        return self.status.observed_generation == self.metadata.generation

    @property
    def deletes_data(self) -> bool:
        """Only deleting the whole release does. A dropped object or a deselected cluster never loses data."""
        return self.deleting and (self.spec.delete_data or self.spec.deletion == "Everything")

    def is_paused_on(self, cluster: str) -> bool:
        return self.spec.paused or cluster in self.spec.paused_clusters

    def runs_hooks_on(self, cluster: str) -> bool:
        return not self.spec.no_hooks and cluster not in self.spec.no_hooks_clusters

    @property
    def placement_name(self) -> str:
        """The Placement that it follows: the one that it names, else the one that the hub makes for it."""
        return self.spec.targets.placement or f"release.{self.name}"


RELEASES = Resource(GROUP, "v1alpha1", "releases", "Release", Release)
