from dataclasses import replace

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from muster.api.addon import ADDON_LABEL
from muster.api.builtin import SIGNING_REQUESTS, SigningRequest
from muster.api.cluster import ALL_CLUSTERS_GROUP, CLUSTER_LABEL, IDENTITY_PREFIX
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.pki import keys, requests
from muster.pki.requests import IneligibleRequest
from muster.pki.users import agent_user
from tests.support.waiting import eventually, unique

KEY = keys.new_key()
GROUP, USER = f"{IDENTITY_PREFIX}east", f"{IDENTITY_PREFIX}east:agent"


def pem(users=(USER,), groups=(GROUP, ALL_CLUSTERS_GROUP), extension=None):
    names = [x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, group) for group in groups]
    names += [name for user in users for name in keys.subject(user)]
    builder = x509.CertificateSigningRequestBuilder(x509.Name(names))
    builder = builder.add_extension(extension, critical=False) if extension else builder
    return builder.sign(keys.load_key(KEY), hashes.SHA256()).public_bytes(keys.PEM)


def request(labels=None, **spec):
    body = requests.new_request("east", "agent", KEY)
    body["spec"] |= spec
    body["metadata"]["labels"] |= labels or {}
    return msgspec.convert(body, SigningRequest)


@pytest.mark.parametrize("spec", [{}, {"request": pem(groups=[GROUP])}, {"usages": ["client auth"]}])
def test_a_valid_request_yields_its_user(spec):
    assert requests.requested_user(request(**spec)) == USER


INELIGIBLE = {
    "another signer": ({"signerName": "kubernetes.io/kubelet-serving"}, "signer"),
    "a server": ({"usages": ["client auth", "server auth"]}, "usages"),
    "no client": ({"usages": ["digital signature"]}, "usages"),
    "not PEM": ({"request": b"text"}, "not a readable"),
    "two requests": ({"request": pem() + pem(groups=["system:masters"])}, "more than one"),
    "host names": (
        {"request": pem(extension=x509.SubjectAlternativeName([x509.DNSName("a")]))},
        "extensions",
    ),
    "a CA": ({"request": pem(extension=x509.BasicConstraints(True, None))}, "extensions"),
    "an extra group": ({"request": pem(groups=[GROUP, "system:masters"])}, "groups"),
    "a longer group": ({"request": pem(groups=[f"{GROUP}2"])}, "groups"),
    "only the common group": ({"request": pem(groups=[ALL_CLUSTERS_GROUP])}, "groups"),
    "another label": ({"labels": {CLUSTER_LABEL: "west"}}, "groups"),
    "an empty label": ({"labels": {CLUSTER_LABEL: ""}}, "names no cluster"),
    "no user": ({"request": pem([])}, "common name"),
    "the joining of another key": ({"request": pem([f"{USER}~{'0' * 20}"])}, "another key"),
    "two users": ({"request": pem([USER, "admin"])}, "common name"),
    "another cluster's user": ({"request": pem([f"{GROUP}2:agent"])}, "common name"),
    "no agent": ({"request": pem([f"{GROUP}:"])}, "common name"),
    "an add-on's user": ({"request": pem([f"{GROUP}:addon:x"])}, "common name"),
}


@pytest.mark.parametrize(("changes", "cause"), INELIGIBLE.values(), ids=INELIGIBLE)
def test_a_request_for_anything_else_is_ineligible(changes, cause):
    with pytest.raises(IneligibleRequest, match=cause):
        requests.requested_user(request(**changes))


def test_an_add_on_request_is_not_the_clusters():
    assert requests.is_for_cluster(request())
    assert not requests.is_for_cluster(request({ADDON_LABEL: "x"}))


def test_the_name_is_derived_from_the_key():
    names = [requests.new_request("east", "a", key)["metadata"]["name"] for key in (KEY, KEY, keys.new_key())]
    assert names[0] == names[1] != names[2]


@pytest.mark.filterwarnings("error")
async def test_the_longest_identity_is_signed_and_recognised(hub, hub_plane):
    cluster, agent = unique("c" * 54), "a" * 36
    user, body = agent_user(cluster, agent), requests.new_request(cluster, agent, KEY, 3600)
    body["metadata"]["labels"] = {}  # Out of sight of any hub that other tests run.
    made = await hub.create(SIGNING_REQUESTS, body)
    assert (await requests.approve(hub, made, "Tested", "")).approved
    made.metadata.labels[CLUSTER_LABEL] = cluster
    assert requests.requested_user(made) == user

    async def certificate():
        return (await hub.get(SIGNING_REQUESTS, made.name)).status.certificate

    signed = await eventually(certificate)
    assert keys.is_pair(signed, KEY)
    assert keys.users_and_groups(x509.load_pem_x509_certificate(signed))[0] == [user]
    async with Client(replace(hub_plane.connection, certificate=signed, key=KEY)) as client:
        with pytest.raises(Forbidden, match=user):
            await client.get_json("/api/v1/secrets")
