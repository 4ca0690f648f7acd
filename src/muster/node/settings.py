"""The node agent's configuration. `config_file` reads it."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_CONFIG = Path("/etc/muster/node.yaml")
UNIT = "muster-node.service"


@dataclass(frozen=True, kw_only=True)
class NodeConfig:
    agent_id: str  # The FleetNode's name.
    servers: tuple[str, ...] = ()  # NATS addresses, each HOST:PORT.
    region: str = ""
    ip_detect: str = "first-found"
    node_ip_detect: str = ""  # Empty means the same as ip_detect.
    register_node: bool = True
    status_seconds: float = 60
    proxy_server: str = ""
    image_mirror: str = ""  # HOST[:PORT][/PATH], with no scheme.
    download_address: str = ""  # An http or https URL that serves bundles.
    allow_exec: bool = False
    kill_grace_seconds: float = 30
    state_dir: Path = Path("/var/lib/muster-node")
    hosts_file: Path = Path("/etc/hosts")
    log_dir: Path = Path("/var/log/muster-node/operations")
    log_read_bytes: int = 1024 * 1024
    log_step_bytes: int = 8 * 1024 * 1024
    log_total_bytes: int = 256 * 1024 * 1024
