import io
import json
import os
from pathlib import Path

import pytest

from muster.errors import MusterError
from muster.manifests.manifest import Manifest
from muster.sources.files import read_manifests

HEAD = "apiVersion: v1\nkind: ConfigMap\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(json.dumps(config_map(Path(name).stem)))


def piped(text):
    return read_manifests(["-"], io.BytesIO(text.encode()))


def origins(*paths):
    return [manifest.origin for manifest in read_manifests(paths)]


def test_objects_keep_their_order_and_origin():
    text = f"# two\n{HEAD}metadata: {{name: b}}\n---\n---\n{HEAD}metadata: {{name: a}}"
    assert piped(text) == [Manifest(config_map("b"), "<stdin>:2"), Manifest(config_map("a"), "<stdin>:7")]


def test_folders_are_walked_in_order_without_hidden_entries_or_other_file_types():
    write("d/z.json", "d/m/a.yml", "d/a.YAML", "d/.hidden.yaml", "d/.git/a.yaml", "d/README.md")
    os.mkfifo("d/pipe.yaml")
    assert origins("d") == ["d/a.YAML:1", "d/m/a.yml:1", "d/z.json:1"]


def test_a_named_file_is_read_whatever_its_name():
    write(".app.txt")
    assert origins(".app.txt") == [".app.txt:1"]


def test_a_file_is_read_once_however_it_is_reached():
    write("d/a.yaml")
    Path("d/link.yaml").symlink_to("a.yaml")
    Path("d/loop").symlink_to(".")
    assert origins("d/a.yaml", "./d/../d/a.yaml", "d") == ["d/a.yaml:1"]


def test_lists_are_flattened_with_the_line_of_each_item():
    inner = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "b"}}]}
    text = (
        f"kind: List\nitems:\n- {json.dumps(config_map('a'))}\n- {json.dumps(inner)}\n---\nkind: List\nitems:"
    )
    assert piped(text) == [Manifest(config_map("a"), "<stdin>:3"), Manifest(config_map("b"), "<stdin>:4")]


def test_a_kind_that_only_ends_in_list_is_an_object():
    body = {**config_map("a"), "kind": "AllowList"}
    assert piped(json.dumps(body)) == [Manifest(body, "<stdin>:1")]


def test_null_optional_metadata_is_accepted():
    [manifest] = piped(HEAD + "metadata: {name: a, namespace: null, labels: null}")
    assert manifest.body["metadata"] == {"name": "a", "namespace": None, "labels": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("words", "1: expected a Kubernetes object, found a string"),
        ("- a: 1", "1: expected a Kubernetes object, found a list; separate objects"),
        ("kind: List\nitems:\n- 3", "3: expected a Kubernetes object, found a number"),
        ("kind: List\nitems: {}", "1: items must be a list, not a mapping"),
        ("\nkind: Pod", "2: apiVersion is missing"),
        ("apiVersion: v1", "1: kind is missing"),
        ("apiVersion: 1", "1: apiVersion must be a string, not a number; quote it"),
        ("apiVersion: v1\nkind: [List]", "1: kind must be a string, not a list"),
        (HEAD, "1: metadata.name is missing"),
        (HEAD + "metadata: []", "1: metadata must be a mapping, not a list"),
        (HEAD + "metadata: {name: no}", "1: metadata.name must be a string, not a boolean; quote it"),
        (HEAD + "metadata: {generateName: a-}", "1: metadata.generateName is not supported"),
        (HEAD + "metadata: {name: a, namespace: 7}", "1: metadata.namespace must be a string"),
        (HEAD + "metadata: {name: a, labels: [x]}", "1: metadata.labels must be a mapping"),
        (HEAD + "metadata: {name: a, labels: {v: 1.0}}", '1: metadata.labels["v"] must be a string'),
        (HEAD + "metadata: {name: a, annotations: {v: }}", '1: metadata.annotations["v"] must be a string'),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization", "1: this is a kustomization"),
        ("a: 1\n\tb: 2", "2: invalid YAML"),
    ],
)
def test_errors_name_their_line(text, message):
    with pytest.raises(MusterError) as caught:
        piped(text)
    assert str(caught.value).startswith(f"<stdin>:{message}")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent.yaml", "absent.yaml: cannot read: no such file"),
        ("broken", "broken/a.yaml: cannot read: no such file"),
        ("empty", "no Kubernetes objects in empty; folders are searched"),
        ("-", "no Kubernetes objects in <stdin>"),
        ("", "a file name is empty"),
        ("https://example.com/a.yaml", "URLs are not read"),
    ],
)
def test_unusable_inputs_are_named(path, message):
    Path("empty").mkdir()
    Path("broken").mkdir()
    Path("broken/a.yaml").symlink_to("gone")
    with pytest.raises(MusterError, match=message):
        read_manifests([path], io.BytesIO(b"# nothing\n---\n"))
