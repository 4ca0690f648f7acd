"""The two kinds that come from Kubernetes' multicluster group: ClusterProperty and ClusterProfile."""

from typing import Annotated

from msgspec import field

from muster.api.cluster import ClaimValue, ClusterVersion
from muster.api.meta import Base64, Doc, Json, Model, Object, Resource, Time, UnkeyedConditions


class PropertySpec(Model):
    """The property."""

    value: Annotated[str, Doc("Its value.", minLength=1, required=True)] = ""


class PropertyStatus(Model):
    """Reserved; nothing is reported."""


class ClusterProperty(Object):
    """A fact about this cluster. The agent reports it as a claim, in place of a ClusterClaim of that name."""

    spec: PropertySpec = field(default_factory=PropertySpec)
    status: PropertyStatus | None = None


class Manager(Model):
    """The fleet manager that keeps this profile."""

    name: Annotated[str, Doc("Its name.")]


class ProfileSpec(Model):
    """Which cluster this is."""

    cluster_manager: Annotated[Manager, Doc(rules={"self == oldSelf": "clusterManager is immutable"})]
    display_name: Annotated[str, Doc("A name for people.")] = ""


class Extension(Model):
    """Extra data for a credential plugin."""

    name: Annotated[str, Doc("The extension's name.")]
    extension: Annotated[Json, Doc("Its content.")]


class Connection(Model, rename="kebab"):
    """A cluster entry, as in a kubeconfig."""

    server: Annotated[str, Doc("The API server's address.")]
    certificate_authority: Annotated[str, Doc("The path of a CA file.")] = ""
    certificate_authority_data: Annotated[Base64, Doc("The CA's certificates.")] = ""
    disable_compression: Annotated[bool, Doc("Whether to ask for uncompressed responses.")] = False
    extensions: Annotated[list[Extension], Doc("Extra data.")] = []
    insecure_skip_tls_verify: Annotated[bool, Doc("Whether to trust any certificate.")] = False
    proxy_url: Annotated[str, Doc("A proxy for every request.")] = ""
    tls_server_name: Annotated[str, Doc("The name to verify, if not the server's host.")] = ""


class Provider(Model):
    """One way to get access to the cluster."""

    name: Annotated[str, Doc("The provider's name.")]
    cluster: Connection | None = None


class Property(Model):
    """A fact about the cluster."""

    name: Annotated[str, Doc("The property's name.", minLength=1, maxLength=253)]
    value: ClaimValue
    last_observed_time: Annotated[Time, Doc("When it was last seen.")] = ""


class ProfileStatus(Model):
    """What the fleet manager reports."""

    conditions: UnkeyedConditions = []
    version: ClusterVersion | None = None
    properties: Annotated[list[Property], Doc("Facts about the cluster.")] = []
    access_providers: Annotated[list[Provider], Doc("Ways to get access.")] = []
    credential_providers: Annotated[list[Provider], Doc("The older name of accessProviders.")] = []


class ClusterProfile(Object):
    """A cluster, described for tools that work with any fleet manager."""

    spec: ProfileSpec
    status: ProfileStatus | None = None


PROPERTIES = Resource(
    "about.k8s.io", "v1alpha1", "clusterproperties", "ClusterProperty", ClusterProperty, False
)
PROFILES = Resource("multicluster.x-k8s.io", "v1alpha1", "clusterprofiles", "ClusterProfile", ClusterProfile)
