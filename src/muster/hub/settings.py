"""What the operator of a hub can choose."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class HubSettings:
    controllers: tuple[str, ...] = ()  # Empty means every group.
    leader_election: bool = True
    auto_approve_users: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)  # For each cluster's namespace and RBAC.
    missed_heartbeats: float = 5
