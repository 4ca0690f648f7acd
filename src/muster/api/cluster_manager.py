"""ClusterManager: the desired state of a hub that an operator installs."""

from typing import Annotated, Literal

from muster.api.meta import Base64, Doc, Int32, Model, Object, Resource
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

NAME = "cluster-manager"
NAMESPACE = "open-cluster-management-hub"
EXTERNAL_HUB_SECRET = "external-hub-kubeconfig"  # Holds the kubeconfig of a hosted hub's API server.

# Annotations.
JOINABLE_SETS = "fleet.muster.dev/joinable-sets"
# Annotations: an HTTP proxy for the hub's pods, the hosts that bypass it, and CAs for them to trust, as PEM.
PROXY = "fleet.muster.dev/proxy"
NO_PROXY = "fleet.muster.dev/no-proxy"
CA_BUNDLE = "fleet.muster.dev/ca-bundle"
# Annotations: the addresses at which the gateway and the shared dashboard are reached. Each runs only if it has one.
GATEWAY_URL = "fleet.muster.dev/gateway-url"
DASHBOARD_URL = "fleet.muster.dev/dashboard-url"
# Annotations: further options for each, and the type of their Services.
GATEWAY_ARGUMENTS = "fleet.muster.dev/gateway-arguments"
DASHBOARD_ARGUMENTS = "fleet.muster.dev/dashboard-arguments"
SERVICE_TYPE = "fleet.muster.dev/service-type"
DASHBOARD_SECRET = (
    "muster-dashboard"  # The user's, with tls.crt, tls.key, issuer, client-id and client-secret.
)
FORCE_REMOVAL = "fleet.muster.dev/force-removal"

# Condition types.
CONVERSION_DEGRADED = "AddOnConversionDegraded"

Port = Annotated[Int32, Doc("A TCP port.", maximum=65535)]
_IMAGES = "quay.io/open-cluster-management"


class BindConfiguration(Model):
    """Where a webhook server listens."""

    port: Port = 9443
    health_probe_port: Port = 8000
    metrics_port: Port = 8080
    host_network: Annotated[bool, Doc("Whether it uses the node's network.")] = False


class Webhook(Model):
    """A webhook server on the hub."""

    bind_configuration: BindConfiguration | None = None


class HostedWebhook(Model):
    """A webhook server outside the hub."""

    address: Annotated[str, Doc("The host name or IP address at which the hub reaches it.", pattern=HOSTNAME)]
    port: Port = 443
    bind_configuration: BindConfiguration | None = None


class DefaultMode(Model):
    """Settings for running on the hub itself."""

    registration_webhook_configuration: Webhook | None = None
    work_webhook_configuration: Webhook | None = None
    addon_webhook_configuration: Webhook | None = None


class HostedMode(Model):
    """Settings for running on another cluster."""

    registration_webhook_configuration: HostedWebhook | None = None
    work_webhook_configuration: HostedWebhook | None = None


class DeployOption(Model):
    """Where the hub's controllers run."""

    mode: Annotated[
        Literal["Default", "Hosted"],
        Doc("Default runs them on the hub, Hosted on another cluster.", required=True),
    ] = "Default"
    default: DefaultMode | None = None
    hosted: HostedMode | None = None


class AutoApproval(Model):
    """Settings of one registration driver."""

    auto_approved_identities: Annotated[list[str], Doc("Users whose join requests are auto-approved.")] = []


class AwsDriver(AutoApproval):
    """Settings of the AWS registration driver."""

    hub_cluster_arn: Arn = ""
    tags: Annotated[list[str], Doc("Tags for the AWS resources, as KEY=VALUE.")] = []


class Driver(Model):
    """A registration driver, which is a way for agents to authenticate to the hub."""

    auth_type: AuthType = "csr"
    csr: AutoApproval | None = None
    grpc: AutoApproval | None = None
    awsirsa: AwsDriver | None = None


class Importer(Model):
    """Settings for importing Cluster API clusters."""

    renderers: Annotated[list[str], Doc("The renderers to use.")] = []


class Registration(Features):
    """Settings of registration."""

    auto_approve_users: Annotated[list[str], Doc("Users whose join requests are auto-approved.")] = []
    registration_drivers: Annotated[
        list[Driver], Doc("The enabled registration drivers.", keys=["authType"])
    ] = []
    importer_configuration: Importer | None = None


class Work(Features):
    """Settings of work delivery."""

    work_driver: Annotated[Literal["kube", "mqtt", "grpc"], Doc("The transport for ManifestWorks.")] = "kube"


class Address(Model):
    """A server address, whose host name may be assigned later."""

    host: Annotated[str, Doc("The host name.")] = ""
    ca_bundle: Annotated[Base64, Doc("The CA certificates that verify the server.")] = ""


class FixedAddress(Address):
    """A server address with a fixed host name."""

    host: Annotated[str, Doc("The host name.", required=True)] = ""


class Endpoint(Model):
    """How a server is exposed."""

    type: Annotated[
        Literal["hostname", "loadBalancer", "route"], Doc("The kind of endpoint.", required=True)
    ] = "hostname"
    hostname: FixedAddress | None = None
    load_balancer: Address | None = None
    route: Address | None = None


class Exposure(Model):
    """One exposed server."""

    protocol: Annotated[Literal["grpc", "https"], Doc("The endpoint's protocol.", required=True)] = "grpc"
    usage: Annotated[str, Doc("What the endpoint is used for.")] = ""
    grpc: Endpoint | None = None
    https: Endpoint | None = None


class Server(Features):
    """Settings of the gRPC server."""

    image_pull_spec: Image = ""
    endpoints_exposure: Annotated[list[Exposure], Doc("How the server is exposed.")] = []


class ClusterManagerSpec(Model):
    """The desired state of the hub."""

    deploy_option: Annotated[DeployOption | None, Doc(default={"mode": "Default"})] = None
    registration_image_pull_spec: Image = f"{_IMAGES}/registration"
    work_image_pull_spec: Image = f"{_IMAGES}/work"
    placement_image_pull_spec: Image = f"{_IMAGES}/placement"
    add_on_manager_image_pull_spec: Image = f"{_IMAGES}/addon-manager"
    registration_configuration: Registration | None = None
    work_configuration: Annotated[Work | None, Doc(default={"workDriver": "kube"})] = None
    placement_configuration: Features | None = None
    add_on_manager_configuration: Features | None = None
    server_configuration: Server | None = None
    node_placement: NodePlacement | None = None
    resource_requirement: ResourcePolicy | None = None


class ClusterManager(Object):
    """Describes a hub, for an operator to install."""

    spec: Annotated[ClusterManagerSpec | None, Doc(default={"deployOption": {"mode": "Default"}})] = None
    status: OperatorStatus | None = None


CLUSTER_MANAGERS = Resource(
    GROUP, "v1", "clustermanagers", "ClusterManager", ClusterManager, namespaced=False
)
