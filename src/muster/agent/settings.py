"""The agent's configuration."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from muster.api.cluster import AGENT_ANNOTATION_PREFIX, AGENT_NAMESPACE, check_cluster_name, check_label_name
from muster.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    cluster_name: str
    bootstrap_kubeconfig: Path
    standby_kubeconfigs: tuple[Path, ...] = ()  # The bootstrap kubeconfigs of further hubs, in order.
    hub_timeout_seconds: float = 120  # How long a hub must fail before the agent fails over.
    agent_id: str = ""  # If empty, the stored id is used, or a new one is generated.
    namespace: str = AGENT_NAMESPACE
    leader_election: bool = True
    external_urls: tuple[str, ...] = ()
    annotations: dict[str, str] = field(default_factory=dict)  # Set on the ManagedCluster when it is created.
    labels: dict[str, str] = field(default_factory=dict)  # Likewise.
    certificate_seconds: int | None = None
    max_custom_claims: int = 20
    reserved_claim_suffixes: tuple[str, ...] = ()
    eviction_seconds: float | None = None  # If None, objects whose work is not on the hub are kept.
    addon_driver: Literal["csr", "token"] = "csr"  # The kind of hub credential that add-ons get.
    tunnel: bool = True

    def __post_init__(self) -> None:
        check_cluster_name(self.cluster_name)
        check_label_name(self.namespace, "namespace")
        if self.hub_timeout_seconds <= 0:
            raise UsageError("the hub timeout must be above 0")
        if ":" in self.agent_id:
            raise UsageError("an agent id cannot contain a colon")
        if not all(url.startswith("https://") for url in self.external_urls):
            raise UsageError("an external URL must start with https://")
        if not all(key.startswith(AGENT_ANNOTATION_PREFIX) for key in self.annotations):
            raise UsageError(f"an agent may set only annotations that start with {AGENT_ANNOTATION_PREFIX}")
        if self.certificate_seconds is not None and self.certificate_seconds < 3600:
            raise UsageError("a certificate's lifetime must be at least 1h")
        if self.eviction_seconds is not None and self.eviction_seconds <= 0:
            raise UsageError("an eviction grace period must be above 0; leave it out to turn eviction off")
