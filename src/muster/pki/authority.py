"""Creates certificate authorities, and issues certificates with them."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID

from muster.pki import keys

TEN_YEARS = 10 * 365 * 86400


@dataclass(frozen=True)
class CertificatePair:
    """A certificate and its private key, as PEM."""

    certificate: bytes
    key: bytes = field(repr=False)


def new_authority(name: str, seconds: float = TEN_YEARS) -> CertificatePair:
    key, subject = keys.new_key(), keys.subject(name)
    # May sign data, certificates and CRLs.
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    builder = _builder(subject, subject, key, seconds)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    return CertificatePair(_sign(builder.add_extension(usage, critical=True), key), key)


def issue(
    authority: CertificatePair,
    user: str,
    groups: tuple[str, ...] = (),
    *,
    hosts: Sequence[str] = (),
    seconds: float = TEN_YEARS,
) -> CertificatePair:
    """Issues a client certificate. With `hosts`, it is also a server certificate."""
    key, issuer = keys.new_key(), x509.load_pem_x509_certificate(authority.certificate)
    builder = _builder(keys.subject(user, groups), issuer.subject, key, seconds)
    usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if hosts:
        usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
        builder = builder.add_extension(
            x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False
        )
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(keys.load_key(authority.key).public_key())
    builder = builder.add_extension(signer, critical=False)
    return CertificatePair(
        _sign(builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False), authority.key), key
    )


def _builder(subject: x509.Name, issuer: x509.Name, key: bytes, seconds: float) -> x509.CertificateBuilder:
    # Not `muster.clock`: TLS peers check validity against the system clock.
    now, public = datetime.now(UTC), keys.load_key(key).public_key()
    return (
        x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))  # For peers whose clocks are behind.
        .not_valid_after(now + timedelta(seconds=seconds))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def _sign(builder: x509.CertificateBuilder, key: bytes) -> bytes:
    return builder.sign(keys.load_key(key), hashes.SHA256()).public_bytes(keys.PEM)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
