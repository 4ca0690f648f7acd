import asyncio
import copy

import pytest

from muster.agent.work.ignore_fields import ignored_paths, with_live_values
from muster.agent.work.jq_paths import IgnoreFieldError
from muster.api.work import IgnoreField

MANIFEST = {
    "apiVersion": "example.com/v1",
    "kind": "Widget",
    "metadata": {"name": "w", "namespace": "a", "labels": {"example.com/a~b": "x"}},
    "spec": {
        "replicas": 1,
        "args": ["a", "b", "c"],
        "containers": [{"name": "app", "image": "app:1"}, {"name": "proxy", "image": "proxy:1"}],
    },
}
REPLICAS, LABEL = ("spec", "replicas"), ("metadata", "labels", "example.com/a~b")
IMAGES = [("spec", "containers", index, "image") for index in range(2)]
ARGS = [("spec", "args", index) for index in range(3)]


def jq(*expressions):
    return IgnoreField(jq_path_expressions=list(expressions))


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (IgnoreField(), []),
        (IgnoreField(json_paths=[".spec.containers[*].image", ".spec.absent"]), IMAGES),
        (IgnoreField(json_paths=['.spec.containers[?(@.name=="proxy")].image']), IMAGES[1:]),
        (
            IgnoreField(json_paths=["[broken", ".spec.args[9].x", r".metadata.labels.example\.com/a~b"]),
            [LABEL],
        ),
        (IgnoreField(json_pointers=["/metadata/labels/example.com~1a~0b", "/spec/args/1"]), [LABEL, ARGS[1]]),
        (IgnoreField(json_pointers=["/absent/x", "/spec/args/9", "/spec/args/-", "/spec/replicas/x"]), []),
        (IgnoreField(json_paths=[".spec.replicas"], json_pointers=["/spec/replicas"]), [REPLICAS]),
        (
            jq('.spec.containers[] | select(.name | test("^p")) | .image', ".spec.replicas, .absent.x # why"),
            [IMAGES[1], REPLICAS],
        ),
        (jq(".spec.args[-1]", ".spec.args[1:][0]", ".spec.args[:1]", ".spec.args[9]", "empty"), ARGS[::-1]),
    ],
)
async def test_selectors_name_concrete_paths(entry, expected):
    assert await ignored_paths(MANIFEST, entry) == expected


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (IgnoreField(json_pointers=["spec"]), "must start with /"),
        (IgnoreField(json_pointers=["/a~2"]), "~0"),
        (IgnoreField(json_pointers=["/spec/args/first"]), '"first" is not a list index'),
        (jq(".spec", ".spec["), r'jq expression ".spec\[": syntax error'),
        (jq(".spec.replicas[]"), "Cannot iterate"),
        (jq("1"), "Invalid path expression"),
        (jq("."), "must select fields"),
        (jq('.["x" * 2000000]'), "limit of 1 MiB"),
    ],
)
async def test_bad_selectors_are_named(entry, message):
    with pytest.raises(IgnoreFieldError, match=message) as caught:
        await ignored_paths(MANIFEST, entry)
    assert "\n" not in str(caught.value)


async def test_endless_jq_is_stopped():
    with pytest.raises(IgnoreFieldError, match=r"stopped at the limit of 1 s"):
        await ignored_paths(MANIFEST, jq("until(false; .)"))


async def test_jq_sees_no_environment(monkeypatch):
    monkeypatch.setenv("SAMPLE", "value")
    assert await ignored_paths(MANIFEST, jq("select($ENV == {} and env == {}).spec.replicas")) == [REPLICAS]


async def test_jq_reads_no_file(tmp_path):
    (tmp_path / "sample.json").write_text('"replicas"')
    with pytest.raises(IgnoreFieldError, match="syntax error"):
        await ignored_paths(MANIFEST, jq(f'import "sample" as $s {{search: "{tmp_path}"}}; .spec[$s[0]]'))


async def test_a_repeated_expression_starts_no_process(monkeypatch):
    first = await ignored_paths(MANIFEST, jq(".spec.containers[].image"))
    monkeypatch.delattr(asyncio, "create_subprocess_exec")
    assert await ignored_paths(MANIFEST, jq(".spec.containers[].image")) == first == IMAGES


def test_only_ignored_fields_take_live_values_and_nothing_is_shared():
    live = {"spec": {"replicas": 5, "args": ["live"], "containers": []}}
    before = copy.deepcopy((MANIFEST, live))
    result = with_live_values(MANIFEST, live, [REPLICAS, ARGS[2], ("spec", "args"), ("spec", "absent", "x")])
    assert result == {**MANIFEST, "spec": {**MANIFEST["spec"], "replicas": 5, "args": ["live"]}}
    result["spec"]["args"].clear()
    result["spec"]["containers"].clear()
    assert (MANIFEST, live) == before


def test_what_the_live_object_lacks_is_removed():
    result = with_live_values(MANIFEST, {"spec": {"args": ["live"]}}, [REPLICAS, LABEL, *ARGS])
    assert result["spec"] == {"args": ["live"], "containers": MANIFEST["spec"]["containers"]}
    assert result["metadata"]["labels"] == {}


def test_named_items_are_paired_by_name_and_a_new_one_is_applied_in_full():
    live = {"spec": {"containers": [{"name": "injected", "image": "x"}, {"name": "app", "image": "app:2"}]}}
    containers = with_live_values(MANIFEST, live, IMAGES)["spec"]["containers"]
    assert containers == [{"name": "app", "image": "app:2"}, {"name": "proxy", "image": "proxy:1"}]


def test_repeated_names_are_paired_in_order():
    manifest = {"mounts": [{"name": "data", "path": "/a"}, {"name": "data", "path": "/b"}]}
    live = {"mounts": [{"name": "token"}, {"name": "data", "path": "/c"}, {"name": "data", "path": "/d"}]}
    assert (
        with_live_values(manifest, live, [("mounts", 0, "path"), ("mounts", 1, "path")])["mounts"]
        == live["mounts"][1:]
    )


@pytest.mark.parametrize("paths", [[()], [("metadata",), ("kind",), ("apiVersion",), ("metadata", "name")]])
def test_identity_is_never_touched(paths):
    live = {
        "kind": "Other",
        "metadata": {"name": "other", "uid": "1", "labels": {}},
        "spec": MANIFEST["spec"],
    }
    assert with_live_values(MANIFEST, live, paths) == {
        **MANIFEST,
        "metadata": {**MANIFEST["metadata"], "labels": {}},
    }
