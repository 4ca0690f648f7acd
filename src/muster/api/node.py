"""FleetNode: a machine that runs the node agent."""

import re
from typing import Annotated

from msgspec import field

from muster.api.conditions import is_true
from muster.api.meta import DNS_LABEL, Conditions, Doc, Int64, Model, Object, Resource

GROUP = "fleet.muster.dev"
NAMESPACE = "muster-nodes"  # Holds the nodes' leases, and every Secret that concerns nodes or operations.

READY = "Ready"
ADDRESSES_FOUND = "AddressesFound"
LEASE_SECONDS = 240
NODE_FINALIZER = f"{GROUP}/revoke-credentials"

REGION_LABEL = "topology.kubernetes.io/region"
# Set on the nodes of a built cluster. `muster node remove` refuses a node that has it.
CLUSTER_LABEL = f"{GROUP}/kubeadm-cluster"
# Annotations from `muster node add`: where it reached the machine, and a summary of the settings that it gave it.
SSH_ANNOTATION, SETTINGS_ANNOTATION = f"{GROUP}/ssh", f"{GROUP}/settings"
PROXY_ALIAS = "proxy.muster.internal"


class FleetNodeSpec(Model):
    """The machine's identity."""

    public_key: Annotated[
        str,
        Doc(
            "The public key that the agent generated when it enrolled. Empty until then.",
            pattern="^U[A-Z2-7]{55}$",
            maxLength=56,
        ),
    ] = ""


class Address(Model):
    """An address of a network interface."""

    interface: Annotated[str, Doc("The interface's name.")]
    address: Annotated[str, Doc("The address with its prefix length, such as 10.0.0.5/24.")]


class Mount(Model):
    """A mounted block device."""

    device: Annotated[str, Doc("The device.")]
    path: Annotated[str, Doc("Where it is mounted.")]
    type: Annotated[str, Doc("The file system's type.")]
    size: Annotated[Int64, Doc("Its size in bytes.")]


class Host(Model):
    """Facts about the machine and its agent's configuration, as the agent reports them."""

    hostname: Annotated[str, Doc("The machine's host name.")] = ""
    machine_id: Annotated[str, Doc("The content of /etc/machine-id.")] = field(default="", name="machineID")
    boot_id: Annotated[str, Doc("An ID that changes with each boot.")] = field(default="", name="bootID")
    os: Annotated[str, Doc("The operating system, such as linux.")] = ""
    architecture: Annotated[str, Doc("The CPU architecture as Kubernetes names it, such as amd64.")] = ""
    platform: Annotated[str, Doc("The distribution, such as ubuntu.")] = ""
    platform_family: Annotated[str, Doc("The distribution that it derives from, such as debian.")] = ""
    platform_version: Annotated[str, Doc("The distribution's version.")] = ""
    kernel_version: Annotated[str, Doc("The kernel's release.")] = ""
    kernel_architecture: Annotated[
        str, Doc("The CPU architecture as the kernel names it, such as x86_64.")
    ] = ""
    cpus: Annotated[int, Doc("How many processors it has.")] = 0
    memory: Annotated[Int64, Doc("Its memory in bytes.")] = 0
    storage: Annotated[Int64, Doc("The size of its root file system in bytes.")] = 0
    mounts: Annotated[list[Mount], Doc("Its mounted block devices.")] = []
    addresses: Annotated[list[Address], Doc("All its IPv4 addresses.")] = []
    ip: Annotated[str, Doc("The management address, which ipDetect chose.")] = ""
    node_ip: Annotated[str, Doc("The address for Kubernetes, which nodeIPDetect chose.")] = field(
        default="", name="nodeIP"
    )
    gateway: Annotated[str, Doc("The default gateway, if there is one.")] = ""
    region: Annotated[str, Doc("The configured region.")] = ""
    proxy_server: Annotated[str, Doc("The configured proxy server.")] = ""
    image_mirror: Annotated[str, Doc("The configured image mirror.")] = ""
    allow_exec: Annotated[bool, Doc("Whether it runs arbitrary commands.")] = False
    agent_version: Annotated[str, Doc("The agent's version.")] = ""
    agent_build: Annotated[str, Doc("The build of an agent that `muster node add` has installed.")] = ""


class FleetNodeStatus(Model):
    """The machine's observed state."""

    conditions: Conditions = []
    host: Host = field(default_factory=Host)


_KEY_IS_IMMUTABLE = {
    "!has(oldSelf.publicKey) || (has(self.publicKey) && self.publicKey == oldSelf.publicKey)": (
        "a node's key cannot be changed; remove the node and join it again"
    )
}


class FleetNode(Object):
    """A machine that runs Muster's node agent. Deleting it revokes the agent's credentials."""

    spec: Annotated[FleetNodeSpec, Doc(rules=_KEY_IS_IMMUTABLE, default={})] = field(
        default_factory=FleetNodeSpec
    )
    status: FleetNodeStatus = field(default_factory=FleetNodeStatus)

    @property
    def ready(self) -> bool:
        """Whether the Ready condition is true. It can stay so for one lease period after the machine has died."""
        return not self.deleting and is_true(self.status.conditions, READY)


FLEET_NODES = Resource(GROUP, "v1alpha1", "fleetnodes", "FleetNode", FleetNode, namespaced=False)


def name_problem(name: str) -> str:
    """Why the name is not valid for a node, or "" if it is. The Kubernetes node gets the same name."""
    if len(name) <= 63 and re.fullmatch(DNS_LABEL, name):
        return ""
    return (
        f"{name[:80]!r} is not a valid node name; use up to 63 lower-case letters, digits and inner hyphens"
    )


def is_label_value(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(r"[A-Za-z0-9]([-._A-Za-z0-9]*[A-Za-z0-9])?", text))
