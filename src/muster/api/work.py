"""ManifestWork on the hub, and AppliedManifestWork, which lists its objects on the managed cluster."""

import hashlib
from typing import Annotated, Literal

from msgspec import Raw, field

from muster.api.content import ManifestHead, named_pieces
from muster.api.meta import (
    Conditions,
    Doc,
    Group,
    Int32,
    Int64,
    Model,
    Name,
    Object,
    ObjectNamespace,
    Plural,
    Resource,
    Time,
    Version,
    interned,
)

GROUP = "work.open-cluster-management.io"

WORK_FINALIZER = "cluster.open-cluster-management.io/manifest-work-cleanup"
APPLIED_WORK_FINALIZER = "cluster.open-cluster-management.io/applied-manifest-work-cleanup"
FIELD_MANAGER = "work-agent"
MAX_WORK_BYTES = 512_000
# With more manifests than this, a full status would not fit in etcd beside them.
MAX_LISTED_MANIFESTS = 1000

# On a work: the update strategy of the manifests that manifestConfigs does not cover.
DEFAULT_STRATEGY = "fleet.muster.dev/default-strategy"
# On a work: "true" orphans, instead of deleting, the objects that existed before the work.
KEEP_ADOPTED = "fleet.muster.dev/keep-adopted"
# On a work whose cluster is leaving with its objects: admission forces it to Orphan, whichever controller writes it.
KEEP_OBJECTS = "fleet.muster.dev/keep-objects"
# On a work that came from a backup: the generation that it was restored at. While it has that generation, Muster's
# agent applies it only if it is what the cluster last applied.
RESTORED = "fleet.muster.dev/restored"
# On a manifest: "true" creates the object if it is absent and never changes it.
CREATE_ONLY = "fleet.muster.dev/create-only"

# The types of a work's conditions. All but the last four are also on each manifest.
APPLIED = "Applied"
APPLY_FAILED = "ApplyFailed"
AVAILABLE = "Available"
PROGRESSING = "Progressing"
DEGRADED = "Degraded"
COMPLETE = "Complete"
CONTESTED = "Contested"
ADJUSTED = "Adjusted"
OBJECTS_PAUSED = "ObjectsPaused"
PRUNING = "Pruning"
DELETING = "Deleting"
DELETION_BLOCKED = "DeletionBlocked"
# Only on a manifest.
ADOPTED = "Adopted"
FEEDBACK_SYNCED = "StatusFeedbackSynced"

_SUBDOMAIN = Doc(
    pattern=r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$", minLength=1, maxLength=253
)


def hub_hash(server: str) -> str:
    """Distinguishes one hub's objects from another's on a managed cluster."""
    return hashlib.sha256(server.encode()).hexdigest()


class ResourceIdentifier(Model):
    """An object on the managed cluster."""

    resource: Plural
    name: Name
    group: Group = ""
    namespace: ObjectNamespace = ""


class SelectiveOrphans(Model):
    """The objects that SelectivelyOrphan leaves in place."""

    orphaning_rules: Annotated[list[ResourceIdentifier], Doc("Exact matches, without wildcards.")] = []


class DeleteOption(Model):
    """What happens to objects when they leave the work, or the work is deleted."""

    propagation_policy: Annotated[
        Literal["Foreground", "Orphan", "SelectivelyOrphan"],
        Doc("Foreground deletes them, Orphan leaves all, SelectivelyOrphan leaves the listed ones."),
    ] = "Foreground"
    selectively_orphans: SelectiveOrphans | None = None
    ttl_seconds_after_finished: Annotated[
        Int64 | None, Doc("Deletes the work this many seconds after it becomes Complete.")
    ] = None


class ExecutorAccount(Model):
    """A service account on the managed cluster."""

    name: Annotated[Name, _SUBDOMAIN]
    namespace: Annotated[str, Doc("Its namespace."), _SUBDOMAIN]


class ExecutorSubject(Model):
    """The subject whose permissions are checked."""

    type: Annotated[Literal["ServiceAccount"], Doc("The kind of subject.")]
    service_account: ExecutorAccount | None = None


class Executor(Model):
    """Limits the work to what a subject on the managed cluster may do."""

    subject: ExecutorSubject | None = None


class ConditionRule(Model):
    """Derives a condition from the live object."""

    condition: Annotated[str, Doc("The condition's type.")]
    type: Annotated[Literal["WellKnownConditions", "CEL"], Doc("A built-in rule, or celExpressions.")]
    cel_expressions: Annotated[list[str], Doc("Tests of `object`, which must all be true.")] = []
    message: Annotated[str, Doc("The condition's message.")] = ""
    message_expression: Annotated[str, Doc("CEL for the message; it sees `object` and `result`.")] = ""


class FeedbackPath(Model):
    """One value to report."""

    name: Annotated[str, Doc("The name to report it under.")]
    path: Annotated[str, Doc("A kubectl JSONPath without braces, such as .status.replicas.")]
    version: Annotated[str, Doc("The API version that the path is written for.")] = ""


class FeedbackRule(Model):
    """Reports fields of the live object in the work's status."""

    type: Annotated[
        Literal["WellKnownStatus", "JSONPaths"], Doc("The kind's well-known status fields, or jsonPaths.")
    ]
    json_paths: Annotated[list[FeedbackPath], Doc("The values to report.", keys=["name"])] = []


class IgnoreField(Model):
    """Fields that may differ on the managed cluster."""

    condition: Annotated[
        Literal["OnSpokePresent", "OnSpokeChange"],
        Doc("OnSpokePresent sets them only at creation; OnSpokeChange also when the manifest changes."),
        Doc(required=True),
    ] = "OnSpokePresent"
    json_paths: Annotated[list[str], Doc("The fields, as JSONPaths.")] = []
    json_pointers: Annotated[list[str], Doc("The fields, as RFC 6901 pointers.")] = []
    jq_path_expressions: Annotated[list[str], Doc("The fields, as jq paths.")] = []


class ServerSideApply(Model):
    """Settings of the ServerSideApply strategy."""

    field_manager: Annotated[str, Doc("The manager to apply as.", pattern="^work-agent")] = FIELD_MANAGER
    force: Annotated[bool, Doc("Whether to take fields from other managers.")] = False
    ignore_fields: Annotated[
        list[IgnoreField], Doc("Fields that the agent does not overwrite.", keys=["condition"])
    ] = []


class UpdateStrategy(Model):
    """How the object is written."""

    type: Annotated[
        Literal["Update", "CreateOnly", "ServerSideApply", "ReadOnly"],
        Doc("Replace it, only create it, own just the listed fields, or never write.", required=True),
    ] = "Update"
    server_side_apply: ServerSideApply | None = None


_NAMED_CONDITION = Doc(rules={"self.type != 'CEL' || self.condition != ''": "a CEL rule needs a condition"})


class ManifestConfig(Model):
    """Settings for the manifests that match. In name and namespace, * matches any text."""

    resource_identifier: ResourceIdentifier
    update_strategy: UpdateStrategy | None = None
    feedback_rules: Annotated[list[FeedbackRule], Doc("Values to report.")] = []
    feedback_scrape_type: Annotated[
        Literal["Poll", "Watch"], Doc("How feedback is read. Muster's agent watches in either case.")
    ] = "Poll"
    condition_rules: Annotated[
        list[Annotated[ConditionRule, _NAMED_CONDITION]], Doc("Conditions to report.", keys=["condition"])
    ] = []


class Workload(Model):
    """What to deliver."""

    manifests: Annotated[list[Annotated[Raw, Doc(embedded=True)]], Doc("Whole Kubernetes objects.")] = []

    def __post_init__(self) -> None:
        # As decoded, each would keep the text of the whole work alive, with its status and managed fields.
        self.manifests = [manifest.copy() for manifest in self.manifests]


class WorkSpec(Model):
    """The objects to deliver, and how."""

    workload: Workload = field(default_factory=Workload)
    manifest_configs: Annotated[list[ManifestConfig], Doc("Settings for individual manifests.")] = []
    delete_option: DeleteOption | None = None
    executor: Executor | None = None


class ResourceMeta(Model):
    """The object that a manifest names."""

    ordinal: Annotated[Int32, Doc("The manifest's position in the work, from 0.")]
    group: Group = ""
    version: Version = ""
    kind: Annotated[str, Doc("The object's kind.")] = ""
    resource: Plural = ""
    name: Name = ""
    namespace: ObjectNamespace = ""

    def __post_init__(self) -> None:
        texts = self.group, self.version, self.kind, self.resource, self.name, self.namespace
        self.group, self.version, self.kind, self.resource, self.name, self.namespace = map(interned, texts)


class FieldValue(Model):
    """A value, in the field that its type names."""

    type: Annotated[Literal["Integer", "String", "Boolean", "JsonRaw"], Doc("Which field is set.")]
    integer: Annotated[Int64 | None, Doc("A whole number.")] = None
    string: Annotated[str | None, Doc("Text.")] = None
    boolean: Annotated[bool | None, Doc("True or false.")] = None
    json_raw: Annotated[str | None, Doc("Anything else, as JSON.", maxLength=1024)] = None


class FeedbackValue(Model):
    """One reported value."""

    name: Annotated[str, Doc("Its name in the feedback rule.")]
    field_value: FieldValue


class Feedback(Model):
    """The values that the feedback rules read."""

    values: Annotated[list[FeedbackValue], Doc("The values, in rule order.", keys=["name"])] = []


class ManifestStatus(Model):
    """The state of one manifest."""

    resource_meta: ResourceMeta
    conditions: Conditions
    status_feedback: Feedback = field(default_factory=Feedback)


class ResourceStatus(Model):
    """The state of each manifest."""

    manifests: Annotated[list[ManifestStatus], Doc("One entry per manifest, in the spec's order.")] = []


class WorkStatus(Model):
    """What the cluster's agent reports."""

    conditions: Conditions = []
    resource_status: ResourceStatus = field(default_factory=ResourceStatus)


class ManifestWork(Object):
    """Objects to keep on the managed cluster that this namespace is named after."""

    spec: WorkSpec = field(default_factory=WorkSpec)
    status: WorkStatus = field(default_factory=WorkStatus)


class _Heads(Model):
    manifests: list[ManifestHead] = []


class SummarySpec(Model):
    delete_option: DeleteOption | None = None
    workload: _Heads | None = None  # Only `pieces` is kept of it.
    pieces: str = ""

    def __post_init__(self) -> None:
        if self.workload:
            self.pieces, self.workload = named_pieces(self.workload.manifests), None


class SummaryStatus(Model):
    conditions: Conditions = []


class WorkSummary(Object):
    """A work without its manifests: what the hub keeps in memory for every work of the fleet."""

    spec: SummarySpec = field(default_factory=SummarySpec)
    status: SummaryStatus = field(default_factory=SummaryStatus)


class AppliedWorkSpec(Model):
    """Identifies the ManifestWork that was applied."""

    hub_hash: Annotated[str, Doc("The SHA-256 of the hub's address.", required=True)] = ""
    manifest_work_name: Annotated[str, Doc("The work's name on that hub.", required=True)] = ""
    agent_id: Annotated[str, Doc("The ID of the agent that manages it.")] = field(default="", name="agentID")

    def __post_init__(self) -> None:
        self.hub_hash, self.agent_id = interned(self.hub_hash), interned(self.agent_id)


class AppliedResource(Model):
    """An object that the work applied."""

    version: Version
    resource: Plural
    name: Name
    group: Group = ""
    namespace: ObjectNamespace = ""
    uid: Annotated[str, Doc("The object's UID.")] = ""

    def __post_init__(self) -> None:
        texts = self.group, self.version, self.resource, self.name, self.namespace
        self.group, self.version, self.resource, self.name, self.namespace = map(interned, texts)


class AppliedWorkStatus(Model):
    """The objects that the work applied."""

    applied_resources: Annotated[list[AppliedResource], Doc("The work's objects.")] = []
    eviction_start_time: Annotated[
        Time | None, Doc("When the agent found the work missing from the hub.")
    ] = None


class AppliedManifestWork(Object):
    """The managed cluster's record of one ManifestWork. It owns the objects that the work applied."""

    spec: AppliedWorkSpec = field(default_factory=AppliedWorkSpec)
    status: AppliedWorkStatus = field(default_factory=AppliedWorkStatus)


WORKS = Resource(GROUP, "v1", "manifestworks", "ManifestWork", ManifestWork)
WORK_SUMMARIES = WORKS.seen_as(WorkSummary)
APPLIED_WORKS = Resource(
    GROUP, "v1", "appliedmanifestworks", "AppliedManifestWork", AppliedManifestWork, False
)
