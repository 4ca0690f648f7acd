"""The conversion webhook's certificates. A new CA is trusted long before anything that it signed is served."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from muster import clock
from muster.api.builtin import SECRETS
from muster.install.objects import BY_KIND, CONFIG_MAPS
from muster.kube.kubeconfig import encode
from muster.operator.cluster_manager.plan import SERVING_SECRET
from muster.operator.site import Site
from muster.pki import keys
from muster.pki.authority import Pair, issue, new_authority

SIGNER_SECRET = "signer-secret"
BUNDLE, BUNDLE_KEY = "ca-bundle-configmap", "ca-bundle.crt"
SIGNER_SECONDS = 365 * 86400
SERVING_SECONDS = 30 * 86400
RENEW_AT = 0.8  # Of a certificate's life.


@dataclass(frozen=True)
class Certificates:
    signer: Pair
    bundle: bytes
    serving: Pair

    @property
    def due(self) -> float:
        return min(_due(self.signer), _due(self.serving))


def renewed(old: Certificates, hosts: Sequence[str], now: float) -> Certificates:
    """Pure but for new keys: the same, with whatever is missing, damaged or due replaced."""
    signer = old.signer
    if _due(signer) <= now or not _can_sign(signer):
        signer = new_authority(f"cluster-manager-webhook@{now:.0f}", SIGNER_SECONDS)
    earlier = [each for each in _parsed(old.bundle) if each.not_valid_after_utc.timestamp() > now]
    trusted = list(dict.fromkeys([*_parsed(signer.certificate)[:1], *earlier]))
    serving = old.serving
    if _due(serving) <= now or not _is_trusted(serving, trusted) or hosts_of(serving) != sorted(set(hosts)):
        serving = issue(signer, "muster-webhook", hosts=sorted(set(hosts)), seconds=SERVING_SECONDS)
    return Certificates(signer, b"".join(each.public_bytes(keys.PEM) for each in trusted), serving)


def hosts_of(pair: Pair) -> list[str]:
    for certificate in _parsed(pair.certificate)[:1]:
        with suppress(x509.ExtensionNotFound):
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            return sorted(str(name.value) for name in names)
    return []


async def keep_current(home: Site, namespace: str, hosts: Sequence[str] | None) -> Certificates | None:
    """Without `hosts`, the certificate keeps the names that it has, and there is none if it has none."""

    async def pair(name: str) -> Pair:
        live = await home.find(BY_KIND[SECRETS.kind], name, namespace)
        data = SECRETS.decode(live.text).data if live else {}
        return Pair(data.get("tls.crt", b""), data.get("tls.key", b""))

    async def store(name: str, content: Pair) -> None:
        data = {"tls.crt": encode(content.certificate), "tls.key": encode(content.key)}
        await home.ensure(SECRETS.body(name, namespace, type="kubernetes.io/tls", data=data))

    stored = await home.find(CONFIG_MAPS, BUNDLE, namespace)
    bundle = (stored.json().get("data") or {}).get(BUNDLE_KEY, "") if stored else ""
    old = Certificates(await pair(SIGNER_SECRET), bundle.encode(), await pair(SERVING_SECRET))
    if not (hosts := hosts or hosts_of(old.serving)):
        return None
    new = renewed(old, hosts, clock.now())
    await store(SIGNER_SECRET, new.signer)
    await home.ensure(CONFIG_MAPS.body(BUNDLE, namespace, data={BUNDLE_KEY: new.bundle.decode()}))
    await store(SERVING_SECRET, new.serving)
    return new


def _parsed(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _due(pair: Pair) -> float:
    if not keys.is_pair(pair.certificate, pair.key) or not _parsed(pair.certificate):
        return 0
    start, end = keys.lifetime(pair.certificate)
    return start + RENEW_AT * (end - start)


def _can_sign(pair: Pair) -> bool:
    """OCM's own CA cannot, since its key is RSA. It stays in the bundle."""
    try:
        keys.load_key(pair.key)
        return _parsed(pair.certificate)[0].extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except (ValueError, x509.ExtensionNotFound):
        return False


def _is_trusted(pair: Pair, authorities: Sequence[x509.Certificate]) -> bool:
    for authority in authorities:
        with suppress(ValueError, TypeError, InvalidSignature):
            _parsed(pair.certificate)[0].verify_directly_issued_by(authority)
            return True
    return False
