"""Gets an add-on a certificate or a token from the hub, and says whether a stored one will still do."""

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

# On a Secret: a `Record`, as JSON.
RECORD = "fleet.muster.dev/credential"
TOKEN_SECONDS = 365 * 86400


class Record(Model):
    version: int
    terms: str  # A hash of all that the credential was issued for.
    renew_at: str


class NotYet(MusterError):
    """The hub has yet to answer. Its text is the hub's reason, if it has given one."""


@dataclass(frozen=True)
class Need:
    """One Secret that an add-on should have."""

    addon: ManagedClusterAddOn
    signer: str
    subject: Subject
    by_token: bool
    hub: Connection

    @classmethod
    def of(cls, addon: ManagedClusterAddOn, registration: Registration, hub: Connection) -> "Need":
        subject = names.completed(registration, addon.metadata.namespace, addon.name)
        by_token = registration.signer_name == SIGNER and addon.status.kube_client_driver == "token"
        return cls(addon, registration.signer_name, subject, by_token, hub.anonymous())

    @property
    def key(self) -> str:
        return object_key(names.secret_name(self.addon.name, self.signer), self.addon.agent_namespace)

    @property
    def account_uid(self) -> str:
        ready = find(self.addon.status.conditions, TOKEN_READY)
        found = re.search(r"UID: ([^)]+)\)", ready.message) if ready and ready.status == "True" else None
        return found[1] if found and self.by_token else ""

    @property
    def terms(self) -> str:
        parts = self.signer, self.subject, self.by_token, self.account_uid, self.hub.cluster_entry()
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]

    def due(self, secret: Secret | None) -> float:
        """When the Secret must be renewed. 0 if it is not what is needed."""
        try:
            record = msgspec.json.decode(
                secret.metadata.annotations.get(RECORD, "") if secret else "", type=Record
            )
            renew_at = unix_time(record.renew_at)
        except (msgspec.DecodeError, ValueError):
            return 0
        data = secret.data if secret else {}
        whole = (
            data.get("token")
            if self.by_token
            else keys.is_pair(data.get("tls.crt", b""), data.get("tls.key", b""))
        )
        whole = whole and (self.signer != SIGNER or data.get("kubeconfig"))
        return renew_at if whole and (record.version, record.terms) == (1, self.terms) else 0


@dataclass(frozen=True)
class Issued:
    data: dict[str, bytes] = field(repr=False)
    record: Record


@dataclass(frozen=True)
class _Asked:
    terms: str
    request: str
    key: bytes = field(repr=False)


class Issuer:
    def __init__(self, requests: Informer[SigningRequest], seconds: int | None) -> None:
        self._requests, self._hub, self._seconds = requests, requests.client, seconds
        self._asked: dict[tuple[str, str], _Asked] = {}

    def forget(self, addon: str) -> None:
        self._asked = {key: each for key, each in self._asked.items() if key[0] != addon}

    async def issue(self, need: Need) -> Issued:
        """Raises NotYet while the hub has not answered. Asking again gives the same answer, until `forget`."""
        data, (start, end) = await (self._token(need) if need.by_token else self._certificate(need))
        data["cluster-name"] = need.addon.metadata.namespace.encode()
        if need.signer == SIGNER:
            user = (
                {"tokenFile": "token"}
                if need.by_token
                else {"client-certificate": "tls.crt", "client-key": "tls.key"}
            )
            data["kubeconfig"] = kubeconfig.render(
                need.hub, user, context="default-context", user_name="default-auth"
            )
        due = renewal_time(start, end, clock.now(), random.uniform(0.2, 0.25))
        return Issued(data, Record(1, need.terms, timestamp(due)))

    def stored(self, need: Need) -> None:
        self._asked.pop((need.addon.name, need.signer), None)

    async def _token(self, need: Need) -> tuple[dict[str, bytes], tuple[float, float]]:
        if not need.account_uid:
            raise NotYet
        path = SERVICE_ACCOUNTS.path(
            names.account_name(need.addon.name), need.addon.metadata.namespace, "token"
        )
        body = {"spec": {"expirationSeconds": self._seconds or TOKEN_SECONDS}}
        status = msgspec.json.decode(await self._hub.request("POST", path, body))["status"]
        return {"token": status["token"].encode()}, (clock.now(), unix_time(status["expirationTimestamp"]))

    async def _certificate(self, need: Need) -> tuple[dict[str, bytes], tuple[float, float]]:
        asked, request = self._asked.get((need.addon.name, need.signer)), None
        if asked and asked.terms == need.terms:
            request = self._requests.get(asked.request) or await self._hub.find(
                SIGNING_REQUESTS, asked.request
            )
        if asked is None or request is None:
            await self._ask(need)
            raise NotYet
        certificate = request.status.certificate
        if not certificate and not request.refusal:
            raise NotYet(request.metadata.annotations.get(NOT_APPROVED, ""))
        if request.refusal:  # It is not repeated until someone deletes it, as Kubernetes does after an hour.
            raise RequestRefused(
                f"the request {request.name} is {request.refusal.type}: {request.refusal.message}"
            )
        if not keys.is_pair(certificate, asked.key) or keys.lifetime(certificate)[1] <= clock.now():
            self.stored(need)
            raise RequestRefused(f"the certificate in {request.name} has expired, or is for another key")
        return {"tls.crt": certificate, "tls.key": asked.key}, keys.lifetime(certificate)

    async def _ask(self, need: Need) -> None:
        addon = need.addon
        own = [each for each in self._requests if each.metadata.labels.get(ADDON_LABEL) == addon.name]
        if sum(not each.status.certificate for each in own) >= MAX_OPEN_REQUESTS:
            raise MusterError(
                f"the hub has {MAX_OPEN_REQUESTS} unanswered requests for this add-on; delete them"
            )
        key = keys.new_key()
        try:
            body = names.new_request(
                addon.metadata.namespace, addon.name, need.signer, need.subject, key, self._seconds
            )
        except ValueError as error:
            raise MusterError(f"its subject cannot go in a certificate: {error}") from None
        request = await self._hub.create(SIGNING_REQUESTS, body)
        self._asked[addon.name, need.signer] = _Asked(need.terms, request.name, key)
