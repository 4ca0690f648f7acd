"""ManifestWorkReplicaSet: delivers one ManifestWork to every cluster that its Placements select."""

import hashlib
from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import Conditions, Doc, Model, Object, Resource
from muster.api.rollout import RolloutStrategy
from muster.api.work import GROUP, WorkSpec

REPLICA_SET_LABEL = f"{GROUP}/manifestworkreplicaset"
PLACEMENT_NAME_LABEL = f"{GROUP}/placementname"
REPLICA_SET_FINALIZER = f"{GROUP}/manifest-work-cleanup"

VERIFIED = "PlacementVerified"
ROLLED_OUT = "PlacementRolledOut"
WORKS_APPLIED = "ManifestworkApplied"
STALLED = "Stalled"
DELETING = "Deleting"

_ALL = {"type": "All", "all": {"progressDeadline": "None"}}


class PlacementRef(Model):
    """A Placement in the same namespace, and how to roll out to its clusters."""

    name: Annotated[str, Doc("The Placement's name.", minLength=1)]
    rollout_strategy: Annotated[RolloutStrategy, Doc(default=_ALL)] = field(default_factory=RolloutStrategy)


class ReplicaSetSpec(Model):
    """What to deliver, and where."""

    placement_refs: Annotated[list[PlacementRef], Doc("The Placements that select the clusters.", minItems=1)]
    manifest_work_template: WorkSpec = field(default_factory=WorkSpec)
    cascade_deletion_policy: Annotated[
        Literal["Background", "Foreground"],
        Doc("Foreground keeps a deleted replica set until its works are gone.", required=True),
    ] = "Background"


class Summary(Model, omit_defaults=False):
    """Counts of clusters."""

    total: Annotated[int, Doc("Clusters whose work has the current template.")] = 0
    applied: Annotated[int, Doc("Clusters whose work is Applied.")] = 0
    available: Annotated[int, Doc("Clusters whose work is Available.")] = 0
    progressing: Annotated[int, Doc("Clusters whose work is Progressing.")] = 0
    degraded: Annotated[int, Doc("Clusters whose work is Degraded.")] = 0
    desired_total: Annotated[int, Doc("Clusters that the Placements select.")] = 0
    updated: Annotated[int, Doc("Clusters whose work has the current template.")] = 0


class PlacementSummary(Model):
    """The counts for one Placement."""

    name: Annotated[str, Doc("The Placement's name.")] = ""
    available_decision_groups: Annotated[
        str, Doc("The number of decision groups and the progress, as text.")
    ] = ""
    summary: Summary = field(default_factory=Summary)


class ReplicaSetStatus(Model):
    """The rollout's progress."""

    conditions: Conditions = []
    summary: Summary = field(default_factory=Summary)
    placement_summary: Annotated[list[PlacementSummary], Doc("The counts for each Placement.")] = []


class ManifestWorkReplicaSet(Object):
    """Keeps a copy of one ManifestWork on every cluster that its Placements select."""

    spec: ReplicaSetSpec | None = None
    status: ReplicaSetStatus = field(default_factory=ReplicaSetStatus)

    @property
    def label(self) -> str:
        """The value of REPLICA_SET_LABEL on its works. No name has a "_", so a shortened one is unique too."""
        full = f"{self.metadata.namespace}.{self.name}"
        return full if len(full) <= 63 else f"{full[:42]}_{self._digest[:20]}"

    @property
    def work_name(self) -> str:
        """The name of its work on every cluster. It is fixed, so that a stale cache cannot cause a duplicate."""
        return f"{self.name[:46].rstrip('.-')}-{self._digest[:16]}"

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.key.encode()).hexdigest()


REPLICA_SETS = Resource(
    GROUP, "v1alpha1", "manifestworkreplicasets", "ManifestWorkReplicaSet", ManifestWorkReplicaSet
)
