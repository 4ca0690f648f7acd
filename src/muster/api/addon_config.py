"""The configuration objects of add-ons: AddOnDeploymentConfig and AddOnTemplate."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.addon import DEFAULT_NAMESPACE, GROUP, SignerName, Subject
from muster.api.meta import Base64, Doc, Group, Model, Name, Object, ObjectNamespace, Resource
from muster.api.pods import NodePlacement, Resources
from muster.api.work import WorkSpec


class Variable(Model):
    """A variable to substitute in the add-on's template."""

    name: Annotated[str, Doc("The variable's name.", pattern="^[a-zA-Z_][_a-zA-Z0-9]*$", maxLength=255)]
    value: Annotated[str, Doc("The variable's value.", maxLength=1024)] = ""


class Proxy(Model):
    """The proxy that the add-on's agent uses."""

    http_proxy: Annotated[str, Doc("The proxy URL for HTTP requests.")] = ""
    https_proxy: Annotated[str, Doc("The proxy URL for HTTPS requests.")] = ""
    no_proxy: Annotated[str, Doc("Hosts to reach directly, separated by commas.")] = ""
    ca_bundle: Annotated[Base64, Doc("The CA certificates that verify the proxy.")] = ""


class Mirror(Model):
    """Rewrites image names."""

    mirror: Annotated[str, Doc("The registry to use.")]
    source: Annotated[str, Doc("The registry that it replaces; empty means any.")] = ""


class ContainerResources(Model):
    """Resource requests and limits for the matching containers."""

    container_id: Annotated[
        str,
        Doc("RESOURCE:NAME:CONTAINER, where * matches any."),
        Doc(pattern=r"^(deployments|daemonsets|statefulsets|replicasets|jobs|cronjobs|pods|\*):.+:.+$"),
    ] = field(name="containerID")
    resources: Resources = field()


class DeploymentConfigSpec(Model):
    """How the add-on's agent is deployed."""

    agent_install_namespace: Annotated[
        str,
        Doc(
            "The namespace of the add-on's agent.", pattern="^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$", maxLength=63
        ),
    ] = DEFAULT_NAMESPACE
    customized_variables: Annotated[
        list[Variable], Doc("Variables for the add-on's template.", keys=["name"])
    ] = []
    node_placement: NodePlacement | None = None
    proxy_config: Proxy | None = None
    registries: Annotated[list[Mirror], Doc("Image mirrors.")] = []
    resource_requirements: Annotated[
        list[ContainerResources], Doc("Resource requests and limits, by container.", keys=["containerID"])
    ] = []


class AddOnDeploymentConfig(Object):
    """Settings for deploying an add-on's agent: namespace, variables, scheduling, proxy and images."""

    spec: DeploymentConfigSpec


class SigningCA(Model):
    """The TLS Secret on the hub that holds the signer's key."""

    name: Name
    namespace: ObjectNamespace = ""


class CustomSigner(Model):
    """A certificate from the add-on's own CA."""

    signer_name: SignerName
    signing_ca: SigningCA = field(name="signingCA")
    subject: Subject | None = None


class ClusterPermission(Model):
    """Binds a ClusterRole in the managed cluster's namespace on the hub."""

    cluster_role_name: Annotated[str, Doc("The ClusterRole to bind.")]


class RoleRef(Model):
    """The role to bind."""

    api_group: Group
    kind: Annotated[str, Doc("Role or ClusterRole.")]
    name: Name


class NamespacePermission(Model):
    """Binds a role in one named namespace on the hub."""

    namespace: Annotated[str, Doc("The namespace of the binding.")]
    role_ref: RoleRef


class HubPermission(Model):
    """A permission of the add-on's agent on the hub."""

    type: Annotated[Literal["CurrentCluster", "SingleNamespace"], Doc("Which field is set.")]
    current_cluster: ClusterPermission | None = None
    single_namespace: NamespacePermission | None = None


class KubeClient(Model):
    """A credential for the hub's API server."""

    hub_permissions: Annotated[list[HubPermission], Doc("The permissions to grant to it.")] = []


class TemplateRegistration(Model):
    """A credential that the add-on's agent needs."""

    type: Annotated[Literal["KubeClient", "CustomSigner"], Doc("Which field is set.")]
    kube_client: KubeClient | None = None
    custom_signer: CustomSigner | None = None


class TemplateSpec(Model):
    """The add-on's agent and its credentials."""

    addon_name: Annotated[str, Doc("The name of the add-on.")]
    agent_spec: WorkSpec
    registration: Annotated[
        list[TemplateRegistration] | None, Doc("The credentials that the agent needs.")
    ] = None


class AddOnTemplate(Object):
    """The manifests of an add-on that needs no controller of its own. The hub renders them for each cluster."""

    spec: TemplateSpec


DEPLOYMENT_CONFIGS = Resource(
    GROUP, "v1alpha1", "addondeploymentconfigs", "AddOnDeploymentConfig", AddOnDeploymentConfig
)
TEMPLATES = Resource(GROUP, "v1alpha1", "addontemplates", "AddOnTemplate", AddOnTemplate, namespaced=False)
