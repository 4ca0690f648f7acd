"""Fuzzes every parser with mutated valid input. Each must return a result or raise a MusterError.

FUZZ_EXAMPLES=100000 runs for longer than the usual 100 for each.
"""

import io
import json
import os
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from muster.admin.membership import tokens
from muster.api import times
from muster.api.meta import LabelSelector, Requirement
from muster.errors import MusterError
from muster.formats import jsonpath, quantity, yaml
from muster.formats.cel import Dialect, compile_expression
from muster.kube import kubeconfig, selectors
from muster.sources.files import read_manifests

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)), suppress_health_check=list(HealthCheck)
)

PIECES = [
    *"[]{}()<>=!?@$*.,:;'\"\\-+#&|%/ \t\r\n09eE",
    *["\0", "\ufeff", "\u2028", "\u0663", "\u00b2", "\U0001f600", "\x85", "..", "::", "---\n", "<<: "],
    *["!!binary ", "!!int ", "!!float ", "null", "true", "~", "*a", "&a ", "? ", "\\u", "\\ud800"],
    *["1e999", "9" * 25, "9" * 5000, "-1", "0x", "0o"],
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.sampled_from(["", "a", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abx"), inner, max_size=3),
    max_leaves=8,
)
MANIFEST = """apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: ConfigMap
  metadata: &a {name: one, namespace: n, labels: {k: "v"}}
  data:
    text: |
      line
    when: 2001-01-01
    number: 0x1f
- {apiVersion: apps/v1, kind: Deployment, metadata: {<<: *a, name: two}, spec: {replicas: 1.5e3}}
---
{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
"""
KUBECONFIG = {
    "current-context": "a",
    "contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
    "clusters": [
        {
            "name": "c",
            "cluster": {
                "server": "https://[::1]:6443/path",
                "certificate-authority-data": "YQ==",
                "proxy-url": "http://localhost:3128",
                "tls-server-name": "hub",
            },
        }
    ],
    "users": [
        {"name": "u", "user": {"token": "t", "client-certificate-data": "YQ==", "client-key-data": "YQ=="}}
    ],
}


@st.composite
def mutated(draw, *texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 4))):
        offset = draw(st.integers(0, len(text)))
        text = text[:offset] + draw(st.sampled_from(["", *PIECES])) + text[offset + draw(st.integers(0, 4)) :]
    return text


@st.composite
def mistyped(draw, value):
    """The same structure, with one part replaced by any value."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 5)) == 0:
        return draw(VALUES)
    key, copy = (
        draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value)))),
        value.copy(),
    )
    copy[key] = draw(mistyped(value[key]))
    return copy


def files(*texts):
    encodings = st.sampled_from(["utf-8"] * 4 + ["utf-8-sig", "utf-16", "latin-1"])
    return st.builds(lambda text, encoding: text.encode(encoding, "replace"), mutated(*texts), encodings)


@fuzz
@given(mutated(".a[?(@.b>=1)].x", "..a[0:2:1]", ".a['b','x'][-1]", '.a[?(@.x=="a")]', ".*.b[*]"), VALUES)
def test_jsonpath(text, value):
    with suppress(MusterError):
        path = jsonpath.compile_path(text)
        assert len(path.find({"a": value})) == len(path.locate({"a": value}))


@fuzz
@given(mutated("1.5Gi", "100m", "-2e3", "+.5k", "12"))
def test_quantities(text):
    with suppress(MusterError):
        canonical = quantity.canonical(text)
        assert quantity.parse(canonical) == quantity.parse(text)


@fuzz
@given(mutated("1h30m", "1.5s", "2d", "100ms"))
def test_durations(text):
    with suppress(MusterError):
        assert 0 <= times.duration(text) < float("inf")


@fuzz
@given(
    mutated("example.com/key"),
    st.sampled_from(["In", "NotIn", "Exists", "in"]),
    st.lists(mutated("v1"), max_size=2),
)
def test_selectors(key, operator, values):
    with suppress(MusterError):
        matches = selectors.matcher(LabelSelector({}, [Requirement(key, operator, values)]))
        assert matches({}) == (operator == "NotIn")
        assert all(text.isascii() and "\n" not in text for text in (key, *values))


@fuzz
@given(files(MANIFEST))
def test_yaml(data):
    with suppress(MusterError):
        for _, value in yaml.load_all(data, "file"):
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # It can be sent.


@fuzz
@given(
    files(MANIFEST)
    | mistyped(yaml.load_all(MANIFEST.encode(), "")[0][1]).map(lambda value: json.dumps(value).encode())
)
def test_manifests(data):
    with suppress(MusterError):
        for manifest in read_manifests(["-"], io.BytesIO(data)):
            required = manifest.body["kind"], manifest.body["metadata"]["name"]
            assert all(isinstance(value, str) and value for value in required)


@fuzz
@given(files(yaml.dump(KUBECONFIG)) | mistyped(KUBECONFIG).map(lambda value: json.dumps(value).encode()))
def test_kubeconfigs(data):
    with suppress(MusterError):
        assert kubeconfig.is_http_url(kubeconfig.parse(data, "file").server)


@fuzz
@given(mutated(tokens.pack(json.dumps(KUBECONFIG).encode())))
def test_join_tokens(text):
    with suppress(MusterError):
        assert isinstance(tokens.unpack(text), bytes)


@fuzz
@given(
    mutated(
        "object.a.exists(x, x > 1) || has(object.a.b)",
        "quantity('1Gi').add(5).isLessThan(quantity('2e3'))",
        "'%d %s'.format([1, object.a]).substring(1, 3).matches('^a{1,2}')",
        "timestamp('2001-01-01T00:00:00Z') + duration('1h') > timestamp(0)",
        "int(object.a) / 2 % 3 == int('7') && url('https://a:1/b').getPort() == '1'",
    ),
    VALUES,
)
def test_cel(text, value):
    with suppress(MusterError):
        assert compile_expression(text, Dialect.RULE).test({"object": {"a": value}}) in (True, False)
