"""Private keys and certificates, as PEM."""

import hashlib
import warnings

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM


def new_key() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def fingerprint(key: PublicKeyTypes) -> str:
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def is_pair(certificate: bytes, key: bytes) -> bool:
    """Whether the certificate is for this private key. False if either is unreadable."""
    try:
        private = serialization.load_pem_private_key(key, password=None)
        return x509.load_pem_x509_certificate(certificate).public_key() == private.public_key()
    except (ValueError, TypeError):
        return False


def validity_period(chain: bytes) -> tuple[float, float]:
    """The Unix times between which every certificate of the chain is valid."""
    certificates = x509.load_pem_x509_certificates(chain)
    return (
        max(certificate.not_valid_before_utc for certificate in certificates).timestamp(),
        min(certificate.not_valid_after_utc for certificate in certificates).timestamp(),
    )


def subject(user: str, groups: tuple[str, ...] = ()) -> x509.Name:
    # X.509 limits a common name to 64 characters. Kubernetes does not, and a cluster's identity is often longer.
    with warnings.catch_warnings(action="ignore"):
        common = x509.NameAttribute(NameOID.COMMON_NAME, user, _validate=False)
    return x509.Name([*(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups), common])


def subject_of(signed: x509.Certificate | x509.CertificateSigningRequest) -> x509.Name:
    with warnings.catch_warnings(action="ignore"):  # About the length of the common name; see `subject`.
        return signed.subject


def users_and_groups(
    signed: x509.Certificate | x509.CertificateSigningRequest,
) -> tuple[list[str], list[str]]:
    """The common names and the organizations, which Kubernetes reads as user and groups."""
    name = subject_of(signed)
    users, groups = (
        [str(attribute.value) for attribute in name.get_attributes_for_oid(oid)]
        for oid in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)
    )
    return users, groups
