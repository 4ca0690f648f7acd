"""Approves the certificate requests of template add-ons, and signs those for a custom signer.

It watches those requests and their add-ons. The permitted subject comes from the template, never from the
add-on's status, which the cluster can write. A request that is not approved gets an annotation that says why.
"""

from muster.addon_templates.selection import template_in_use
from muster.api.addon import ADDON_LABEL, ADDONS, MANAGEMENT_ADDONS, ClusterManagementAddOn
from muster.api.addon_config import SigningCA
from muster.api.builtin import SECRETS, SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import CLUSTER_LABEL, CLUSTERS, HUB_NAMESPACE
from muster.api.meta import object_key
from muster.api.reasons.cluster import AUTO_APPROVED
from muster.errors import MusterError
from muster.hub.addons.config_cache import ConfigCache
from muster.hub.addons.owners import owner_of
from muster.hub.addons.status import registrations
from muster.kube.errors import KubeError
from muster.pki.addons import check_request, sign, template_subject
from muster.pki.authority import CertificatePair
from muster.pki.requests import NOT_APPROVED, SIGNER, IneligibleRequest, approve
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

RECHECK_SECONDS = 15  # Secrets are not watched.
_CA_NAMESPACES = HUB_NAMESPACE, f"{HUB_NAMESPACE}-hub"  # Ours, then the one that OCM's hub runs in.


def _addon_keys(request: SigningRequest) -> list[str]:
    labels = request.metadata.labels
    return [object_key(labels[ADDON_LABEL], labels[CLUSTER_LABEL])] if ADDON_LABEL in labels else []


class AddOnApprovalController(Controller):
    name = "addon-approval"

    def __init__(self, hub: Manager, store: ConfigCache) -> None:
        super().__init__()
        self._client, self._store = hub.client, store
        self._requests = self.watch(hub.informers.of(SIGNING_REQUESTS, label=CLUSTER_LABEL))
        by_addon = self._requests.index("add-on", _addon_keys)
        self._addons = self.watch(
            hub.informers.of(ADDONS),
            lambda addon: [request.name for request in by_addon[addon.key]],
            when=lambda addon: (addon.metadata.owner_references, addon.status.config_references),
        )
        self._managements = self.needs(hub.informers.of(MANAGEMENT_ADDONS))
        self._clusters = self.needs(hub.informers.of(CLUSTERS))
        store.notify(self, lambda _: ())  # Only to wait for its caches.

    async def reconcile(self, key: str) -> float | None:
        request = self._requests.get(key)
        if request is None or request.refusal or request.status.certificate:
            return None
        management = self._managements.get(request.metadata.labels.get(ADDON_LABEL, ""))
        if management is None or not management.has_template or management.manages_itself:
            return None
        try:
            ca_secret = self._validate(request, management)
            authority = await self._read_authority(ca_secret) if ca_secret else None
            certificate = self._sign(request, authority, ca_secret) if authority and ca_secret else None
        except KubeError:
            raise
        except MusterError as error:
            if request.metadata.annotations.get(NOT_APPROVED) != str(error):
                await self._requests.update(
                    request, {"metadata": {"annotations": {NOT_APPROVED: str(error)}}}
                )
            return None if isinstance(error, IneligibleRequest) else RECHECK_SECONDS
        if not request.approved:
            request = self._requests.observe(
                await approve(self._client, request, AUTO_APPROVED, "An add-on's own identity")
            )
        if certificate:
            await self._requests.update(request, {"status": {"certificate": certificate}}, "status")
        return None

    def _validate(self, request: SigningRequest, management: ClusterManagementAddOn) -> SigningCA | None:
        """Returns the Secret of a custom signer's CA. Raises Ineligible if retrying cannot help."""
        name, signer = request.metadata.labels[CLUSTER_LABEL], request.spec.signer_name
        cluster, addon = self._clusters.get(name), self._addons.get(management.name, name)
        if cluster is None or not cluster.spec.hub_accepts_client:
            raise MusterError("its cluster is not accepted")
        if addon is None or owner_of(addon, MANAGEMENT_ADDONS.kind) is None:
            raise IneligibleRequest("the add-on is not enabled on its cluster")
        template = template_in_use(self._store, addon, management)
        subjects = {
            registration.signer_name: registration.subject for registration in registrations(addon, template)
        }
        if (subject := subjects.get(signer)) is None:
            raise IneligibleRequest(f"the add-on's template has no registration with {signer}")
        check_request(
            request, name, addon.name, template_subject(name, addon.name) if signer == SIGNER else subject
        )
        for registration in template.registration or []:
            custom = registration.custom_signer
            if registration.type == "CustomSigner" and custom and custom.signer_name == signer != SIGNER:
                return custom.signing_ca
        return None

    async def _read_authority(self, ca_secret: SigningCA) -> CertificatePair:
        namespaces = [ca_secret.namespace] if ca_secret.namespace else _CA_NAMESPACES
        for namespace in namespaces:
            if secret := await self._client.find(SECRETS, ca_secret.name, namespace):
                return CertificatePair(secret.data.get("tls.crt", b""), secret.data.get("tls.key", b""))
        raise MusterError(f"the signer's CA, the Secret {namespaces[0]}/{ca_secret.name}, does not exist")

    def _sign(self, request: SigningRequest, authority: CertificatePair, ca_secret: SigningCA) -> bytes:
        try:
            return sign(request, authority)
        except MusterError as error:
            raise MusterError(f"the Secret {ca_secret.name} cannot sign: {error}") from None
