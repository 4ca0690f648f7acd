"""Add-ons at their stored version, v1alpha1: ClusterManagementAddOn and ManagedClusterAddOn."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import (
    DNS_LABEL,
    Conditions,
    Doc,
    Group,
    Int64,
    Model,
    Name,
    Object,
    ObjectNamespace,
    Plural,
    Resource,
)
from muster.api.rollout import RolloutStrategy

GROUP = "addon.open-cluster-management.io"
ADDON_LABEL = "open-cluster-management.io/addon-name"
DEFAULT_NAMESPACE = "open-cluster-management-agent-addon"
HOSTING_CLUSTER = f"{GROUP}/hosting-cluster-name"
# On a ManagedClusterAddOn: its deletion takes its data along. The hub removes it once the works say so.
DELETE_DATA_FINALIZER = "fleet.muster.dev/delete-data"
HOOK_FINALIZER = f"{GROUP}/addon-pre-delete"
# On a ManagedClusterAddOn: "true" lets its deletion skip the pre-delete hooks.
SKIP_HOOKS = "fleet.muster.dev/skip-pre-delete"
# On a Secret: the hub and cluster that it is a credential for. An agent touches only those with its own value.
CREDENTIAL_LABEL = "fleet.muster.dev/addon-credential"
# v1beta1 requires a name for each supported kind of config. This one means that the kind has no default.
NO_DEFAULT = "__reserved_no_default__"
# The Secret on the hub that holds the CA and port of the conversion webhook.
WEBHOOK_SECRET = "muster-addon-webhook"

AVAILABLE = "Available"
CONFIGURED = "Configured"
PROGRESSING = "Progressing"
MANIFEST_APPLIED = "ManifestApplied"
HOSTING_MANIFEST_APPLIED = "HostingManifestApplied"
REGISTRATION_APPLIED = "RegistrationApplied"
HOOK_COMPLETED = "HookManifestCompleted"
TOKEN_READY = "TokenInfrastructureReady"
TOKEN_REFRESHED = "TokenRefreshed"
# Condition types that OCM does not have.
HOOK_FAILED = "HookFailed"
STALLED = "Stalled"  # On an install progression.

ConfigGroup = Annotated[Group, Doc(default="")]
ConfigPlural = Annotated[Plural, Doc(minLength=1)]
ConfigName = Annotated[Name, Doc(minLength=1)]
SignerName = Annotated[
    str,
    Doc("The signer of the certificate.", pattern=r"^([a-z0-9][a-z0-9-]*[a-z0-9]\.)+[a-z]+\/[a-z0-9-\.]+$"),
    Doc(minLength=5, maxLength=571),
]
Driver = Annotated[Literal["csr", "token"] | None, Doc("How the add-on's agent gets its hub credential.")]
BY_KIND = Doc(keys=["group", "resource"])


class AddOnMeta(Model):
    """The add-on's display name and description."""

    display_name: Annotated[str, Doc("The name to show in user interfaces.")] = ""
    description: Annotated[str, Doc("What the add-on does.")] = ""


class LegacyConfiguration(Model):
    """A deprecated reference to a configuration object."""

    crd_name: Annotated[str, Doc("The name of the object's CRD.")] = ""
    cr_name: Name = ""
    last_observed_generation: Annotated[Int64, Doc("The object's last observed generation.")] = 0


class ConfigKind(Model):
    """A kind of configuration object."""

    resource: ConfigPlural
    group: ConfigGroup = ""


class Config(Model):
    """A reference to a configuration object."""

    resource: ConfigPlural
    name: ConfigName
    group: ConfigGroup = ""
    namespace: ObjectNamespace = ""


class ConfigLocation(Model):
    """The name and namespace of a configuration object."""

    name: ConfigName
    namespace: ObjectNamespace = ""


class ConfigRevision(ConfigLocation):
    """A configuration object at one version of its spec."""

    spec_hash: Annotated[str, Doc("The hash of the object's spec.")] = ""


class SupportedConfig(ConfigKind):
    """A kind of configuration that the add-on supports."""

    default_config: ConfigLocation | None = None


class InstallPlacement(Model):
    """A Placement whose selected clusters get the add-on."""

    name: ConfigName
    namespace: Annotated[str, Doc("The Placement's namespace.", minLength=1)]
    configs: Annotated[list[Config], Doc("Overrides the defaults on the selected clusters.")] = []
    rollout_strategy: Annotated[RolloutStrategy | None, Doc(default={"type": "All"})] = None


class InstallStrategy(Model):
    """Which clusters get the add-on."""

    type: Annotated[Literal["Manual", "Placements"], Doc("Manual, or by Placements.")] = "Manual"
    placements: Annotated[
        list[InstallPlacement], Doc("The Placements to install by.", keys=["namespace", "name"])
    ] = []


class BaseManagementSpec(Model):
    add_on_meta: AddOnMeta | None = None
    install_strategy: Annotated[InstallStrategy | None, Doc(default={"type": "Manual"})] = None


class ManagementSpec(BaseManagementSpec):
    """The add-on's description, configuration and installation."""

    add_on_configuration: LegacyConfiguration | None = None
    supported_configs: Annotated[
        list[SupportedConfig], Doc("The kinds of configuration that the add-on supports."), BY_KIND
    ] = []


class DesiredConfig(ConfigKind):
    """The desired configuration object of one kind."""

    desired_config: ConfigRevision | None = None


class ConfigProgress(DesiredConfig):
    """The rollout progress of one configuration object."""

    last_applied_config: ConfigRevision | None = None
    last_known_good_config: ConfigRevision | None = None


class InstallProgress(Model):
    """The rollout progress on one Placement's clusters."""

    name: ConfigName
    namespace: Annotated[str, Doc("The Placement's namespace.", minLength=1)]
    conditions: Conditions = []
    config_references: Annotated[list[ConfigProgress], Doc("The progress of each configuration object.")] = []


class BaseManagementStatus(Model):
    install_progressions: Annotated[list[InstallProgress], Doc("The progress on each Placement.")] = []


class ManagementStatus(BaseManagementStatus):
    """The add-on's rollout progress."""

    defaultconfig_references: Annotated[list[DesiredConfig], Doc("The default configuration.")] = []


class ClusterManagementAddOn(Object):
    """Defines an add-on for the fleet: its configuration, and which clusters get it."""

    spec: ManagementSpec
    status: ManagementStatus = field(default_factory=ManagementStatus)

    @property
    def manages_itself(self) -> bool:
        return self.metadata.annotations.get(f"{GROUP}/lifecycle", "addon-manager") != "addon-manager"

    @property
    def has_template(self) -> bool:
        return any(
            (kind.group, kind.resource) == (GROUP, "addontemplates") for kind in self.spec.supported_configs
        )

    @property
    def placements(self) -> list[InstallPlacement] | None:
        """None if the install strategy is Manual."""
        strategy = self.spec.install_strategy
        return strategy.placements if strategy and strategy.type == "Placements" else None


class BaseAddOnSpec(Model):
    """The add-on's settings on this cluster."""

    configs: Annotated[list[Config], Doc("Overrides the ClusterManagementAddOn's configuration.")] = []


class AddOnSpec(BaseAddOnSpec):
    """The add-on's settings on this cluster."""

    install_namespace: Annotated[
        str, Doc("The namespace of the add-on's agent.", pattern=DNS_LABEL, maxLength=63)
    ] = DEFAULT_NAMESPACE


class BaseConfigInUse(DesiredConfig):
    """A configuration object that is in use on this cluster."""

    last_applied_config: ConfigRevision | None = None
    last_observed_generation: Annotated[Int64, Doc("The object's last observed generation.")] = 0


class ConfigInUse(BaseConfigInUse):
    """A configuration object that is in use on this cluster."""

    name: Annotated[ConfigName, Doc(required=True)] = ""
    namespace: ObjectNamespace = ""


class HealthCheck(Model):
    """How the add-on's health is checked."""

    mode: Annotated[
        Literal["Lease", "Customized"],
        Doc("Lease: the cluster's agent checks a Lease. Customized: the add-on's manager reports."),
    ] = "Lease"


class BaseSubject(Model):
    """The identity of the add-on's agent on the hub."""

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
    namespace: ObjectNamespace = ""


class BaseAddOnStatus(Model):
    conditions: Conditions = []
    add_on_meta: AddOnMeta | None = None
    health_check: HealthCheck | None = None
    namespace: Annotated[str, Doc("The namespace of the add-on's agent.")] = ""
    related_objects: Annotated[list[RelatedObject], Doc("Objects that belong to the add-on.")] = []
    supported_configs: Annotated[
        list[ConfigKind], Doc("The kinds of configuration that the add-on supports."), BY_KIND
    ] = []


class AddOnStatus(BaseAddOnStatus):
    """The add-on's state on this cluster."""

    add_on_configuration: LegacyConfiguration | None = None
    config_references: Annotated[list[ConfigInUse], Doc("The configuration in use.")] = []
    kube_client_driver: Driver = None
    registrations: Annotated[list[Registration], Doc("The credentials that the add-on's agent needs.")] = []


class ManagedClusterAddOn(Object):
    """Installs an add-on on the managed cluster that has the same name as this namespace."""

    spec: AddOnSpec
    status: AddOnStatus = field(default_factory=AddOnStatus)

    @property
    def agent_namespace(self) -> str:
        return self.status.namespace or self.spec.install_namespace or DEFAULT_NAMESPACE


MANAGEMENT_ADDONS = Resource(
    GROUP, "v1alpha1", "clustermanagementaddons", "ClusterManagementAddOn", ClusterManagementAddOn, False
)
ADDONS = Resource(GROUP, "v1alpha1", "managedclusteraddons", "ManagedClusterAddOn", ManagedClusterAddOn)
