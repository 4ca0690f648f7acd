"""The webhook's certificates over time, and kubeconfigs that come from Secrets."""

import time

import msgspec
import pytest
from cryptography import x509

from muster.api.builtin import SECRETS
from muster.api.klusterlet import HostAlias
from muster.install.secret_kubeconfig import connection_from_secret
from muster.kube.errors import ConfigError
from muster.kube.kubeconfig import Connection
from muster.operator.cluster_manager.certificates import WebhookCertificates, hosts_of, renewed
from muster.operator.klusterlet.hub_connection import with_host_alias
from muster.pki.authority import CertificatePair

HOSTS, DAY = ["webhook.hub.svc"], 86400
EMPTY_PAIR = CertificatePair(b"", b"")


@pytest.fixture
def first():
    return renewed(WebhookCertificates(EMPTY_PAIR, b"", EMPTY_PAIR), HOSTS, time.time())


def issuers(certificates):
    return [ca.subject for ca in x509.load_pem_x509_certificates(certificates.bundle)]


def issuer(pair):
    return x509.load_pem_x509_certificate(pair.certificate).issuer


def test_certificates_are_renewed_with_a_fifth_of_their_lifetime_left(first):
    def after(days, old=first):
        return renewed(old, HOSTS, time.time() + days * DAY)

    assert after(23) == first
    assert (after(25).signer, after(25).bundle) == (first.signer, first.bundle)
    assert after(25).serving != first.serving
    assert after(290).signer == first.signer
    later = after(294)
    assert issuers(later) == [issuer(later.serving), issuer(first.serving)]
    assert issuer(first.serving) not in issuers(after(366, later))


def test_the_serving_certificate_stays_trusted_when_its_signer_is_lost(first):
    new = renewed(
        WebhookCertificates(CertificatePair(b"junk", b"junk"), first.bundle, first.serving),
        HOSTS,
        time.time() + 1,
    )
    assert (new.serving, issuers(new)) == (first.serving, [issuer(new.signer), issuer(first.serving)])


def test_a_certificate_is_replaced_when_its_names_change_or_its_issuer_is_unknown(first):
    assert hosts_of(renewed(first, ["10.0.0.1", *HOSTS], time.time()).serving) == ["10.0.0.1", *HOSTS]
    new = renewed(WebhookCertificates(EMPTY_PAIR, b"junk", first.serving), HOSTS, time.time() + 1)
    assert issuers(new) == [issuer(new.serving)] != issuers(first)


def secret(cluster, user, **files):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://edge.test", **cluster}}],
        "users": [{"name": "a", "user": user}],
    }
    data = {"kubeconfig": msgspec.json.encode(config), **files}
    return SECRETS.decode(msgspec.json.encode(SECRETS.body("config", "tenant", data=data)))


def test_kubeconfig_file_paths_refer_to_keys_of_the_same_secret():
    found = connection_from_secret(
        secret({"certificate-authority": "ca"}, {"tokenFile": "token"}, ca=b"CA", token=b"t\n")
    )
    assert (found.ca, found.token) == (b"CA", "t")


def test_nothing_on_the_operators_machine_is_read_or_run(tmp_path):
    own = tmp_path / "own"
    own.write_text("private")
    for cluster, user, cause in [
        ({"certificate-authority": str(own)}, {}, "no such key"),
        ({}, {"tokenFile": str(own)}, "no such key"),
        ({}, {"client-key": str(own)}, "no such key"),
        ({}, {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}}, "plugin"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            connection_from_secret(secret(cluster, user))


def test_a_host_alias_changes_the_address_and_not_the_name_that_is_verified():
    alias = HostAlias(hostname="Hub.test", ip="10.0.0.1")
    found = with_host_alias(Connection("https://hub.test:6443/x"), alias)
    assert (found.server, found.tls_server_name.lower()) == ("https://10.0.0.1:6443/x", "hub.test")
    assert with_host_alias(Connection("https://other.test"), alias).server == "https://other.test"
