import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from muster.hub.addons.versions import ALPHA, BETA, INSTALL_NAMESPACE, NO_DEFAULT, convert
from muster.hub.addons.webhook import review
from muster.pki.requests import SIGNER

CMA, MCA = "ClusterManagementAddOn", "ManagedClusterAddOn"
KIND = {"group": "g", "resource": "r"}
PLACE = {"namespace": "ns", "name": "n"}


def whole(kind, version, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, **fields}


@pytest.mark.parametrize(
    ("kind", "alpha", "beta"),
    [
        (
            CMA,
            {"spec": {"supportedConfigs": [KIND | {"defaultConfig": PLACE}, KIND]}},
            {"spec": {"defaultConfigs": [KIND | PLACE, KIND | {"name": NO_DEFAULT}]}},
        ),
        (
            CMA,
            {"status": {"defaultconfigReferences": [KIND]}},
            {"status": {"defaultConfigReferences": [KIND]}},
        ),
        (
            MCA,
            {"spec": {"installNamespace": "x"}},
            {"spec": {}, "metadata": {"name": "a", "annotations": {INSTALL_NAMESPACE: "x"}}},
        ),
        (
            MCA,
            {"status": {"configReferences": [KIND | PLACE | {"desiredConfig": PLACE}]}},
            {"status": {"configReferences": [KIND | {"desiredConfig": PLACE}]}},
        ),
        (
            MCA,
            {
                "status": {
                    "kubeClientDriver": "token",
                    "registrations": [{"signerName": SIGNER, "subject": {"user": "u"}}],
                }
            },
            {
                "status": {
                    "registrations": [
                        {"type": "kubeClient", "kubeClient": {"driver": "token", "subject": {"user": "u"}}}
                    ]
                }
            },
        ),
        (
            MCA,
            {"status": {"registrations": [{"signerName": "a.b/c", "subject": {"organizationUnit": ["o"]}}]}},
            {
                "status": {
                    "registrations": [
                        {
                            "type": "customSigner",
                            "customSigner": {"signerName": "a.b/c", "subject": {"organizationUnits": ["o"]}},
                        }
                    ]
                }
            },
        ),
    ],
)
def test_both_ways(kind, alpha, beta):
    assert convert(whole(kind, ALPHA, **alpha), BETA) == whole(kind, BETA, **beta)
    assert convert(whole(kind, BETA, **beta), ALPHA) == whole(kind, ALPHA, **alpha)


def test_what_v1beta1_has_no_place_for_is_dropped():
    client = {"signerName": SIGNER, "subject": {"organizationUnit": ["o"]}}
    status = {"addOnConfiguration": {"crName": "x"}, "registrations": [client]}
    converted = convert(whole(MCA, ALPHA, status=status), BETA)
    assert converted["status"] == {"registrations": [{"type": "kubeClient", "kubeClient": {"subject": {}}}]}
    assert convert(whole(CMA, ALPHA, spec={"addOnConfiguration": {}}), BETA)["spec"] == {}


words = st.text("abc", min_size=1, max_size=3)
places = st.fixed_dictionaries({"name": words}, optional={"namespace": words})


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def subjects(**more):
    return some(subject=some(user=words, groups=st.lists(words), **more))


managements = some(
    spec=some(supportedConfigs=st.lists(some(defaultConfig=places).map(KIND.__or__)), installStrategy=places),
    status=some(defaultconfigReferences=st.lists(places), installProgressions=st.lists(places)),
).map(lambda fields: whole(CMA, ALPHA, **fields))


@st.composite
def addons(draw):
    clients = subjects().map({"signerName": SIGNER}.__or__)
    customs = subjects(organizationUnit=st.lists(words)).map({"signerName": "a.b/c"}.__or__)
    in_use = st.lists(places.map(lambda place: KIND | place | {"desiredConfig": place | {"specHash": "h"}}))
    status = draw(some(registrations=st.lists(clients | customs), configReferences=in_use, namespace=words))
    if any(each["signerName"] == SIGNER for each in status.get("registrations", [])):
        status |= draw(some(kubeClientDriver=st.sampled_from(["csr", "token"])))
    metadata = {"name": "a"} | draw(some(annotations=st.dictionaries(words, words, min_size=1)))
    spec = draw(some(installNamespace=words, configs=st.lists(places)))
    return whole(MCA, ALPHA, metadata=metadata, spec=spec, status=status)


@given(managements | addons())
def test_a_round_trip_changes_nothing(stored):
    before = json.dumps(stored)
    served = convert(stored, BETA)
    assert convert(served, ALPHA) == stored
    assert convert(convert(served, ALPHA), BETA) == served
    assert json.dumps(stored) == before


def test_a_review_names_what_it_cannot_convert():
    request = {"uid": "1", "desiredAPIVersion": "x/v9", "objects": [whole(MCA, ALPHA)]}
    response = review(json.dumps({"request": request}).encode())["response"]
    assert (response["uid"], response["result"]["status"]) == ("1", "Failure")
    assert "to x/v9" in response["result"]["message"]


def test_converted_objects_are_counted():
    before = REGISTRY.get_sample_value("muster_addon_conversions_total")
    request = {"uid": "1", "desiredAPIVersion": BETA, "objects": [whole(MCA, ALPHA)] * 2}
    review(json.dumps({"request": request}).encode())
    assert REGISTRY.get_sample_value("muster_addon_conversions_total") == before + 2
