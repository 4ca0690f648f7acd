"""Klusterlet: the description of an agent for its operator."""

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
MANAGED_SECRET = "external-managed-kubeconfig"
HUB_CONNECTION = "HubConnectionDegraded"
ANY_KIND = "fleet.muster.dev/any-kind"
ON_REMOVAL = "fleet.muster.dev/on-removal"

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

    expiration_seconds: Annotated[Int64, Doc("How long a token lasts.")] = 0


class AddOnDriver(Model):
    """How add-ons get their hub credentials."""

    auth_type: Annotated[Literal["csr", "token"] | None, Doc("Certificates or tokens.")] = None
    token: Token | None = None


class SecretName(Model):
    """A Secret that holds a bootstrap kubeconfig."""

    name: Name


class LocalSecrets(Model):
    """The hubs to choose from."""

    kube_config_secrets: Annotated[list[SecretName], Doc("Their kubeconfigs, by preference.")]
    hub_connection_timeout_seconds: Annotated[Int32, Doc("When to give up on a hub.", minimum=180)] = 600


class BootstrapKubeconfigs(Model):
    """Bootstrap credentials for several hubs."""

    type: Annotated[Literal["None", "LocalSecrets"], Doc("Where they are.", required=True)] = "None"
    local_secrets_config: LocalSecrets | None = None


class Claims(Model):
    """Which claims are reported."""

    max_custom_cluster_claims: Annotated[Int32, Doc("The most custom claims.", required=True)] = 20
    reserved_cluster_claim_suffixes: Annotated[
        list[Annotated[str, Doc(minLength=1, maxLength=64)]],
        Doc("Claims with these endings do not count as custom.", maxItems=10),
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

    client_cert_expiration_seconds: Annotated[Int32, Doc("The certificate lifetime to ask for.")] = 0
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
        str, Doc("How long objects stay once no work on the hub claims them."), _DURATION
    ] = ""


class KlusterletSpec(Model):
    """The agent to run."""

    cluster_name: Annotated[str, Doc("The cluster's name on the hub.", pattern=DNS_LABEL, maxLength=63)] = ""
    namespace: Annotated[
        str,
        Doc("Where the agent runs.", pattern="^open-cluster-management-[-a-z0-9]*[a-z0-9]$", maxLength=57),
    ] = ""
    deploy_option: DeployOption | None = None
    image_pull_spec: Image = ""
    registration_image_pull_spec: Image = ""
    work_image_pull_spec: Image = ""
    external_server_urls: Annotated[list[ClientConfig], Doc("The cluster's own addresses.")] = field(
        default_factory=list, name="externalServerURLs"
    )
    hub_api_server_host_alias: HostAlias | None = None
    registration_configuration: Registration | None = None
    work_configuration: Work | None = None
    node_placement: NodePlacement | None = None
    priority_class_name: Annotated[str, Doc("The priority class of its pods.")] = ""
    resource_requirement: ResourcePolicy | None = None


class Klusterlet(Object):
    """Describes a cluster's agent, for an operator to install."""

    spec: KlusterletSpec | None = None
    status: OperatorStatus | None = None


KLUSTERLETS = Resource(GROUP, "v1", "klusterlets", "Klusterlet", Klusterlet, namespaced=False)
