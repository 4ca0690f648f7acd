"""The webhook's certificates over time, and kubeconfigs that come from Secrets."""

import time

import msgspec
import pytest
from cryptography import x509

from muster.api.builtin import SECRETS
from muster.api.klusterlet import HostAlias
from muster.kube.errors import ConfigError
from muster.kube.kubeconfig import Connection
from muster.operator.cluster_manager.certificates import Certificates, hosts_of, renewed
from muster.operator.hosting import connection_in
from muster.operator.klusterlet.connection import aliased
from muster.pki.authority import Pair

HOSTS, DAY = ["webhook.hub.svc"], 86400
NOTHING = Pair(b"", b"")


@pytest.fixture
def first():
    return renewed(Certificates(NOTHING, b"", NOTHING), HOSTS, time.time())


def issuers(certificates):
    return [each.subject for each in x509.load_pem_x509_certificates(certificates.bundle)]


def issuer(pair):
    return x509.load_pem_x509_certificate(pair.certificate).issuer


def test_each_is_renewed_with_a_fifth_of_its_life_left(first):
    def after(days, old=first):
        return renewed(old, HOSTS, time.time() + days * DAY)

    assert after(23) == first
    assert (after(25).signer, after(25).bundle) == (first.signer, first.bundle)
    assert after(25).serving != first.serving
    assert after(290).signer == first.signer
    later = after(294)
    assert issuers(later) == [issuer(later.serving), issuer(first.serving)]
    assert issuer(first.serving) not in issuers(after(366, later))


def test_a_lost_signer_does_not_end_trust_in_what_is_served(first):
    new = renewed(Certificates(Pair(b"junk", b"junk"), first.bundle, first.serving), HOSTS, time.time() + 1)
    assert (new.serving, issuers(new)) == (first.serving, [issuer(new.signer), issuer(first.serving)])


def test_a_certificate_is_replaced_when_its_names_change_or_its_issuer_is_unknown(first):
    assert hosts_of(renewed(first, ["10.0.0.1", *HOSTS], time.time()).serving) == ["10.0.0.1", *HOSTS]
    new = renewed(Certificates(NOTHING, b"junk", first.serving), HOSTS, time.time() + 1)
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


def test_files_are_keys_of_the_same_secret():
    found = connection_in(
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
            connection_in(secret(cluster, user))


def test_a_host_alias_changes_the_address_and_not_the_name_that_is_verified():
    alias = HostAlias(hostname="Hub.test", ip="10.0.0.1")
    found = aliased(Connection("https://hub.test:6443/x"), alias)
    assert (found.server, found.tls_server_name.lower()) == ("https://10.0.0.1:6443/x", "hub.test")
    assert aliased(Connection("https://other.test"), alias).server == "https://other.test"
