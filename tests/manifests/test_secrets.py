import base64
import copy
import json

import pytest

from muster.manifests.secrets import MASK, masked, masked_message
from tests.support.objects import config_map, deployment, work

WORD = "hunter2"
ENCODED = base64.b64encode(WORD.encode()).decode()
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def secret(**fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db", "namespace": "shop"}} | fields


PLAIN = secret(data={"password": ENCODED})
SECRETS = [
    PLAIN,
    *(
        secret(**{field: {"password": WORD}})
        for field in ("stringData", "stringdata", "Data", "spec", "type")
    ),
    *(
        secret(kind=kind, data={"password": WORD})
        for kind in ("secret", "SECRET", "Secrets", "Secert", "Secret ")
    ),
    secret(password=WORD),
    secret(data=[{"name": "password", "value": WORD}]),
    secret(stringData=f"password={WORD}"),
    secret(stringData={f"password:{WORD}": None}),
    secret(metadata={"name": "db", "data": {"password": WORD}}),
    secret(metadata={"name": "db", "annotations": {"example.com/original": WORD}}),
    secret(metadata={"name": "db", "annotations": {LAST_APPLIED: json.dumps(PLAIN)}}),
    {"kind": "Secret", "name": "db", "password": WORD},
]
WRAPPERS = [
    lambda inner: inner,
    lambda inner: {"kind": "List", "items": [inner]},
    lambda inner: work("outer", "a", [work("inner", "b", [inner])]),
    lambda inner: {"spec": {"manifestWorkTemplate": {"workload": {"manifests": [inner]}}}},
    lambda inner: {"spec": {"agentSpec": {"workload": {"manifests": [inner]}}}},
    lambda inner: {"spec": {"patches": [{"target": {"kind": "secret"}, "merge": inner | {"kind": None}}]}},
    lambda inner: {"metadata": {"annotations": {LAST_APPLIED: json.dumps({"spec": {"manifests": [inner]}})}}},
]


def shows_word(value):
    return WORD in json.dumps(value) or ENCODED in json.dumps(value)


@pytest.mark.parametrize("manifest", SECRETS, ids=json.dumps)
def test_a_value_is_hidden_however_it_is_spelled_and_wherever_it_is_embedded(manifest):
    for wrap in WRAPPERS:
        wrapped = wrap(manifest)
        before = copy.deepcopy(wrapped)
        assert not shows_word(masked(wrapped)), wrapped
        assert wrapped == before


@pytest.mark.parametrize(
    "value",
    [
        {"kind": "SecretList", "items": [{"data": {"password": ENCODED}}]},
        config_map("setup", "shop", script=f"kind: Secret\ndata:\n  password: {ENCODED}\n"),
        {"kind": "Template", "spec": {"secrets": [{"stringData": {"password": WORD}}]}},
        {"kind": "Object", "spec": {"forProvider": {"manifest": PLAIN}}},
    ],
)
def test_other_carriers_of_a_secret_are_masked(value):
    assert not shows_word(masked(value))


def test_the_harmless_fields_and_the_keys_stay():
    metadata = {
        "name": "db",
        "labels": {"app": "shop"},
        "annotations": {"fleet.muster.dev/create-only": "true"},
    }
    shown = secret(metadata=metadata, type="Opaque", immutable=True)
    assert masked(shown | {"stringdata": {"pin": 0, "empty": ""}}) == shown | {
        "stringdata": {"pin": MASK, "empty": ""}
    }


@pytest.mark.parametrize(
    "value",
    [
        deployment("web", "shop"),
        config_map("conf", "shop", text="kind: Secret\nmetadata: {name: db}", settings='{"a": 1}'),
        {"apiVersion": "external-secrets.io/v1", "kind": "SecretStore", "spec": {"provider": "vault"}},
        {"spec": {"valuesFrom": [{"kind": "Secret", "name": "db", "valuesKey": "values.yaml"}]}},
        {"spec": {"objects": [{"kind": "Secret", "name": "db", "reason": "HoldsData"}]}},
        {"message": "Deployment shop/web: .spec.replicas: expected numeric, got string"},
    ],
)
def test_references_and_other_kinds_are_left_alone(value):
    assert masked(value) == value


def test_a_works_messages_do_not_quote_its_secrets():
    body = work("w", "a", [secret(data={"password": ENCODED, "database": "shop"})])
    body["status"] = {"conditions": [{"message": f'Secret shop/db: a webhook denies "{WORD}" ({ENCODED})'}]}
    assert masked(body)["status"]["conditions"] == [
        {"message": f'Secret shop/db: a webhook denies "{MASK}" ({MASK})'}
    ]


def test_the_servers_quotation_is_hidden_even_without_the_manifest():
    start = "failed to create typed patch object (shop/db; /v1, Kind=Secret): .stringData.pin: expected string, got "
    message = start + "&value.valueUnstructured{Value:123}"
    assert masked_message(message) == start + MASK
    assert masked({"status": {"clusters": [{"cause": message}]}})["status"]["clusters"] == [
        {"cause": start + MASK}
    ]
