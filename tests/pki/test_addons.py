import pytest
from cryptography import x509

from muster.api.addon import Subject
from muster.api.builtin import SigningRequest, SigningRequestSpec
from muster.api.cluster import IDENTITY_PREFIX
from muster.api.meta import ObjectMeta
from muster.errors import MusterError
from muster.pki import keys
from muster.pki.addons import check_request, new_request, sign, template_subject
from muster.pki.authority import CertificatePair, new_authority
from muster.pki.requests import SIGNER, USAGES, IneligibleRequest

OWN = template_subject("cluster1", "logs")


def request(subject=OWN, addon="logs", requester="cluster1", group=None, usages=USAGES):
    pem = new_request("cluster1", addon, SIGNER, subject, keys.new_key())["spec"]["request"]
    identity = {
        "username": f"{IDENTITY_PREFIX}{requester}:agent",
        "groups": [IDENTITY_PREFIX + (group or requester)],
    }
    return SigningRequest(ObjectMeta(), SigningRequestSpec(pem, SIGNER, usages, **identity))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"requester": "cluster10"}, "does not come from the agent of cluster1"),
        ({"group": "cluster10"}, "does not come from the agent of cluster1"),
        ({"subject": template_subject("cluster10", "logs")}, "its common name is not"),
        ({"subject": Subject(OWN.user, [*OWN.groups, "admins"])}, "its groups are not"),
        ({"subject": Subject(OWN.user, OWN.groups[:1])}, "its groups are not"),
        ({"subject": Subject(OWN.user, OWN.groups, ["unit"])}, "organizational units"),
        ({"addon": "other"}, "extensions other than"),
        ({"usages": ["cert sign"]}, "usages"),
    ],
)
def test_anything_but_its_own_identity_is_refused(options, cause):
    with pytest.raises(IneligibleRequest, match=cause):
        check_request(request(**options), "cluster1", "logs", OWN)


def test_its_own_identity_passes_and_is_signed_for_a_day():
    signing_request, authority = (
        request(Subject(OWN.user, [*OWN.groups, "system:authenticated"])),
        new_authority("ca"),
    )
    check_request(signing_request, "cluster1", "logs", OWN)
    pem = sign(signing_request, authority)
    x509.load_pem_x509_certificate(pem).verify_directly_issued_by(
        x509.load_pem_x509_certificate(authority.certificate)
    )
    start, end = keys.validity_period(pem)
    assert end - start == 24 * 3600 + 300


def test_a_damaged_ca_is_reported():
    with pytest.raises(MusterError, match="are not a certificate"):
        sign(request(), CertificatePair(b"", b""))
    with pytest.raises(MusterError, match="does not belong"):
        sign(request(), CertificatePair(new_authority("ca").certificate, keys.new_key()))
