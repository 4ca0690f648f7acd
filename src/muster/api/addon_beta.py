"""The add-on kinds at v1beta1, which is served for other programs. Muster reads only the stored version."""

from dataclasses import replace
from typing import Annotated, Literal

from muster.api import addon
from muster.api.addon_config import DEPLOYMENT_CONFIGS as STORED_DEPLOYMENT_CONFIGS
from muster.api.meta import Doc, Model, Object


class ManagementSpec(addon.BaseManagementSpec):
    """The add-on's description, configuration and installation."""

    default_configs: Annotated[list[addon.Config], Doc("The default configuration."), addon.BY_KIND] = []


class ManagementStatus(addon.BaseManagementStatus):
    """The add-on's rollout progress."""

    default_config_references: Annotated[list[addon.DesiredConfig], Doc("The default configuration.")] = []


class ClusterManagementAddOn(Object):
    """Defines an add-on for the fleet: its configuration, and which clusters get it."""

    spec: ManagementSpec
    status: ManagementStatus | None = None


class Subject(addon.BaseSubject):
    """The subject of the certificate."""

    organization_units: Annotated[list[str], Doc("The organizational units.")] = []


class CustomSigner(Model):
    """A certificate from the add-on's own CA."""

    signer_name: addon.SignerName
    subject: Subject | None = None


class KubeClient(Model):
    """A credential for the hub's API server."""

    driver: addon.Driver = None
    subject: addon.BaseSubject | None = None


class Registration(Model):
    """A credential that the add-on's agent needs."""

    type: Annotated[Literal["kubeClient", "customSigner"], Doc("Which field is set.")]
    kube_client: KubeClient | None = None
    custom_signer: CustomSigner | None = None


class AddOnStatus(addon.BaseAddOnStatus):
    """The add-on's state on this cluster."""

    config_references: Annotated[list[addon.BaseConfigInUse], Doc("The configuration in use.")] = []
    registrations: Annotated[list[Registration], Doc("The credentials that the add-on's agent needs.")] = []


class ManagedClusterAddOn(Object):
    """Installs an add-on on the managed cluster that has the same name as this namespace."""

    spec: addon.BaseAddOnSpec
    status: AddOnStatus | None = None


MANAGEMENT_ADDONS = replace(addon.MANAGEMENT_ADDONS, version="v1beta1").seen_as(ClusterManagementAddOn)
ADDONS = replace(addon.ADDONS, version="v1beta1").seen_as(ManagedClusterAddOn)
DEPLOYMENT_CONFIGS = replace(STORED_DEPLOYMENT_CONFIGS, version="v1beta1")
