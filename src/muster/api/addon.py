"""Add-ons at their stored version, v1alpha1: ClusterManagementAddOn and ManagedClusterAddOn."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import (
    DNS_LABEL,
    Conditions,
    Doc,
    Group,
    InNamespace,
    Int64,
    Model,
    Name,
    Object,
    Plural,
    Resource,
)
from muster.api.rollout import RolloutStrategy

GROUP = "addon.open-cluster-management.io"
ADDON_LABEL = "open-cluster-management.io/addon-name"
DEFAULT_NAMESPACE = "open-cluster-management-agent-addon"
HOSTING_CLUSTER = f"{GROUP}/hosting-cluster-name"
HOOK_FINALIZER = f"{GROUP}/addon-pre-delete"
# On a ManagedClusterAddOn: "true" lets it go without its pre-delete hooks.
SKIP_HOOKS = "fleet.muster.dev/skip-pre-delete"

AVAILABLE = "Available"
CONFIGURED = "Configured"
PROGRESSING = "Progressing"
MANIFEST_APPLIED = "ManifestApplied"
REGISTRATION_APPLIED = "RegistrationApplied"
HOOK_COMPLETED = "HookManifestCompleted"
TOKEN_READY = "TokenInfrastructureReady"
STALLED = "Stalled"  # Ours, on an install progression.

ConfigGroup = Annotated[Group, Doc(default="")]
ConfigPlural = Annotated[Plural, Doc(minLength=1)]
ConfigName = Annotated[Name, Doc(minLength=1)]
SignerName = Annotated[
    str,
    Doc("Who signs the certificate.", pattern=r"^([a-z0-9][a-z0-9-]*[a-z0-9]\.)+[a-z]+\/[a-z0-9-\.]+$"),
    Doc(minLength=5, maxLength=571),
]
Driver = Annotated[Literal["csr", "token"] | None, Doc("How the add-on's agent gets its hub credential.")]
BY_KIND = Doc(keys=["group", "resource"])


class AddOnMeta(Model):
    """How the add-on is shown to people."""

    display_name: Annotated[str, Doc("Its name.")] = ""
    description: Annotated[str, Doc("What it does.")] = ""


class LegacyConfiguration(Model):
    """An older way to name a configuration object."""

    crd_name: Annotated[str, Doc("The name of its CRD.")] = ""
    cr_name: Name = ""
    last_observed_generation: Annotated[Int64, Doc("The generation last seen.")] = 0


class ConfigKind(Model):
    """A kind of configuration object."""

    resource: ConfigPlural
    group: ConfigGroup = ""


class Config(Model):
    """A configuration object."""

    resource: ConfigPlural
    name: ConfigName
    group: ConfigGroup = ""
    namespace: InNamespace = ""


class ConfigLocation(Model):
    """Where a configuration object is."""

    name: ConfigName
    namespace: InNamespace = ""


class ConfigRevision(ConfigLocation):
    """A configuration object, with one particular content."""

    spec_hash: Annotated[str, Doc("The hash of that content.")] = ""


class SupportedConfig(ConfigKind):
    """A kind of configuration that the add-on takes."""

    default_config: ConfigLocation | None = None


class InstallPlacement(Model):
    """A placement whose clusters get the add-on."""

    name: ConfigName
    namespace: Annotated[str, Doc("The placement's namespace.", minLength=1)]
    configs: Annotated[list[Config], Doc("Configuration for those clusters.")] = []
    rollout_strategy: Annotated[RolloutStrategy | None, Doc(default={"type": "All"})] = None


class InstallStrategy(Model):
    """Which clusters get the add-on."""

    type: Annotated[Literal["Manual", "Placements"], Doc("Chosen by hand, or by placements.")] = "Manual"
    placements: Annotated[list[InstallPlacement], Doc("The placements.", keys=["namespace", "name"])] = []


class BaseManagementSpec(Model):
    add_on_meta: AddOnMeta | None = None
    install_strategy: Annotated[InstallStrategy | None, Doc(default={"type": "Manual"})] = None


class ManagementSpec(BaseManagementSpec):
    """The add-on's description, configuration and installation."""

    add_on_configuration: LegacyConfiguration | None = None
    supported_configs: Annotated[list[SupportedConfig], Doc("The configuration that it takes."), BY_KIND] = []


class DesiredConfig(ConfigKind):
    """The configuration that is wanted of one kind."""

    desired_config: ConfigRevision | None = None


class ConfigProgress(DesiredConfig):
    """How far one kind of configuration has rolled out."""

    last_applied_config: ConfigRevision | None = None
    last_known_good_config: ConfigRevision | None = None


class InstallProgress(Model):
    """The rollout over one placement."""

    name: ConfigName
    namespace: Annotated[str, Doc("The placement's namespace.", minLength=1)]
    conditions: Conditions = []
    config_references: Annotated[list[ConfigProgress], Doc("Progress by kind of configuration.")] = []


class BaseManagementStatus(Model):
    install_progressions: Annotated[list[InstallProgress], Doc("Progress by placement.")] = []


class ManagementStatus(BaseManagementStatus):
    """How far the add-on has rolled out."""

    defaultconfig_references: Annotated[list[DesiredConfig], Doc("The default configuration.")] = []


class ClusterManagementAddOn(Object):
    """An add-on that the fleet offers."""

    spec: ManagementSpec
    status: ManagementStatus = field(default_factory=ManagementStatus)

    @property
    def manages_itself(self) -> bool:
        return self.metadata.annotations.get(f"{GROUP}/lifecycle", "addon-manager") != "addon-manager"

    @property
    def has_template(self) -> bool:
        return any((x.group, x.resource) == (GROUP, "addontemplates") for x in self.spec.supported_configs)

    @property
    def placements(self) -> list[InstallPlacement] | None:
        """None if it is installed by hand."""
        strategy = self.spec.install_strategy
        return strategy.placements if strategy and strategy.type == "Placements" else None


class BaseAddOnSpec(Model):
    """The add-on's settings on this cluster."""

    configs: Annotated[list[Config], Doc("Configuration that outranks the fleet's.")] = []


class AddOnSpec(BaseAddOnSpec):
    """The add-on's settings on this cluster."""

    install_namespace: Annotated[str, Doc("Where its agent runs.", pattern=DNS_LABEL, maxLength=63)] = (
        DEFAULT_NAMESPACE
    )


class BaseConfigInUse(DesiredConfig):
    """One kind of configuration on this cluster."""

    last_applied_config: ConfigRevision | None = None
    last_observed_generation: Annotated[Int64, Doc("The generation last seen.")] = 0


class ConfigInUse(BaseConfigInUse):
    """One kind of configuration on this cluster."""

    name: Annotated[ConfigName, Doc(required=True)] = ""
    namespace: InNamespace = ""


class HealthCheck(Model):
    """Who judges the add-on's health."""

    mode: Annotated[Literal["Lease", "Customized"], Doc("The agent by a lease, or the add-on.")] = "Lease"


class BaseSubject(Model):
    """Who the add-on's agent is on the hub."""

    user: Annotated[str, Doc("The user name.")] = ""
    groups: Annotated[list[str], Doc("The groups.")] = []


class Subject(BaseSubject):
    """The subject of the certificate."""

    organization_unit: Annotated[list[str], Doc("The organizational units.")] = []


class Registration(Model):
    """A certificate that the add-on's agent needs."""

    signer_name: SignerName
    subject: Subject | None = None


class RelatedObject(Model):
    """An object that belongs to the add-on."""

    group: Group
    resource: Plural
    name: Name
    namespace: InNamespace = ""


class BaseAddOnStatus(Model):
    conditions: Conditions = []
    add_on_meta: AddOnMeta | None = None
    health_check: HealthCheck | None = None
    namespace: Annotated[str, Doc("Where its agent runs.")] = ""
    related_objects: Annotated[list[RelatedObject], Doc("Objects that belong to it.")] = []
    supported_configs: Annotated[list[ConfigKind], Doc("The configuration that it takes."), BY_KIND] = []


class AddOnStatus(BaseAddOnStatus):
    """The add-on's state on this cluster."""

    add_on_configuration: LegacyConfiguration | None = None
    config_references: Annotated[list[ConfigInUse], Doc("The configuration in use.")] = []
    kube_client_driver: Driver = None
    registrations: Annotated[list[Registration], Doc("The credentials that its agent needs.")] = []


class ManagedClusterAddOn(Object):
    """An add-on on the managed cluster that this namespace is named after."""

    spec: AddOnSpec
    status: AddOnStatus = field(default_factory=AddOnStatus)

    @property
    def agent_namespace(self) -> str:
        return self.status.namespace or self.spec.install_namespace or DEFAULT_NAMESPACE


MANAGEMENT_ADDONS = Resource(
    GROUP, "v1alpha1", "clustermanagementaddons", "ClusterManagementAddOn", ClusterManagementAddOn, False
)
ADDONS = Resource(GROUP, "v1alpha1", "managedclusteraddons", "ManagedClusterAddOn", ManagedClusterAddOn)
