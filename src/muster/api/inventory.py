"""The kinds defined by Kubernetes' SIG Multicluster: ClusterProperty and ClusterProfile."""

from typing import Annotated

from msgspec import field

from muster.api.cluster import ClaimValue, ClusterVersion
from muster.api.meta import Base64, Doc, Json, Model, Object, Resource, Time, UnkeyedConditions


class PropertySpec(Model):
    """The content of the property."""

    value: Annotated[str, Doc("The property's value.", minLength=1, required=True)] = ""


class PropertyStatus(Model):
    """Reserved; nothing is reported."""


class ClusterProperty(Object):
    """A property of this cluster. The agent reports it as a claim; it overrides a ClusterClaim of the same name."""

    spec: PropertySpec = field(default_factory=PropertySpec)
    status: PropertyStatus | None = None


class FleetManager(Model):
    """The fleet manager that maintains this profile."""

    name: Annotated[str, Doc("The fleet manager's name.")]


class ProfileSpec(Model):
    """Identifies the cluster and its manager."""

    cluster_manager: Annotated[FleetManager, Doc(rules={"self == oldSelf": "clusterManager is immutable"})]
    display_name: Annotated[str, Doc("A human-readable name.")] = ""


class KubeconfigExtension(Model):
    """Extra data for a credential plugin."""

    name: Annotated[str, Doc("The extension's name.")]
    extension: Annotated[Json, Doc("The extension's content.")]


class KubeconfigCluster(Model, rename="kebab"):
    """A cluster entry, as in a kubeconfig."""

    server: Annotated[str, Doc("The API server's address.")]
    certificate_authority: Annotated[str, Doc("The path of a CA file.")] = ""
    certificate_authority_data: Annotated[Base64, Doc("The CA's certificates.")] = ""
    disable_compression: Annotated[bool, Doc("Whether to ask for uncompressed responses.")] = False
    extensions: Annotated[list[KubeconfigExtension], Doc("Extra data for credential plugins.")] = []
    insecure_skip_tls_verify: Annotated[bool, Doc("Whether to skip TLS verification.")] = False
    proxy_url: Annotated[str, Doc("The proxy for all requests.")] = ""
    tls_server_name: Annotated[str, Doc("The name to verify, if not the server's host.")] = ""


class AccessProvider(Model):
    """A provider of access to the cluster."""

    name: Annotated[str, Doc("The provider's name.")]
    cluster: KubeconfigCluster | None = None


class ProfileProperty(Model):
    """A property of the cluster."""

    name: Annotated[str, Doc("The property's name.", minLength=1, maxLength=253)]
    value: ClaimValue
    last_observed_time: Annotated[Time, Doc("When the property was last observed.")] = ""


class ProfileStatus(Model):
    """The cluster's state, as reported by the fleet manager."""

    conditions: UnkeyedConditions = []
    version: ClusterVersion | None = None
    properties: Annotated[list[ProfileProperty], Doc("The cluster's properties.")] = []
    access_providers: Annotated[list[AccessProvider], Doc("The providers of access to the cluster.")] = []
    credential_providers: Annotated[list[AccessProvider], Doc("The older name of accessProviders.")] = []


class ClusterProfile(Object):
    """A cluster, described for tools that work with any fleet manager."""

    spec: ProfileSpec
    status: ProfileStatus | None = None


PROPERTIES = Resource(
    "about.k8s.io", "v1alpha1", "clusterproperties", "ClusterProperty", ClusterProperty, False
)
PROFILES = Resource("multicluster.x-k8s.io", "v1alpha1", "clusterprofiles", "ClusterProfile", ClusterProfile)
