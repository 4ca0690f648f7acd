"""An add-on's identity on the hub: its names, and the creation, validation and signing of its requests."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from muster import clock
from muster.api.addon import ADDON_LABEL, GROUP, Registration, Subject
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import ACCOUNTS_GROUP, CLUSTER_LABEL, IDENTITY_PREFIX
from muster.api.meta import Json
from muster.errors import MusterError
from muster.pki import keys
from muster.pki.authority import CertificatePair
from muster.pki.requests import SIGNER, USAGES, IneligibleRequest, read_request
from muster.pki.users import cluster_of

CUSTOM_SIGNER_LIFETIME = timedelta(hours=24)


def cluster_group(cluster: str, addon: str) -> str:
    """The group that only this cluster's instance of the add-on is in."""
    return f"{IDENTITY_PREFIX}cluster:{cluster}:addon:{addon}"


def template_subject(cluster: str, addon: str) -> Subject:
    group = cluster_group(cluster, addon)
    return Subject(f"{group}:agent:{addon}-agent", [group, f"{IDENTITY_PREFIX}addon:{addon}"])


def account_name(addon: str) -> str:
    return f"{addon}-agent"


def token_subject(cluster: str, addon: str) -> Subject:
    return Subject(f"system:serviceaccount:{cluster}:{account_name(addon)}")


def subject_with_defaults(registration: Registration, cluster: str, addon: str) -> Subject:
    """The subject to request, with defaults for the fields that the registration omits."""
    given, group = registration.subject or Subject(), cluster_group(cluster, addon)
    groups = given.groups or ([group] if registration.signer_name == SIGNER else [])
    return Subject(given.user or f"{group}:agent:{addon}", groups, given.organization_unit)


def secret_name(addon: str, signer: str) -> str:
    return (
        f"{addon}-hub-kubeconfig" if signer == SIGNER else f"{addon}-{signer.replace('/', '-')}-client-cert"
    )


def new_request(
    cluster: str, addon: str, signer: str, subject: Subject, key: bytes, seconds: int | None = None
) -> Json:
    units = [x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in subject.organization_unit]
    name = x509.Name([*units, *keys.subject(subject.user, tuple(subject.groups))])
    builder = x509.CertificateSigningRequestBuilder(name).add_extension(
        _alternative_name(addon), critical=False
    )
    pem = builder.sign(keys.load_key(key), hashes.SHA256()).public_bytes(keys.PEM)
    metadata = {
        "generateName": f"addon-{cluster}-{addon}-",
        "labels": {CLUSTER_LABEL: cluster, ADDON_LABEL: addon},
    }
    spec = {"request": pem, "signerName": signer, "usages": USAGES, "expirationSeconds": seconds}
    return SIGNING_REQUESTS.body("", metadata=metadata, spec=spec)


def check_request(request: SigningRequest, cluster: str, addon: str, subject: Subject) -> None:
    """Raises Ineligible unless that cluster's agent requests this subject and nothing more."""
    spec, agents = request.spec, f"{IDENTITY_PREFIX}{cluster}"
    if cluster_of(spec.username) != cluster or not {agents, ACCOUNTS_GROUP} & set(spec.groups):
        raise IneligibleRequest(f"it does not come from the agent of {cluster}")
    if not set(spec.usages) <= {*USAGES, *([] if spec.signer_name == SIGNER else ["server auth"])}:
        raise IneligibleRequest("its usages are not those of a client certificate")
    parsed = read_request(request)
    users, groups = keys.users_and_groups(parsed)
    if users != [subject.user]:
        raise IneligibleRequest(f"its common name is not {subject.user}")
    # Older agents add the group that every user is in anyway.
    if set(groups) - {"system:authenticated"} != set(subject.groups) - {"system:authenticated"}:
        raise IneligibleRequest(f"its groups are not {', '.join(subject.groups) or 'empty'}")
    units = {
        attribute.value
        for attribute in keys.subject_of(parsed).get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    }
    if units != set(subject.organization_unit):
        raise IneligibleRequest("its organizational units are not the template's")
    if any(extension.value != _alternative_name(addon) for extension in parsed.extensions):
        raise IneligibleRequest(f"it asks for extensions other than the name {addon}.{GROUP}")
    if not parsed.is_signature_valid:
        raise IneligibleRequest("it is not signed by its own key")


def sign(request: SigningRequest, authority: CertificatePair) -> bytes:
    """Issues a certificate for a request that has passed `check_request`. The CA's key may be RSA or ECDSA."""
    try:
        issuer = x509.load_pem_x509_certificate(authority.certificate)
        key = serialization.load_pem_private_key(authority.key, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise MusterError(
            "its tls.crt and tls.key are not a certificate and an unencrypted key in PEM"
        ) from None
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise MusterError("its key is neither RSA nor ECDSA")
    if key.public_key() != issuer.public_key():
        raise MusterError("its tls.key does not belong to its tls.crt")
    parsed, now = read_request(request), datetime.fromtimestamp(clock.now(), UTC)
    if issuer.not_valid_after_utc <= now:
        raise MusterError("its certificate has expired")
    usages = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
    builder = (
        x509.CertificateBuilder(
            issuer.subject, keys.subject_of(parsed), parsed.public_key(), x509.random_serial_number()
        )
        .not_valid_before(now - timedelta(minutes=5))  # For peers whose clocks are behind.
        .not_valid_after(min(now + CUSTOM_SIGNER_LIFETIME, issuer.not_valid_after_utc))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    )
    for extension in parsed.extensions:
        builder = builder.add_extension(extension.value, critical=False)
    for extension in issuer.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            signer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
            builder = builder.add_extension(signer, critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(keys.PEM)


def _alternative_name(addon: str) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName([x509.DNSName(f"{addon}.{GROUP}")])
