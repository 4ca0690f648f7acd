"""The gateway's configuration."""

from dataclasses import dataclass
from pathlib import Path

from muster.errors import UsageError
from muster.install.gateway import check_url


@dataclass(frozen=True, kw_only=True)
class GatewaySettings:
    address: tuple[str, int]  # Where it listens.
    urls: tuple[str, ...]  # How users and agents reach it.
    peer_address: tuple[str, int] | None = None  # How other replicas reach this one, if not at `address`.
    audit_log: Path | None = None  # Standard output if None.
    user_streams: int = 256
    user_bytes_per_second: float = 256 << 20

    def __post_init__(self) -> None:
        for url in self.urls:
            check_url(url)
        if self.user_streams < 1 or self.user_bytes_per_second <= 0:
            raise UsageError("a limit must be above 0")
