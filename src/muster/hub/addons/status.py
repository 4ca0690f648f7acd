"""Pure: the parts of a ManagedClusterAddOn's status that the hub writes."""

from collections.abc import Callable

from msgspec.structs import replace

from muster.api import addon as api
from muster.api.addon import AddOnStatus, ConfigInUse, ConfigKind, ManagedClusterAddOn, Registration, Subject
from muster.api.addon_config import TemplateSpec
from muster.api.conditions import find, merged
from muster.api.meta import Condition
from muster.api.times import timestamp
from muster.hub.addons.configs import DEPLOYMENT, TEMPLATE, Ref, Revisions, ref_of, revision
from muster.hub.addons.health import COMPLETED
from muster.pki.addons import template_subject, token_subject
from muster.pki.requests import SIGNER

SUPPORTED = [ConfigKind(resource, group) for group, resource in (DEPLOYMENT, TEMPLATE)]


def with_conditions(status: AddOnStatus, *updates: Condition | None) -> AddOnStatus:
    return replace(status, conditions=merged(status.conditions, *filter(None, updates)))


def without_condition(status: AddOnStatus, type: str) -> AddOnStatus:
    return replace(status, conditions=[each for each in status.conditions if each.type != type])


def with_configs(status: AddOnStatus, configs: Revisions, generation: Callable[[Ref], int]) -> AddOnStatus:
    earlier, entries = {ref_of(each): each for each in status.config_references}, []
    for ref, hash in configs.items():
        old = earlier.get(ref) or ConfigInUse(ref.resource, ref.group, name=ref.name, namespace=ref.namespace)
        seen = generation(ref) or old.last_observed_generation
        entries.append(replace(old, desired_config=revision(ref, hash), last_observed_generation=seen))
    return replace(status, config_references=entries)


def with_progress(status: AddOnStatus, verdict: Condition, *, restarted: bool = False) -> AddOnStatus:
    """Soak times and deadlines run from this condition's transition, so every new outcome counts as one."""
    before = find(status.conditions, api.PROGRESSING)
    if restarted or (before and before.reason != verdict.reason):
        verdict = replace(verdict, last_transition_time=timestamp())
    if verdict.reason == COMPLETED:
        entries = [
            replace(each, last_applied_config=each.desired_config) for each in status.config_references
        ]
        status = replace(status, config_references=entries)
    return with_conditions(status, verdict)


def registrations(addon: ManagedClusterAddOn, template: TemplateSpec) -> list[Registration]:
    cluster, found = addon.metadata.namespace, {}
    default = template_subject(cluster, addon.name)
    for each in template.registration or []:
        if each.type == "KubeClient":
            by_token = addon.status.kube_client_driver == "token"
            found[SIGNER] = token_subject(cluster, addon.name) if by_token else default
        elif (custom := each.custom_signer) and custom.signer_name != SIGNER:
            given = custom.subject or default
            subject = Subject(given.user or default.user, given.groups, given.organization_unit)
            found.setdefault(custom.signer_name, subject)
    return [Registration(signer, subject) for signer, subject in found.items()]
