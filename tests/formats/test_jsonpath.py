import functools
import json
import operator
import subprocess

import pytest

from muster.formats.jsonpath import JsonPathError, compile_path

OBJECT = {
    "apiVersion": "example.com/v1",
    "kind": "Sample",
    "metadata": {"name": "sample", "labels": {"app.kubernetes.io/name": "web"}},
    "list": [1, 2, 3, 4],
    "empty": [],
    "null": None,
    "text": "hi",
    "conditions": [
        {"type": "Ready", "count": 1, "ok": True, "load": 1.5, "inner": {"x": 7}},
        {"type": "Synced", "count": 2, "ok": False, "load": 2.5},
        {"type": "a) =='b"},
    ],
}
MATCHES = {
    ".text": ["hi"],
    "$.text": ["hi"],
    "['text']": ["hi"],
    ".metadata .name": ["sample"],
    ".null": [None],
    ".absent.deeper[3]": [],
    ".null[0]": [],
    ".text.deeper": [],
    ".list.0": [],
    ".": [],
    r".metadata.labels.app\.kubernetes\.io/name": ["web"],
    r".metadata.labels['app\.kubernetes\.io/name']": ["web"],
    ".metadata.labels['app.kubernetes.io/name']": [],
    "['metadata.name']": ["sample"],
    ".metadata.labels.*": ["web"],
    ".list.*": [1, 2, 3, 4],
    ".list[*]": [1, 2, 3, 4],
    ".empty[*]": [],
    ".list[0]": [1],
    ".list[-1]": [4],
    ".list[1:3]": [2, 3],
    ".list[-2:]": [3, 4],
    ".list[:-1]": [1, 2, 3],
    ".list[::2]": [1, 3],
    ".list[4:]": [],
    ".list[2, 0]": [3, 1],
    ".conditions[0:2]['type','count']": ["Ready", "Synced", 1, 2],
    "..count": [1, 2],
    "..inner..x": [7],
    '.conditions[?(@.type=="Ready")].count': [1],
    ".conditions[?(@.type == 'Synced')].count": [2],
    """.conditions[?(@.type=="a) =='b")].type""": ["a) =='b"],
    ".conditions[?(@.count!=1)].type": ["Synced"],
    ".conditions[?(@.count<=1)].type": ["Ready"],
    ".conditions[?(2==@.count)].type": ["Synced"],
    ".conditions[?(@.load>2.0)].type": ["Synced"],
    ".conditions[?(@.ok==true)].type": ["Ready"],
    ".conditions[?(@.ok)].type": ["Ready", "Synced"],
    ".conditions[?(@.inner.x>=7)].type": ["Ready"],
    ".list[?(@>2)]": [3, 4],
}
ERRORS = {
    "text": "start keys with a dot",
    "{.text}": "without braces",
    ".list[0": "not closed",
    ".list[?(@>1]": "not closed",
    '["text"]': "single quotes",
    "....text": "cannot follow",
    ".list[::0]": "must be positive",
    ".list[4]": "index 4 is out of range: .list has length 4",
    ".list[-5]": "out of range",
    ".list[1:9]": "out of range",
    ".list[3:1]": "out of range",
    ".text[0]": ".text is a string, not a list",
    ".metadata[*]": "is a map, not a list",
    ".metadata[?(@.name)]": "is a map, not a list",
    ".conditions[?(@.type==Ready)]": "quote text",
    ".conditions[?(@.type='Ready')]": "unknown operator =",
    ".conditions[?(@.count==1&&@.ok)]": "one comparison",
    ".conditions[?(@.count=='1')]": "cannot compare an integer == a string",
    ".conditions[?(@.load>2)]": "cannot compare a float > an integer",
    ".conditions[?(@.ok>true)]": "cannot compare a boolean",
    ".conditions[?(@.*==1)]": "must match one value",
}


@pytest.mark.parametrize(("text", "expected"), MATCHES.items())
def test_find_and_locate_give_the_same_matches(text, expected):
    path = compile_path(text)
    assert path.find(OBJECT) == expected
    assert [functools.reduce(operator.getitem, keys, OBJECT) for keys in path.locate(OBJECT)] == expected


@pytest.mark.parametrize(("text", "message"), ERRORS.items())
def test_errors_name_the_cause(text, message):
    with pytest.raises(JsonPathError, match=message):
        compile_path(text).find(OBJECT)


def test_kubectl_agrees_with_the_tables(kubectl_path):
    def kubectl_finds(text):
        command = [kubectl_path, "patch", "--local", "--type=merge", "-p={}", "-f", "-"]
        command.append(f"-o=jsonpath-as-json={{{text}}}")
        result = subprocess.run(command, input=json.dumps(OBJECT).encode(), capture_output=True)
        return "error" if result.returncode else json.loads(result.stdout)

    assert {text: kubectl_finds(text) for text in MATCHES | ERRORS} == MATCHES | dict.fromkeys(
        ERRORS, "error"
    )


def test_locations_count_from_the_front():
    assert compile_path(".conditions[-1].type").locate(OBJECT) == [("conditions", 2, "type")]


def test_an_empty_list_does_not_hide_later_ones():
    assert compile_path("[*][*]").find([[1], [], [2]]) == [1, 2]


def test_wildcards_do_not_depend_on_key_order():
    assert compile_path(".*").find({"b": 2, "a": 1}) == [1, 2]


def test_runaway_paths_are_stopped():
    nested = functools.reduce(lambda inner, _: [inner], range(30), 1)
    with pytest.raises(JsonPathError, match="limit of 200,000 values"):
        compile_path("[0,0,0,0]" * 30).find(nested)
    with pytest.raises(JsonPathError, match="limit of 1024 characters"):
        compile_path(".a" * 1000)
