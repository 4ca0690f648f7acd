"""Issues and renews the conversion webhook's certificates. A new CA is trusted well before it is used."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from muster import clock
from muster.api.builtin import SECRETS
from muster.install.hub_plan import SERVING_SECRET
from muster.install.objects import BY_KIND, CONFIG_MAPS
from muster.kube.kubeconfig import encode
from muster.operator.cluster_applier import ClusterApplier
from muster.pki import keys
from muster.pki.authority import CertificatePair, issue, new_authority

SIGNER_SECRET = "signer-secret"
BUNDLE, BUNDLE_KEY = "ca-bundle-configmap", "ca-bundle.crt"
SIGNER_SECONDS = 365 * 86400
SERVING_SECONDS = 30 * 86400
RENEW_AT = 0.8  # The fraction of a certificate's lifetime.


@dataclass(frozen=True)
class WebhookCertificates:
    signer: CertificatePair
    bundle: bytes
    serving: CertificatePair

    @property
    def renew_time(self) -> float:
        return min(_renew_time(self.signer), _renew_time(self.serving))


def renewed(old: WebhookCertificates, hosts: Sequence[str], now: float) -> WebhookCertificates:
    """Returns the certificates with whatever is missing, damaged or due for renewal replaced."""
    signer = old.signer
    if _renew_time(signer) <= now or not _can_sign(signer):
        signer = new_authority(f"cluster-manager-webhook@{now:.0f}", SIGNER_SECONDS)
    unexpired = [ca for ca in _parse(old.bundle) if ca.not_valid_after_utc.timestamp() > now]
    trusted = list(dict.fromkeys([*_parse(signer.certificate)[:1], *unexpired]))
    serving = old.serving
    if (
        _renew_time(serving) <= now
        or not _is_trusted(serving, trusted)
        or hosts_of(serving) != sorted(set(hosts))
    ):
        serving = issue(signer, "muster-webhook", hosts=sorted(set(hosts)), seconds=SERVING_SECONDS)
    return WebhookCertificates(signer, b"".join(ca.public_bytes(keys.PEM) for ca in trusted), serving)


def hosts_of(pair: CertificatePair) -> list[str]:
    for certificate in _parse(pair.certificate)[:1]:
        with suppress(x509.ExtensionNotFound):
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            return sorted(str(name.value) for name in names)
    return []


async def ensure_certificates(
    home: ClusterApplier, namespace: str, hosts: Sequence[str] | None
) -> WebhookCertificates | None:
    """Renews and stores the certificates. Without `hosts` it keeps the current names, or returns None if none."""

    async def load(name: str) -> CertificatePair:
        live = await home.find(BY_KIND[SECRETS.kind], name, namespace)
        data = SECRETS.decode(live.text).data if live else {}
        return CertificatePair(data.get("tls.crt", b""), data.get("tls.key", b""))

    async def store(name: str, content: CertificatePair) -> None:
        data = {"tls.crt": encode(content.certificate), "tls.key": encode(content.key)}
        await home.ensure(SECRETS.body(name, namespace, type="kubernetes.io/tls", data=data))

    stored = await home.find(CONFIG_MAPS, BUNDLE, namespace)
    bundle = (stored.json().get("data") or {}).get(BUNDLE_KEY, "") if stored else ""
    old = WebhookCertificates(await load(SIGNER_SECRET), bundle.encode(), await load(SERVING_SECRET))
    if not (hosts := hosts or hosts_of(old.serving)):
        return None
    new = renewed(old, hosts, clock.now())
    await store(SIGNER_SECRET, new.signer)
    await home.ensure(CONFIG_MAPS.body(BUNDLE, namespace, data={BUNDLE_KEY: new.bundle.decode()}))
    await store(SERVING_SECRET, new.serving)
    return new


def _parse(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _renew_time(pair: CertificatePair) -> float:
    """The Unix time at which to renew. It is 0 if the pair is missing or damaged."""
    if not keys.is_pair(pair.certificate, pair.key) or not _parse(pair.certificate):
        return 0
    start, end = keys.validity_period(pair.certificate)
    return start + RENEW_AT * (end - start)


def _can_sign(pair: CertificatePair) -> bool:
    """Whether Muster can sign with this CA. It cannot with OCM's, whose key is RSA; that stays in the bundle."""
    try:
        keys.load_key(pair.key)
        return _parse(pair.certificate)[0].extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except (ValueError, x509.ExtensionNotFound):
        return False


def _is_trusted(pair: CertificatePair, authorities: Sequence[x509.Certificate]) -> bool:
    for authority in authorities:
        with suppress(ValueError, TypeError, InvalidSignature):
            _parse(pair.certificate)[0].verify_directly_issued_by(authority)
            return True
    return False
