"""The node agent's configuration. `config_file` reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from muster.api.meta import Json, Model
from muster.api.node import PROXY_ALIAS

DEFAULT_CONFIG = Path("/etc/muster/node.yaml")
UNIT = "muster-node.service"
CLUSTER_AGENT_UNIT = "muster-agent.service"
# Where `muster node add` puts things.
ROOT = Path("/opt/muster")
BUILDS = ROOT / "agents"  # A folder for each build of the agent.
CURRENT = ROOT / "current"  # A link to the one that the units run.
BUNDLES = ROOT / "bundles"
OWN_BUNDLES = "[0-9a-f]" * 16 + ".tar"  # A glob. Users may keep files of their own under ROOT.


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
    http_proxy: str = ""
    no_proxy: tuple[str, ...] = ()
    allow_exec: bool = False
    kill_grace_seconds: float = 30
    state_dir: Path = Path("/var/lib/muster-node")
    hosts_file: Path = Path("/etc/hosts")
    log_dir: Path = Path("/var/log/muster-node/operations")
    log_read_bytes: int = 1024 * 1024
    log_step_bytes: int = 8 * 1024 * 1024
    log_total_bytes: int = 256 * 1024 * 1024

    @property
    def journal_file(self) -> Path:
        return self.state_dir / "journal.json"

    @property
    def lock_file(self) -> Path:
        return self.state_dir / "agent.lock"

    @property
    def ledger_file(self) -> Path:
        return self.state_dir / "kubeadm/ledger.json"

    @property
    def recovery_dir(self) -> Path:
        """It is deleted whole, and stateDir may be shared, so its name says whose it is."""
        return self.state_dir / "muster-recovery"

    def proxy_environment(self, *direct: str) -> dict[str, str]:
        """The variables for programs that download. `direct` adds to noProxy."""
        exempt = ",".join(filter(None, ["localhost", "127.0.0.1", PROXY_ALIAS, *self.no_proxy, *direct]))
        variables = {"HTTP_PROXY": self.http_proxy, "HTTPS_PROXY": self.http_proxy, "NO_PROXY": exempt}
        return variables if self.http_proxy else {}


class SetupRequest(Model):
    """For `muster.node.setup`, which may be of an older build. "check" asks whether "uninstall" would be allowed."""

    action: Literal["install", "check", "uninstall"]
    token: str = ""
    settings: Json = {}
    force: bool = False
    public_key: str = ""  # Of the node to uninstall.
