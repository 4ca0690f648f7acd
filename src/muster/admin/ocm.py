"""Detects an installation of OCM's own controllers, by its webhooks and leader leases."""

from muster.api.builtin import LEASES
from muster.api.meta import Document, Resource
from muster.api.times import unix_time
from muster.install.process_rbac import ADMISSION_GROUP
from muster.kube.client import Client

VALIDATING_WEBHOOKS = Resource(
    ADMISSION_GROUP,
    "v1",
    "validatingwebhookconfigurations",
    "ValidatingWebhookConfiguration",
    Document,
    False,
)
MUTATING_WEBHOOKS = Resource(
    ADMISSION_GROUP, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", Document, False
)
# By exact name: add-ons have webhooks in the same domain, and those must stay.
OCM_WEBHOOKS = {
    "managedclustervalidators.admission.cluster.open-cluster-management.io": VALIDATING_WEBHOOKS,
    "managedclustermutators.admission.cluster.open-cluster-management.io": MUTATING_WEBHOOKS,
    "managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io": VALIDATING_WEBHOOKS,
    "manifestworkvalidators.admission.work.open-cluster-management.io": VALIDATING_WEBHOOKS,
}


async def ocm_webhooks(client: Client) -> list[tuple[Resource[Document], Document]]:
    return [(kind, found) for name, kind in OCM_WEBHOOKS.items() if (found := await client.find(kind, name))]


async def active_ocm_leases(client: Client, namespace: str, now: float) -> list[str]:
    """The unexpired leader Leases of OCM's controllers. They are named after the component, with `-lock`."""
    return [
        lease.key
        for lease in await client.list(LEASES, namespace)
        if lease.name.endswith("-lock")
        and lease.spec.holder_identity
        and lease.spec.renew_time
        and now < unix_time(lease.spec.renew_time) + lease.spec.lease_duration_seconds
    ]
