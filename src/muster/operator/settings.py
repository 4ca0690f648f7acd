"""What whoever runs an operator can choose."""

from collections.abc import Callable
from dataclasses import dataclass

from muster.api.cluster import HUB_NAMESPACE, check_label_name
from muster.errors import UsageError
from muster.install.pods import LOCAL_IMAGE, check_image

CONTROL_PLANE_LABELS = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"


@dataclass(frozen=True, kw_only=True)
class OperatorSettings:
    image: str = LOCAL_IMAGE  # For objects that name none of Muster's.
    namespace: str = HUB_NAMESPACE  # Holds its lease, and the pull secret to copy.
    leader_election: bool = True
    replicas: int | None = None  # None means three where there are several control-plane nodes.
    control_plane_labels: tuple[str, ...] = CONTROL_PLANE_LABELS
    sync_labels: bool = False
    addon_namespace: bool = True
    # Raises if `muster` would refuse this command line. The command line's own parser is out of reach from here.
    check_command: Callable[[list[str]], None] = lambda _: None

    def __post_init__(self) -> None:
        check_image(self.image)
        check_label_name(self.namespace, "namespace")
        if self.replicas is not None and self.replicas < 1:
            raise UsageError("--deployment-replicas must be at least 1")
