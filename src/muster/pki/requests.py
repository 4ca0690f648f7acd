"""Builds, validates and approves the CertificateSigningRequest of a cluster's agent."""

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from muster.api.addon import ADDON_LABEL
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import ALL_CLUSTERS_GROUP, CLUSTER_LABEL, IDENTITY_PREFIX
from muster.api.meta import Json
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.kube.client import Client
from muster.pki import keys

SIGNER = "kubernetes.io/kube-apiserver-client"
NOT_APPROVED = "fleet.muster.dev/not-approved"  # Annotation: why the hub has not approved the request.
USAGES = ["digital signature", "key encipherment", "client auth"]


class IneligibleRequest(MusterError):
    """The request asks for something other than one cluster's identity."""


def agent_user(cluster: str, agent: str) -> str:
    return f"{IDENTITY_PREFIX}{cluster}:{agent}"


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


def is_for_cluster(request: SigningRequest) -> bool:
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


def requested_user(request: SigningRequest) -> str:
    """The agent identity that a cluster's request asks for. Raises Ineligible if it asks for anything more."""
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
    return users[0]


async def approve(client: Client, request: SigningRequest, reason: str, message: str) -> SigningRequest:
    approved = {"type": "Approved", "status": "True", "reason": reason, "message": message}
    conditions = [*request.status.conditions, approved | {"lastUpdateTime": timestamp()}]
    return await client.update(SIGNING_REQUESTS, request, {"status": {"conditions": conditions}}, "approval")
