"""Klusterlet: the desired state of an agent that an operator installs."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.cluster import ClientConfig
from muster.api.meta import DNS_LABEL, Doc, Int32, Int64, Model, Name, Object, Resource
from muster.api.operator import (
    GROUP,
    HOSTNAME,
    Arn,
    AuthType,
    Features,
    Image,
    OperatorStatus,
    ResourcePolicy,
)
from muster.api.pods import NodePlacement

NAME = "klusterlet"
BOOTSTRAP_SECRET = "bootstrap-hub-kubeconfig"
IDENTITY_SECRET = "hub-kubeconfig-secret"
SEALING_SECRET = "muster-sealing-keys"
SAVED_LABEL = "agent.muster.dev/saved"  # On the Secrets in which an agent keeps copies of its works.
MANAGED_SECRET = "external-managed-kubeconfig"  # Holds the kubeconfig of a hosted agent's cluster.

# Annotations.
ANY_KIND = "fleet.muster.dev/any-kind"
TUNNEL = "fleet.muster.dev/tunnel"
ON_REMOVAL = "fleet.muster.dev/on-removal"

# Condition types.
AVAILABLE = "Available"
READY_TO_APPLY = "ReadyToApply"
HUB_CONNECTION_DEGRADED = "HubConnectionDegraded"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9][0-9]?)"
_DURATION = Doc(pattern="^([0-9]+(s|m|h))+$")
Rate = Annotated[Int32, Doc("Requests per second.")]
Burst = Annotated[Int32, Doc("Requests that may exceed the rate at once.")]


class DeployOption(Model):
    """Where the agent runs."""

    mode: Annotated[str, Doc("Default, Singleton, Hosted or SingletonHosted.")] = ""


class HostAlias(Model):
    """A fixed address for the hub's host name."""

    hostname: Annotated[str, Doc("The host name.", pattern=HOSTNAME)]
    ip: Annotated[str, Doc("Its IPv4 address.", pattern=rf"^(?:{_OCTET}\.){{3}}{_OCTET}$")]


class Token(Model):
    """Settings of add-on tokens."""

    expiration_seconds: Annotated[Int64, Doc("A token's lifetime.")] = 0


class AddOnDriver(Model):
    """How add-ons get their hub credentials."""

    auth_type: Annotated[Literal["csr", "token"] | None, Doc("csr for certificates, or token.")] = None
    token: Token | None = None


class SecretName(Model):
    """A Secret that holds a bootstrap kubeconfig."""

    name: Name


class LocalSecrets(Model):
    """The hubs to choose from."""

    kube_config_secrets: Annotated[list[SecretName], Doc("Their bootstrap Secrets, in order of preference.")]
    hub_connection_timeout_seconds: Annotated[
        Int32, Doc("How long a hub may be unreachable before the agent tries the next.", minimum=180)
    ] = 600


class BootstrapKubeconfigs(Model):
    """Bootstrap credentials for several hubs."""

    type: Annotated[Literal["None", "LocalSecrets"], Doc("Where they are stored.", required=True)] = "None"
    local_secrets_config: LocalSecrets | None = None


class Claims(Model):
    """Settings for reporting ClusterClaims."""

    max_custom_cluster_claims: Annotated[
        Int32, Doc("The maximum number of custom claims to report.", required=True)
    ] = 20
    reserved_cluster_claim_suffixes: Annotated[
        list[Annotated[str, Doc(minLength=1, maxLength=64)]],
        Doc("Claims with these suffixes do not count as custom.", maxItems=10),
    ] = []


class AwsIrsa(Model):
    """Settings of the AWS registration driver."""

    hub_cluster_arn: Annotated[Arn, Doc(minLength=1)]
    managed_cluster_arn: Annotated[Arn, Doc(minLength=1)]


class Driver(Model):
    """How the agent registers."""

    auth_type: AuthType = "csr"
    aws_irsa: AwsIrsa | None = None


class ClientSettings(Features):
    kube_api_qps: Rate = field(default=50, name="kubeAPIQPS")
    kube_api_burst: Burst = field(default=100, name="kubeAPIBurst")


class Registration(ClientSettings):
    """Settings of registration."""

    client_cert_expiration_seconds: Annotated[Int32, Doc("The certificate lifetime to request.")] = 0
    cluster_annotations: Annotated[dict[str, str], Doc("Annotations for the new ManagedCluster.")] = {}
    cluster_labels: Annotated[dict[str, str], Doc("Labels for the new ManagedCluster.")] = {}
    cluster_claim_configuration: Claims | None = None
    bootstrap_kube_configs: BootstrapKubeconfigs | None = None
    registration_driver: Driver | None = None
    add_on_kube_client_registration_driver: AddOnDriver | None = None


class Work(ClientSettings):
    """Settings of work delivery."""

    hub_kube_api_qps: Rate = field(default=50, name="hubKubeAPIQPS")
    hub_kube_api_burst: Burst = field(default=100, name="hubKubeAPIBurst")
    status_sync_interval: Annotated[str, Doc("How often status is polled."), _DURATION] = ""
    applied_manifest_work_eviction_grace_period: Annotated[
        str,
        Doc("How long applied objects are kept after their ManifestWork is missing from the hub."),
        _DURATION,
    ] = ""


class KlusterletSpec(Model):
    """The desired state of the agent."""

    cluster_name: Annotated[str, Doc("The cluster's name on the hub.", pattern=DNS_LABEL, maxLength=63)] = ""
    namespace: Annotated[
        str,
        Doc(
            "The namespace that the agent runs in.",
            pattern="^open-cluster-management-[-a-z0-9]*[a-z0-9]$",
            maxLength=57,
        ),
    ] = ""
    deploy_option: DeployOption | None = None
    image_pull_spec: Image = ""
    registration_image_pull_spec: Image = ""
    work_image_pull_spec: Image = ""
    external_server_urls: Annotated[list[ClientConfig], Doc("The URLs of the cluster's API server.")] = field(
        default_factory=list, name="externalServerURLs"
    )
    hub_api_server_host_alias: HostAlias | None = None
    registration_configuration: Registration | None = None
    work_configuration: Work | None = None
    node_placement: NodePlacement | None = None
    priority_class_name: Annotated[str, Doc("The priority class of the agent's pods.")] = ""
    resource_requirement: ResourcePolicy | None = None


class Klusterlet(Object):
    """Describes a cluster's agent, for an operator to install."""

    spec: KlusterletSpec | None = None
    status: OperatorStatus | None = None


KLUSTERLETS = Resource(GROUP, "v1", "klusterlets", "Klusterlet", Klusterlet, namespaced=False)
