"""Obtains an add-on's certificate or token from the hub, and tells when a stored one must be renewed."""

import hashlib
import random
import re
from dataclasses import dataclass, field

import msgspec

from muster import clock
from muster.agent.registration.certificates import MAX_OPEN_REQUESTS, RequestRefused
from muster.agent.registration.rotation import renewal_time
from muster.api.addon import ADDON_LABEL, TOKEN_READY, ManagedClusterAddOn, Registration, Subject
from muster.api.builtin import SERVICE_ACCOUNTS, SIGNING_REQUESTS, Secret, SigningRequest
from muster.api.conditions import find
from muster.api.meta import Model, object_key
from muster.api.times import timestamp, unix_time
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.kubeconfig import Connection
from muster.pki import addons as names
from muster.pki import keys
from muster.pki.requests import NOT_APPROVED, SIGNER
from muster.runtime.informer import Informer

# On a Secret: a `CredentialRecord`, as JSON.
RECORD_ANNOTATION = "fleet.muster.dev/credential"
TOKEN_SECONDS = 365 * 86400


class CredentialRecord(Model):
    version: int
    spec_hash: str = msgspec.field(name="terms")  # Of everything that the credential was issued for.
    renew_at: str = msgspec.field()


class IssuancePending(MusterError):
    """The hub has not issued the credential yet."""

    def __init__(self, explanation: str = "") -> None:
        super().__init__(explanation or "the hub has not issued the credential yet")
        self.explanation = explanation  # The hub's, if it has declined to approve the request.


@dataclass(frozen=True)
class CredentialSpec:
    """One credential that an add-on should have in a Secret."""

    addon: ManagedClusterAddOn
    signer: str
    subject: Subject
    uses_token: bool
    hub: Connection

    @classmethod
    def of(cls, addon: ManagedClusterAddOn, registration: Registration, hub: Connection) -> "CredentialSpec":
        subject = names.subject_with_defaults(registration, addon.metadata.namespace, addon.name)
        uses_token = registration.signer_name == SIGNER and addon.status.kube_client_driver == "token"
        return cls(addon, registration.signer_name, subject, uses_token, hub.anonymous())

    @property
    def key(self) -> str:
        return object_key(names.secret_name(self.addon.name, self.signer), self.addon.agent_namespace)

    @property
    def account_uid(self) -> str:
        """OCM's API has no field for it: both hubs put it in this condition's message."""
        ready = find(self.addon.status.conditions, TOKEN_READY)
        found = re.search(r"UID: ([^)]+)\)", ready.message) if ready and ready.status == "True" else None
        return found[1] if found and self.uses_token else ""

    @property
    def spec_hash(self) -> str:
        parts = self.signer, self.subject, self.uses_token, self.account_uid, self.hub.cluster_entry()
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]

    def renew_at(self, secret: Secret | None) -> float:
        """The Unix time at which to renew the Secret. 0 if it is missing, damaged or for another spec."""
        try:
            record = msgspec.json.decode(
                secret.metadata.annotations.get(RECORD_ANNOTATION, "") if secret else "",
                type=CredentialRecord,
            )
            renew_at = unix_time(record.renew_at)
        except (msgspec.DecodeError, ValueError):
            return 0
        data = secret.data if secret else {}
        complete = (
            data.get("token")
            if self.uses_token
            else keys.is_pair(data.get("tls.crt", b""), data.get("tls.key", b""))
        )
        complete = complete and (self.signer != SIGNER or data.get("kubeconfig"))
        return renew_at if complete and (record.version, record.spec_hash) == (1, self.spec_hash) else 0


@dataclass(frozen=True)
class IssuedCredential:
    data: dict[str, bytes] = field(repr=False)
    record: CredentialRecord


@dataclass(frozen=True)
class _PendingRequest:
    spec_hash: str
    request: str
    key: bytes = field(repr=False)


class CredentialIssuer:
    def __init__(self, requests: Informer[SigningRequest], seconds: int | None) -> None:
        self._requests, self._hub, self._seconds = requests, requests.client, seconds
        self._pending: dict[tuple[str, str], _PendingRequest] = {}

    def forget(self, addon: str) -> None:
        self._pending = {key: pending for key, pending in self._pending.items() if key[0] != addon}

    async def issue(self, spec: CredentialSpec) -> IssuedCredential:
        """Raises IssuancePending until the hub answers. Further calls use the same request, until it is forgotten."""
        data, (start, end) = await (
            self._request_token(spec) if spec.uses_token else self._request_certificate(spec)
        )
        data["cluster-name"] = spec.addon.metadata.namespace.encode()
        if spec.signer == SIGNER:
            user = (
                {"tokenFile": "token"}
                if spec.uses_token
                else {"client-certificate": "tls.crt", "client-key": "tls.key"}
            )
            data["kubeconfig"] = kubeconfig.render(
                spec.hub, user, context="default-context", user_name="default-auth"
            )
        due = renewal_time(start, end, clock.now(), random.uniform(0.2, 0.25))
        return IssuedCredential(data, CredentialRecord(1, spec.spec_hash, timestamp(due)))

    def forget_request(self, spec: CredentialSpec) -> None:
        self._pending.pop((spec.addon.name, spec.signer), None)

    async def _request_token(self, spec: CredentialSpec) -> tuple[dict[str, bytes], tuple[float, float]]:
        if not spec.account_uid:
            raise IssuancePending
        path = SERVICE_ACCOUNTS.path(
            names.account_name(spec.addon.name), spec.addon.metadata.namespace, "token"
        )
        body = {"spec": {"expirationSeconds": self._seconds or TOKEN_SECONDS}}
        status = msgspec.json.decode(await self._hub.request("POST", path, body))["status"]
        return {"token": status["token"].encode()}, (clock.now(), unix_time(status["expirationTimestamp"]))

    async def _request_certificate(
        self, spec: CredentialSpec
    ) -> tuple[dict[str, bytes], tuple[float, float]]:
        pending, request = self._pending.get((spec.addon.name, spec.signer)), None
        if pending and pending.spec_hash == spec.spec_hash:
            request = self._requests.get(pending.request) or await self._hub.find(
                SIGNING_REQUESTS, pending.request
            )
        if pending is None or request is None:
            await self._create_request(spec)
            raise IssuancePending
        certificate = request.status.certificate
        if not certificate and not request.refusal:
            raise IssuancePending(request.metadata.annotations.get(NOT_APPROVED, ""))
        # No new request is made until this one is deleted, as Kubernetes does after an hour.
        if request.refusal:
            raise RequestRefused(
                f"the request {request.name} is {request.refusal.type}: {request.refusal.message}"
            )
        if not keys.is_pair(certificate, pending.key) or keys.validity_period(certificate)[1] <= clock.now():
            self.forget_request(spec)
            raise RequestRefused(f"the certificate in {request.name} has expired, or is for another key")
        return {"tls.crt": certificate, "tls.key": pending.key}, keys.validity_period(certificate)

    async def _create_request(self, spec: CredentialSpec) -> None:
        addon = spec.addon
        own = [
            request for request in self._requests if request.metadata.labels.get(ADDON_LABEL) == addon.name
        ]
        if sum(not request.status.certificate for request in own) >= MAX_OPEN_REQUESTS:
            raise MusterError(
                f"the hub has {MAX_OPEN_REQUESTS} unanswered requests for this add-on; delete them"
            )
        key = keys.new_key()
        try:
            body = names.new_request(
                addon.metadata.namespace, addon.name, spec.signer, spec.subject, key, self._seconds
            )
        except ValueError as error:
            raise MusterError(f"its subject cannot go in a certificate: {error}") from None
        request = await self._hub.create(SIGNING_REQUESTS, body)
        self._pending[addon.name, spec.signer] = _PendingRequest(spec.spec_hash, request.name, key)
