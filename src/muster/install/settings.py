"""The operator's settings that determine what a ClusterManager or Klusterlet installs."""

from collections.abc import Callable
from dataclasses import dataclass

from muster.api.cluster import HUB_NAMESPACE, check_label_name
from muster.install.pods import LOCAL_IMAGE, check_image


@dataclass(frozen=True, kw_only=True)
class PlanSettings:
    image: str = LOCAL_IMAGE  # Used if the spec names no image, or one of OCM's.
    namespace: str = HUB_NAMESPACE  # The operator's. It holds its Lease, and the pull secret to copy.
    # Raises if `muster` would reject this command line. It is passed in because the parser is in a higher layer.
    check_command: Callable[[list[str]], None] = lambda _: None

    def __post_init__(self) -> None:
        check_image(self.image)
        check_label_name(self.namespace, "namespace")
