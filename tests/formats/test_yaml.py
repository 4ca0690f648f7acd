import codecs
import json
import subprocess
from enum import StrEnum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.formats import yaml_builder
from muster.formats.yaml import MAX_BYTES, YamlError, dump, load, load_all

HEAD = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: sample}\n"
STRINGS = ["12:30", "2001-01-01", "=", "<<", "nULL", "yEs", "0x", "_1", "._5", "1e400", "0x1p3", "1.2.3", "+"]
VALUES = {
    **{text: text for text in STRINGS},
    **dict.fromkeys(["y", "Y", "yes", "On", "TRUE"], True),
    **dict.fromkeys(["n", "No", "OFF", "false"], False),
    **dict.fromkeys(["", "~", "Null", "!!null ''"]),
    **dict.fromkeys(["0644", "0o644", "0x1A4", "0b110100100", "4_20", "+420", "420.0", "4.2e2"], 420),
    "089": 89,
    "1e3": 1000,
    "-.5": -0.5,
    "1.10": 1.1,
    "-0.0": 0,
    "9223372036854775807": 2**63 - 1,
    "1e21": 1e21,
    "'yes'": "yes",
    "!!str 1": "1",
    "!!int '1'": 1,
    "!custom 1": "1",
    "!!binary aGk=": "hi",
    "!!set {a, b}": {"a": None, "b": None},
    "{on: a, 80: b, 0x10: c, 1.0: d}": {"true": "a", "80": "b", "16": "c", "1": "d"},
    "{1e6: a, 0.1234567891: b, 1e60: c}": {"1e+06": "a", "0.12345679": "b", ".inf": "c"},
    "{a: 1, <<: {a: 2}}": {"a": 2},
    "{<<: [{a: 1}, {a: 2, b: 2}], b: 3}": {"a": 1, "b": 3},
    "{'<<': {a: 1}}": {"<<": {"a": 1}},
    "[&a 1, &a 2, *a]": [1, 2, 2],
    "[&m {a: 1}, {<<: *m, b: 2}]": [{"a": 1}, {"a": 1, "b": 2}],
    "|\n  last line": "last line\n",
}


def read(text):
    return load_all(text.encode(), "f")


def typed(value):
    """Unlike ==, tells 1 from 1.0 and True."""
    return json.dumps(value, sort_keys=True)


def kubectl_reads(kubectl_path, text):
    command = [kubectl_path, "label", "--local", "-f", "-", "a=b", "-o", "json"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


@pytest.mark.parametrize(("text", "expected"), VALUES.items())
def test_values_get_kubectls_types(text, expected):
    assert typed(load(f"v: {text}".encode(), "f")) == typed({"v": expected})


def test_kubectl_agrees_with_the_table(kubectl_path):
    text = HEAD + "v:\n" + "\n".join(f"- {text}" for text in VALUES)
    assert typed(kubectl_reads(kubectl_path, text)["v"]) == typed(list(VALUES.values()))


def test_kubectl_reads_dumped_values_with_the_same_types(kubectl_path):
    value = {"strings": {text: text for text in VALUES}, "values": list(VALUES.values())}
    assert typed(kubectl_reads(kubectl_path, HEAD + dump({"v": value}))["v"]) == typed(value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("# nothing\n---\n\t\n---\nnull\n", []),
        ("---\n# first\na: 1\n--- # second\n\nb: 2\n...\n---", [(3, {"a": 1}), (6, {"b": 2})]),
        ("a: |\r\n  x\r\n  ---\r\n---\r\nb: 2\r\n", [(1, {"a": "x\n---\n"}), (5, {"b": 2})]),
        ("a: 1\n\ufeff---\n\ufeffb: 2\n", [(1, {"a": 1}), (3, {"b": 2})]),
        (
            '{\n\t"a": [1.0, {}]\n}\n\n{"b": null}{"c": []}',
            [(1, {"a": [1, {}]}), (5, {"b": None}), (5, {"c": []})],
        ),
        ('{"a": "\\/\\ud83d\\ude00\\ud800"}\n---\nb: 2', [(1, {"a": "/\U0001f600\ufffd"}), (3, {"b": 2})]),
        ('{"a": 1, b: [yes,]} # flow style', [(1, {"a": 1, "b": [True]})]),
    ],
)
def test_documents_come_with_their_first_lines(text, expected):
    assert typed(read(text)) == typed(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["a: é", '{"a": "é"}'])
def test_a_byte_order_mark_chooses_the_encoding(text, encoding):
    assert load(("\ufeff" + text).encode(encoding), "f") == {"a": "é"}


def test_bytes_that_are_not_text_are_harmless_in_a_comment():
    assert load(b"# caf\xe9\na: 1", "f") == {"a": 1}


def test_load_takes_at_most_one_document():
    assert load(codecs.BOM_UTF8, "f") is None
    with pytest.raises(YamlError, match="f:3: expected one document"):
        load(b"a: 1\n---\nb: 2", "f")


def test_aliases_are_independent_copies():
    value = load(b"a: &x {list: []}\nb: *x\nc: {<<: *x}", "f")
    value["a"]["list"].append(1)
    assert value["b"] == value["c"] == {"list": []}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\n---\nb: hunter2\nc: 2\nb: 3", 'f:5: duplicate key "b", first on line 3'),
        (b'{"a": "hunter2",\n"a": 2}', 'f:2: duplicate key "a", first on line 1'),
        (b"on: 1\nyes: 2", 'f:2: duplicate key "true"'),
        (b"kind: A\nkind: B", "is a --- missing?"),
        (b"a:\n\tb: hunter2", "f:2: invalid YAML: a tab"),
        (b"a: 1\nhunter2\nb: 2", "f:2: invalid YAML: could not find expected ':'"),
        (b'a: 1\nb: "hunter2\nc: 1\n', "f:2: invalid YAML: found unexpected end"),
        (b"a: 1\nb: hunter2\x1b", "f:2: invalid YAML: control characters"),
        (b"a: 1\nb: hunter2\xe9", "f:2: this text is not valid UTF-8"),
        ("a: 1".encode("utf-16-le"), "f:1: this is binary, or UTF-16"),
        (b'{\n"a": "hunter2"\n"b": 2}', "f:3: invalid JSON: expected a comma or }"),
        (b'{"a": 1}\n{"b": [', "f:2: invalid JSON: the input ends before the closing ]"),
        (b"a: *hunter2", "f:1: an alias (*) names no earlier anchor"),
        (b"a: &x 1\n---\nb: *x", "f:3: an alias (*) names no earlier anchor"),
        (b"a: &x [*x]", "f:1: an alias refers to the value that contains it"),
        (b"a: .nan", "f:1: JSON has no infinite"),
        (b'{"a": 1e400}', "f:1: JSON has no infinite"),
        (b'{"a": ' + b"9" * 5000 + b"}", "f:1: JSON has no infinite"),
        (b'{"a": NaN}', "f:1: JSON has no infinite"),
        (b'{\n// hunter2\n"a": 1}', "f:2: invalid JSON: comments are not allowed"),
        (b"```yaml\na: 1\n```", "f:1: invalid YAML: this is a Markdown code fence"),
        (b"a:\xc2\xa0hunter2\nb: 1", "f:1: invalid YAML: a no-break space"),
        (b"~: 1", "f:1: a key is empty or null"),
        (b"a: {{ .Values.hunter2 }}", "is this a template"),
        (b"<<: hunter2", "f:1: the merge key << needs a mapping"),
        (b"a: !!int hunter2", "f:1: the value does not fit its tag !!int"),
        (b"a: !!binary hunter2", "f:1: a !!binary value is not valid base64"),
        (b"a: !!binary /w==", "f:1: a !!binary value is not UTF-8"),
        (b"%YAML 1.1\n---\na: 1", "f:1: invalid YAML: directives"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_line_and_cause_but_no_value(data, message):
    with pytest.raises(YamlError) as caught:
        load_all(data, "f")
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "[" * 101 + "]" * 101,
        "[" * 200_000,
        "a: " + "[" * 200_000,
        "- " * 200_000,
        "a: &a " + "[" * 60 + "]" * 60 + "\nb: " + "[" * 60 + "*a" + "]" * 60,
    ],
    ids=["just over", "json", "flow", "block", "through an alias"],
)
def test_deep_nesting_is_rejected(text):
    with pytest.raises(YamlError, match="limit of 100 levels"):
        read(text)


def test_nesting_at_the_limit_is_read():
    text = "[" * 100 + "]" * 100
    assert read(text) == [(1, json.loads(text))]


def test_an_alias_bomb_is_rejected(monkeypatch):
    monkeypatch.setattr(yaml_builder, "MAX_NODES", 10_000)
    levels = [f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]" for level in range(12)]
    with pytest.raises(YamlError, match=r"f:5: .* limit of 10,000 nodes"):
        read("\n".join(["a0: &a0 x", *levels]))


def test_size_is_limited_before_and_after_expansion():
    with pytest.raises(YamlError, match="larger than the limit of 64 MiB"):
        load_all(bytes(MAX_BYTES + 1), "f")
    with pytest.raises(YamlError, match="expands to more than the limit of 64 MiB"):
        read(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 700}]")


def test_dump_looks_like_kubectl():
    shared = ["y", "089", "2001-01-01", "plain é"]
    value = {"c": "two\nlines\n", "b": shared, "a": shared[:0], "d": StrEnum("Phase", ["on"]).on}
    assert (
        dump(value) == 'a: []\nb:\n- "y"\n- "089"\n- "2001-01-01"\n- plain é\nc: |\n  two\n  lines\nd: "on"\n'
    )
    assert "&" not in dump([shared, shared])


TEXT = st.text("01exyn_.-+:#<|'\" \t\n\r\\é\x85\u2028\ufeff", max_size=8) | st.sampled_from(list(VALUES))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(JSON)
def test_dumped_yaml_and_json_read_back_equal(value):
    assert load(dump({"v": value}).encode(), "f") == {"v": value}
    assert load(json.dumps({"v": value}, indent="\t").encode(), "f") == {"v": value}
