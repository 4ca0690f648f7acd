"""The hub's configuration."""

from dataclasses import dataclass, field
from pathlib import Path

from muster.api.node import LEASE_SECONDS


@dataclass(frozen=True, kw_only=True)
class HubSettings:
    controllers: tuple[str, ...] = ()  # Empty means every group.
    skipped: tuple[str, ...] = ()
    leader_election: bool = True
    auto_approve_users: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)  # For each cluster's namespace and RBAC.
    missed_heartbeats: float = 5
    # How long a cluster must stay deselected before its add-on is uninstalled.
    addon_grace_seconds: float = 10
    cluster_profiles: bool = False  # Adds the group `profiles`, which is otherwise left out.
    nats: tuple[str, ...] = ()  # Each HOST:PORT. Empty means the servers that the hub has on record.
    node_lease_seconds: float = LEASE_SECONDS
    # How the API server reaches the conversion webhook.
    # With neither set, over loopback if the API server is on loopback.
    webhook_url: str = ""
    webhook_service: str = ""  # NAMESPACE/NAME, at port 9443.
    webhook_address: tuple[str, int] | None = None  # Where the webhook listens, in both cases.
    webhook_certificates: Path | None = None  # Instead of either: an operator points the CRDs at the webhook.
    receiver_address: tuple[str, int] | None = None  # Where webhooks for sources arrive.
    backup_include: tuple[Path, ...] = ()  # Files and folders to add to its scheduled backups.
