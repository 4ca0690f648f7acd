import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from muster.api.addon import NO_DEFAULT
from muster.hub.addons.versions import ALPHA, BETA, INSTALL_NAMESPACE, convert
from muster.hub.addons.webhook_server import answer_review
from muster.pki.requests import SIGNER

CMA, MCA = "ClusterManagementAddOn", "ManagedClusterAddOn"
KIND = {"group": "g", "resource": "r"}
LOCATION = {"namespace": "ns", "name": "n"}


def make_object(kind, version, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, **fields}


@pytest.mark.parametrize(
    ("kind", "alpha", "beta"),
    [
        (
            CMA,
            {"spec": {"supportedConfigs": [KIND | {"defaultConfig": LOCATION}, KIND]}},
            {"spec": {"defaultConfigs": [KIND | LOCATION, KIND | {"name": NO_DEFAULT}]}},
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
            {"status": {"configReferences": [KIND | LOCATION | {"desiredConfig": LOCATION}]}},
            {"status": {"configReferences": [KIND | {"desiredConfig": LOCATION}]}},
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
def test_conversion_in_both_directions(kind, alpha, beta):
    assert convert(make_object(kind, ALPHA, **alpha), BETA) == make_object(kind, BETA, **beta)
    assert convert(make_object(kind, BETA, **beta), ALPHA) == make_object(kind, ALPHA, **alpha)


def test_fields_that_v1beta1_lacks_are_dropped():
    client = {"signerName": SIGNER, "subject": {"organizationUnit": ["o"]}}
    status = {"addOnConfiguration": {"crName": "x"}, "registrations": [client]}
    converted = convert(make_object(MCA, ALPHA, status=status), BETA)
    assert converted["status"] == {"registrations": [{"type": "kubeClient", "kubeClient": {"subject": {}}}]}
    assert convert(make_object(CMA, ALPHA, spec={"addOnConfiguration": {}}), BETA)["spec"] == {}


words = st.text("abc", min_size=1, max_size=3)
locations = st.fixed_dictionaries({"name": words}, optional={"namespace": words})


def optional_fields(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def subjects(**more):
    return optional_fields(subject=optional_fields(user=words, groups=st.lists(words), **more))


managements = optional_fields(
    spec=optional_fields(
        supportedConfigs=st.lists(optional_fields(defaultConfig=locations).map(KIND.__or__)),
        installStrategy=locations,
    ),
    status=optional_fields(
        defaultconfigReferences=st.lists(locations), installProgressions=st.lists(locations)
    ),
).map(lambda fields: make_object(CMA, ALPHA, **fields))


@st.composite
def addons(draw):
    clients = subjects().map({"signerName": SIGNER}.__or__)
    customs = subjects(organizationUnit=st.lists(words)).map({"signerName": "a.b/c"}.__or__)
    in_use = st.lists(
        locations.map(lambda location: KIND | location | {"desiredConfig": location | {"specHash": "h"}})
    )
    status = draw(
        optional_fields(registrations=st.lists(clients | customs), configReferences=in_use, namespace=words)
    )
    if any(entry["signerName"] == SIGNER for entry in status.get("registrations", [])):
        status |= draw(optional_fields(kubeClientDriver=st.sampled_from(["csr", "token"])))
    metadata = {"name": "a"} | draw(optional_fields(annotations=st.dictionaries(words, words, min_size=1)))
    spec = draw(optional_fields(installNamespace=words, configs=st.lists(locations)))
    return make_object(MCA, ALPHA, metadata=metadata, spec=spec, status=status)


@given(managements | addons())
def test_a_round_trip_changes_nothing(stored):
    before = json.dumps(stored)
    served = convert(stored, BETA)
    assert convert(served, ALPHA) == stored
    assert convert(convert(served, ALPHA), BETA) == served
    assert json.dumps(stored) == before


def test_a_review_names_what_it_cannot_convert():
    request = {"uid": "1", "desiredAPIVersion": "x/v9", "objects": [make_object(MCA, ALPHA)]}
    response = answer_review(json.dumps({"request": request}).encode())["response"]
    assert (response["uid"], response["result"]["status"]) == ("1", "Failure")
    assert "to x/v9" in response["result"]["message"]


def test_converted_objects_are_counted():
    before = REGISTRY.get_sample_value("muster_addon_conversions_total")
    request = {"uid": "1", "desiredAPIVersion": BETA, "objects": [make_object(MCA, ALPHA)] * 2}
    answer_review(json.dumps({"request": request}).encode())
    assert REGISTRY.get_sample_value("muster_addon_conversions_total") == before + 2
