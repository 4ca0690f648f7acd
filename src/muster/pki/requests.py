"""Builds, validates and approves the requests with which a cluster's agent asks for a credential."""

from collections.abc import Iterable
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from muster.api.addon import ADDON_LABEL
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import ALL_CLUSTERS_GROUP, CLUSTER_LABEL, IDENTITY_PREFIX, ManagedCluster
from muster.api.join_request import JOIN_REQUESTS, JoinRequest
from muster.api.meta import Json
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden, NotFound
from muster.pki import keys
from muster.pki.users import agent_user, for_joining, token_user, without_joining

SIGNER = "kubernetes.io/kube-apiserver-client"
NOT_APPROVED = "fleet.muster.dev/not-approved"  # Annotation: why the hub has not approved the request.
APPROVED_FOR = (
    "fleet.muster.dev/approved-for"  # Annotation: the UID of the cluster that the approval counted for.
)
SIGNING_SECONDS = 10  # A signer takes well under a second.
NEVER_SIGNS = "If the hub signs no client certificates, as on EKS, join with `muster token --driver token`"
USAGES = ["digital signature", "key encipherment", "client auth"]

Request = SigningRequest | JoinRequest


class IneligibleRequest(MusterError):
    """The request asks for something other than one cluster's identity."""


def new_request(cluster: str, agent: str, key: bytes, seconds: int | None = None) -> Json:
    """Builds the request. Its name is derived from the key, so a retry after a crash creates no duplicate."""
    private = keys.load_key(key)
    subject = keys.subject(agent_user(cluster, agent), (f"{IDENTITY_PREFIX}{cluster}", ALL_CLUSTERS_GROUP))
    pem = x509.CertificateSigningRequestBuilder(subject).sign(private, hashes.SHA256()).public_bytes(keys.PEM)
    return SIGNING_REQUESTS.body(
        f"{cluster}-{keys.fingerprint(private.public_key())[:10]}",
        metadata={"labels": {CLUSTER_LABEL: cluster}},
        spec={"request": pem, "signerName": SIGNER, "usages": USAGES, "expirationSeconds": seconds},
    )


def new_join_request(cluster: str, agent: str, key: bytes, username: str) -> Json:
    public = keys.load_key(key).public_key()
    pem = public.public_bytes(keys.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
    return JOIN_REQUESTS.body(
        f"{cluster}-token-{keys.fingerprint(public)[:10]}",
        metadata={"labels": {CLUSTER_LABEL: cluster}},
        spec={"clusterName": cluster, "agent": agent, "publicKey": pem, "username": username},
    )


def public_key_of(request: JoinRequest) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        key = serialization.load_pem_public_key(request.spec.public_key.encode())
        if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1):
            return key
    raise IneligibleRequest("its key is not a P-256 public key in PEM")


def is_for_cluster(request: Request) -> bool:
    """Whether the request is for a cluster's own agent, and not for an add-on."""
    return CLUSTER_LABEL in request.metadata.labels and ADDON_LABEL not in request.metadata.labels


def read_request(request: SigningRequest) -> x509.CertificateSigningRequest:
    if request.spec.request.count(b"-----BEGIN") > 1:  # The signer might not pick the one that was checked.
        raise IneligibleRequest("it holds more than one PEM block")
    try:
        parsed = x509.load_pem_x509_csr(request.spec.request)
        _ = keys.users_and_groups(parsed), parsed.extensions  # These are decoded lazily.
    except (
        ValueError,
        TypeError,
        x509.InvalidVersion,
        x509.DuplicateExtension,
        x509.UnsupportedGeneralNameType,
    ):
        raise IneligibleRequest("it is not a readable certificate request") from None
    return parsed


def requested_user(request: Request) -> str:
    """The agent identity that a cluster's request asks for. Raises Ineligible if it asks for anything more."""
    if isinstance(request, JoinRequest):
        return token_user(request.spec.cluster_name, request.spec.agent, public_key_of(request))
    cluster = request.metadata.labels.get(CLUSTER_LABEL)
    if not cluster:
        raise IneligibleRequest("it names no cluster")
    if request.spec.signer_name != SIGNER:
        raise IneligibleRequest(f"its signer is not {SIGNER}")
    if "client auth" not in request.spec.usages or not set(request.spec.usages) <= set(USAGES):
        raise IneligibleRequest("its usages are not those of a client certificate")
    parsed = read_request(request)
    users, groups = keys.users_and_groups(parsed)
    if len(parsed.extensions) > 0:
        raise IneligibleRequest("it asks for extensions, such as alternative names")
    if set(groups) - {ALL_CLUSTERS_GROUP} != {f"{IDENTITY_PREFIX}{cluster}"}:
        raise IneligibleRequest(f"its groups are not those of the cluster {cluster}")
    agent = users[0].rpartition(":")[2] if users else ""
    if not agent or users != [agent_user(cluster, agent)]:
        raise IneligibleRequest(f"its common name is not {agent_user(cluster, 'AGENT')}")
    user = users[0]
    if user not in (request.spec.username, without_joining(user)):
        try:
            is_own = user == for_joining(user, parsed.public_key())
        except (ValueError, UnsupportedAlgorithm):
            is_own = False
        if not is_own:
            raise IneligibleRequest("its common name is that of a joining with another key")
    return user


def asks_for(request: Request, user: str) -> bool:
    try:
        return requested_user(request) == user
    except IneligibleRequest:
        return False


def last_approved(cluster: ManagedCluster, requests: Iterable[SigningRequest]) -> list[SigningRequest]:
    """The request to join that was approved last for this cluster. Several if approved in the same second."""
    approvals: list[tuple[str, SigningRequest]] = []
    for request in filter(is_for_cluster, requests):
        if request.metadata.annotations.get(APPROVED_FOR, cluster.metadata.uid) != cluster.metadata.uid:
            continue
        with suppress(IneligibleRequest):
            if request.approved and requested_user(request) != request.spec.username:
                approvals.append((approval_time(request), request))
    # An approval from before the cluster was created was for an earlier cluster of the same name.
    latest = max([cluster.metadata.creation_timestamp or "", *(when for when, _ in approvals)])
    return [request for when, request in approvals if when == latest]


def approval_time(request: SigningRequest) -> str:
    """The approver's clock may be behind the server's."""
    times = [entry.last_update_time for entry in request.status.conditions if entry.type == "Approved"]
    return max(time or "" for time in [*times, request.metadata.creation_timestamp])


def is_unsigned(request: SigningRequest) -> bool:
    return request.approved and not request.refusal and not request.status.certificate


async def list_requests(hub: Client, cluster: str) -> list[Request]:
    """The requests of a cluster's agents, with either driver."""
    selector = f"{CLUSTER_LABEL}={cluster}"
    requests: list[Request] = [*await hub.list(SIGNING_REQUESTS, labels=selector)]
    with suppress(NotFound, Forbidden):  # OCM's hub, or a role that is written for it.
        requests += await hub.list(JOIN_REQUESTS, labels=selector)
    return list(filter(is_for_cluster, requests))


async def approve(client: Client, request: SigningRequest, reason: str, message: str) -> SigningRequest:
    approved = {"type": "Approved", "status": "True", "reason": reason, "message": message}
    conditions = [*request.status.conditions, approved | {"lastUpdateTime": timestamp()}]
    return await client.update(SIGNING_REQUESTS, request, {"status": {"conditions": conditions}}, "approval")
