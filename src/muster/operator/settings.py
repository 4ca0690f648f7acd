"""The settings of an operator process."""

from dataclasses import dataclass

from muster.errors import UsageError
from muster.install.settings import PlanSettings

CONTROL_PLANE_LABELS = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"


@dataclass(frozen=True, kw_only=True)
class OperatorSettings(PlanSettings):
    leader_election: bool = True
    replicas: int | None = None  # None means three if there are several control-plane nodes, else one.
    control_plane_labels: tuple[str, ...] = CONTROL_PLANE_LABELS
    sync_labels: bool = False
    addon_namespace: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replicas is not None and self.replicas < 1:
            raise UsageError("--deployment-replicas must be at least 1")
