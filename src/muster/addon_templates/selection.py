"""Finds the template and deployment config that an add-on uses on one cluster, and renders them."""

from muster.addon_templates import configs
from muster.addon_templates.configs import DEPLOYMENT_CONFIG_KIND, TEMPLATE_KIND, ConfigRef
from muster.addon_templates.rendering import REGISTRIES, InvalidTemplate, RenderedAddOn, render
from muster.addon_templates.store import ConfigStore
from muster.api.addon import ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.addon_config import AddOnDeploymentConfig, AddOnTemplate, TemplateSpec
from muster.api.cluster import ManagedCluster
from muster.errors import MusterError


def template_ref(addon: ManagedClusterAddOn) -> ConfigRef | None:
    """The AddOnTemplate that the add-on's status names."""
    return configs.first_of_kind(configs.desired_hashes(addon.status.config_references), TEMPLATE_KIND)


def template_in_use(
    store: ConfigStore, addon: ManagedClusterAddOn, management: ClusterManagementAddOn | None
) -> TemplateSpec:
    """A cluster's agent can write the status, so the template named there is checked to be this add-on's."""
    ref = template_ref(addon)
    if ref is None:
        raise MusterError("no AddOnTemplate is configured for it")
    template = store.read(ref, AddOnTemplate).spec
    declared = configs.refs_of(addon.spec.configs) + (configs.all_refs(management) if management else [])
    if template.addon_name != addon.name and ref not in declared:
        raise MusterError(f"{ref} is for the add-on {template.addon_name}")
    return template


def render_for_cluster(
    store: ConfigStore, addon: ManagedClusterAddOn, template: TemplateSpec, cluster: ManagedCluster
) -> RenderedAddOn:
    ref = configs.first_of_kind(
        configs.desired_hashes(addon.status.config_references), DEPLOYMENT_CONFIG_KIND
    )
    config = store.read(ref, AddOnDeploymentConfig).spec if ref else None
    registries = cluster.metadata.annotations.get(REGISTRIES, "")
    try:
        return render(addon.name, cluster.name, template, config, registries)
    except InvalidTemplate as error:
        raise InvalidTemplate(f"{template_ref(addon)}: {error}") from None
