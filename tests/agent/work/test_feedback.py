import pytest

from muster.agent.work.feedback import read_feedback
from muster.api.work import FeedbackPath, FeedbackRule, FeedbackValue, FieldValue

WELL_KNOWN = FeedbackRule("WellKnownStatus")
WIDGET = {
    "apiVersion": "example.com/v1",
    "kind": "Widget",
    "status": {
        "zero": 0,
        "off": False,
        "text": "",
        "ratio": 0.5,
        "null": None,
        "items": [{"b": "é", "a": 1}, {"a": 2}],
    },
}


def paths(**named):
    return FeedbackRule("JSONPaths", [FeedbackPath(name, path) for name, path in named.items()])


@pytest.mark.parametrize(
    ("kind", "status", "expected"),
    [
        ("apps/v1 Deployment", {"replicas": 3, "readyReplicas": 2}, [("ReadyReplicas", 2), ("Replicas", 3)]),
        (
            "apps/v1 DaemonSet",
            {"numberAvailable": 1, "numberReady": 2, "desiredNumberScheduled": 3},
            [("NumberReady", 2), ("DesiredNumberScheduled", 3), ("NumberAvailable", 1)],
        ),
        (
            "batch/v1 Job",
            {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]},
            [("JobComplete", "True"), ("JobSucceeded", 1)],
        ),
        (
            "v1 Pod",
            {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]},
            [("PodReady", "False"), ("PodPhase", "Running")],
        ),
        ("v1 Pod", {}, []),
    ],
)
def test_well_known_status(kind, status, expected):
    version, kind = kind.split()
    values, errors = read_feedback({"apiVersion": version, "kind": kind, "status": status}, [WELL_KNOWN])
    assert [
        (value.name, value.field_value.string or value.field_value.integer) for value in values
    ] == expected
    assert errors == []


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".status.zero", FieldValue("Integer", integer=0)),
        (".status.off", FieldValue("Boolean", boolean=False)),
        (".status.text", FieldValue("String", string="")),
        (".status.ratio", FieldValue("JsonRaw", json_raw="0.5")),
        (".status.items[0]", FieldValue("JsonRaw", json_raw='{"a":1,"b":"é"}')),
        (".status.items[*].a", FieldValue("JsonRaw", json_raw="[1,2]")),
        (".status.null", None),
        (".status.absent", None),
    ],
)
def test_values_are_typed(path, expected):
    values = [FeedbackValue("v", expected)] if expected else []
    assert read_feedback(WIDGET, [paths(v=path)]) == (values, [])


def test_errors_do_not_hide_other_values():
    versions = [FeedbackPath("old", ".kind", "v1beta1"), FeedbackPath("new", ".kind", "v1")]
    rules = [WELL_KNOWN, paths(bad=".status.items[5]", good=".kind"), FeedbackRule("JSONPaths", versions)]
    values, errors = read_feedback(WIDGET, rules)
    assert [value.name for value in values] == ["good", "new"]
    assert errors == [
        "example.com/v1 Widget has no well-known status; use a JSONPaths rule",
        "bad: index 5 is out of range: .status.items has length 2",
        "old: the path is for version v1beta1, but the object is v1",
    ]


def test_raw_json_is_limited_in_bytes():
    obj = {"fits": ["é" * 510], "long": ["é" * 510 + "x"]}
    values, errors = read_feedback(obj, [paths(fits=".fits", long=".long")])
    assert [value.name for value in values] == ["fits"]
    assert errors == ["long: the value is over the limit of 1024 bytes of JSON; narrow the path"]


def test_a_name_is_reported_once():
    values, errors = read_feedback(WIDGET, [paths(v=".kind"), paths(v=".kind"), paths(v=".apiVersion")])
    assert values == [FeedbackValue("v", FieldValue("String", string="Widget"))]
    assert errors == ["v: an earlier rule reports another value under this name"]
