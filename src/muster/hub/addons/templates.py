"""Finds the template that an add-on uses on one cluster, and renders it."""

from muster.api.addon import ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.addon_config import AddOnDeploymentConfig, AddOnTemplate, TemplateSpec
from muster.api.cluster import ManagedCluster
from muster.errors import MusterError
from muster.hub.addons import configs
from muster.hub.addons.configs import DEPLOYMENT, TEMPLATE, Store, first_of, recorded
from muster.hub.addons.render import REGISTRIES, BadTemplate, Rendered, render


def template_in_use(
    store: Store, addon: ManagedClusterAddOn, management: ClusterManagementAddOn | None
) -> TemplateSpec:
    """A cluster's agent can write the status, so the template named there must really be this add-on's."""
    ref = first_of(recorded(addon.status.config_references), TEMPLATE)
    if ref is None:
        raise MusterError("no AddOnTemplate is configured for it")
    template = store.read(ref, AddOnTemplate).spec
    named = configs.refs(addon.spec.configs) + (configs.named_by(management) if management else [])
    if template.addon_name != addon.name and ref not in named:
        raise MusterError(f"{ref} is for the add-on {template.addon_name}")
    return template


def render_in_use(
    store: Store, addon: ManagedClusterAddOn, template: TemplateSpec, cluster: ManagedCluster
) -> Rendered:
    in_use = recorded(addon.status.config_references)
    ref = first_of(in_use, DEPLOYMENT)
    config = store.read(ref, AddOnDeploymentConfig).spec if ref else None
    try:
        return render(
            addon.name, cluster.name, template, config, cluster.metadata.annotations.get(REGISTRIES, "")
        )
    except BadTemplate as error:
        raise BadTemplate(f"{first_of(in_use, TEMPLATE)}: {error}") from None
