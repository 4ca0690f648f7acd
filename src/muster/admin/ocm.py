"""Detects an installation of OCM's own controllers, by its webhooks and leader leases."""

from muster.api.builtin import LEASES
from muster.api.meta import Document, Resource
from muster.api.times import unix_time
from muster.install.roles import ADMISSION_GROUP
from muster.kube.client import Client
from muster.pki.identity import stored_identity as stored_identity

VALIDATING = Resource(
    ADMISSION_GROUP,
    "v1",
    "validatingwebhookconfigurations",
    "ValidatingWebhookConfiguration",
    Document,
    False,
)
MUTATING = Resource(
    ADMISSION_GROUP, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", Document, False
)
# By exact name: add-ons have webhooks in the same domain, and those must stay.
WEBHOOKS = {
    "managedclustervalidators.admission.cluster.open-cluster-management.io": VALIDATING,
    "managedclustermutators.admission.cluster.open-cluster-management.io": MUTATING,
    "managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io": VALIDATING,
    "manifestworkvalidators.admission.work.open-cluster-management.io": VALIDATING,
}


async def ocm_webhooks(client: Client) -> list[tuple[Resource[Document], Document]]:
    return [(kind, found) for name, kind in WEBHOOKS.items() if (found := await client.find(kind, name))]


async def live_locks(client: Client, namespace: str, now: float) -> list[str]:
    """The unexpired leader Leases of OCM's controllers. They are named after the component, with `-lock`."""
    return [
        lease.key
        for lease in await client.list(LEASES, namespace)
        if lease.name.endswith("-lock")
        and lease.spec.holder_identity
        and lease.spec.renew_time
        and now < unix_time(lease.spec.renew_time) + lease.spec.lease_duration_seconds
    ]
