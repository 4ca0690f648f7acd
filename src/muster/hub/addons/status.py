"""Pure: the parts of a ManagedClusterAddOn's status that the hub writes."""

from collections.abc import Callable

from msgspec.structs import replace

from muster.addon_templates.configs import (
    DEPLOYMENT_CONFIG_KIND,
    TEMPLATE_KIND,
    ConfigHashes,
    ConfigRef,
    desired_ref,
    revision,
)
from muster.api import addon as api
from muster.api.addon import AddOnStatus, ConfigInUse, ConfigKind, ManagedClusterAddOn, Registration, Subject
from muster.api.addon_config import TemplateSpec
from muster.api.conditions import find, merged
from muster.api.meta import Condition
from muster.api.reasons import addon as reasons
from muster.api.times import timestamp
from muster.pki.addons import template_subject, token_subject
from muster.pki.requests import SIGNER

# The supportedConfigs of a template add-on.
SUPPORTED_CONFIGS = [
    ConfigKind(resource, group) for group, resource in (DEPLOYMENT_CONFIG_KIND, TEMPLATE_KIND)
]


def with_conditions(status: AddOnStatus, *updates: Condition | None) -> AddOnStatus:
    return replace(status, conditions=merged(status.conditions, *filter(None, updates)))


def without_condition(status: AddOnStatus, type: str) -> AddOnStatus:
    return replace(
        status, conditions=[condition for condition in status.conditions if condition.type != type]
    )


def with_configs(
    status: AddOnStatus, hashes: ConfigHashes, generation: Callable[[ConfigRef], int]
) -> AddOnStatus:
    existing, entries = {desired_ref(entry): entry for entry in status.config_references}, []
    for ref, hash in hashes.items():
        old = existing.get(ref) or ConfigInUse(
            ref.resource, ref.group, name=ref.name, namespace=ref.namespace
        )
        observed = generation(ref) or old.last_observed_generation
        entries.append(replace(old, desired_config=revision(ref, hash), last_observed_generation=observed))
    return replace(status, config_references=entries)


def with_progress(status: AddOnStatus, progressing: Condition, *, restarted: bool = False) -> AddOnStatus:
    """Soak times and deadlines run from this condition's transition time, so a change of reason resets it too."""
    before = find(status.conditions, api.PROGRESSING)
    if restarted or (before and before.reason != progressing.reason):
        progressing = replace(progressing, last_transition_time=timestamp())
    if progressing.reason == reasons.COMPLETED:
        entries = [
            replace(entry, last_applied_config=entry.desired_config) for entry in status.config_references
        ]
        status = replace(status, config_references=entries)
    return with_conditions(status, progressing)


def registrations(addon: ManagedClusterAddOn, template: TemplateSpec) -> list[Registration]:
    cluster, subjects = addon.metadata.namespace, {}
    default = template_subject(cluster, addon.name)
    for registration in template.registration or []:
        if registration.type == "KubeClient":
            uses_token = addon.status.kube_client_driver == "token"
            subjects[SIGNER] = token_subject(cluster, addon.name) if uses_token else default
        elif (custom := registration.custom_signer) and custom.signer_name != SIGNER:
            given = custom.subject or default
            subject = Subject(given.user or default.user, given.groups, given.organization_unit)
            subjects.setdefault(custom.signer_name, subject)
    return [Registration(signer, subject) for signer, subject in subjects.items()]
