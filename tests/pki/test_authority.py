from cryptography import x509

from muster.pki import keys
from muster.pki.authority import issue, new_authority

AUTHORITY = new_authority("tests")


def test_a_certificate_has_its_subject_and_is_a_server_certificate_only_with_hosts():
    client, server = (
        x509.load_pem_x509_certificate(issue(AUTHORITY, "u" * 100, ("a", "b"), hosts=hosts).certificate)
        for hosts in ([], ["::1", "hub.test"])
    )
    client.verify_directly_issued_by(x509.load_pem_x509_certificate(AUTHORITY.certificate))
    assert keys.users_and_groups(client) == (["u" * 100], ["a", "b"])
    usages = client.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert list(usages) == [x509.ExtendedKeyUsageOID.CLIENT_AUTH]
    names = server.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [(type(name), str(name.value)) for name in names] == [
        (x509.IPAddress, "::1"),
        (x509.DNSName, "hub.test"),
    ]


def test_a_chain_is_valid_only_while_every_certificate_is():
    brief = issue(AUTHORITY, "u", seconds=60).certificate
    assert keys.validity_period(AUTHORITY.certificate + brief) == keys.validity_period(brief)


def test_is_pair_matches_a_certificate_only_with_its_own_key():
    assert keys.is_pair(AUTHORITY.certificate, AUTHORITY.key)
    assert not keys.is_pair(AUTHORITY.certificate, keys.new_key())
    assert not keys.is_pair(b"", AUTHORITY.key)
    assert "PRIVATE" not in repr(AUTHORITY)
