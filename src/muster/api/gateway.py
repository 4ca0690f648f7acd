"""The names that the gateway, its agents and its users agree on."""

from msgspec import field

from muster.api.conditions import condition
from muster.api.meta import Model, Object, Resource
from muster.api.reasons.cluster import TUNNEL_DOWN

# A ConfigMap in the hub's namespace that every user may read, and a Secret there with the gateway's keys.
NAME = "muster-gateway"
REPLICA_LABEL = "fleet.muster.dev/gateway-replica"  # On a replica's Lease, whose holder is its address.
# The permission to reach a cluster. No wildcard on another group, or list of ordinary verbs, includes it.
ACCESS_GROUP, ACCESS_RESOURCE, ACCESS_VERB = "gateway.muster.dev", "clusters", "connect"
SHELL_RESOURCE = "nodes"  # With the same group and verb, the permission to open a shell on a node.
# On a cluster, a hub user's name and groups start with this.
USER_PREFIX = "muster:"
TUNNEL_CONNECTED = "TunnelConnected"  # A condition of a ManagedCluster.
TUNNEL_LOST = condition(TUNNEL_CONNECTED, False, TUNNEL_DOWN, "Its agent is not connected to the gateway")
TUNNEL_PATH = "/tunnel/v1"


class GatewayAddress(Model):
    urls: str = ""  # Separated by spaces.
    ca: str = field(default="", name="ca.crt")


class PublishedGateway(Object):
    data: GatewayAddress = field(default_factory=GatewayAddress)


PUBLISHED = Resource("", "v1", "configmaps", "ConfigMap", PublishedGateway)


def cluster_path(cluster: str, team: str = "") -> str:
    return f"/teams/{team}/clusters/{cluster}" if team else f"/clusters/{cluster}"


def shell_path(node: str) -> str:
    """A WebSocket. Binary frames are the terminal's data. Text frames are a Terminal, and in reply a ShellEnd."""
    return f"/nodes/{node}/shell/v1"


class ShellEnd(Model):
    status: int | None = None
    error: str = ""
