import msgspec
import pytest

from muster.api.cluster import SET_LABEL, ManagedClusterSet
from muster.api.meta import LabelSelector, Requirement
from muster.kube.selectors import SelectorError, matcher, set_matcher

LABELS = {"prod": {"env": "prod", SET_LABEL: "blue"}, "dev": {"env": "dev"}, "empty": {"env": ""}, "none": {}}


def chosen(matches):
    return " ".join(name for name, labels in LABELS.items() if matches(labels))


def expression(*parts):
    return LabelSelector(match_expressions=[Requirement(*parts)])


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (LabelSelector(), "prod dev empty none"),
        (LabelSelector({"env": "prod"}), "prod"),
        (LabelSelector({"env": ""}), "empty"),
        (expression("env", "In", ["prod", "dev"]), "prod dev"),
        (expression("env", "NotIn", ["prod"]), "dev empty none"),
        (expression("env", "Exists"), "prod dev empty"),
        (expression("env", "DoesNotExist"), "none"),
        (LabelSelector({"env": "dev"}, [Requirement(SET_LABEL, "Exists")]), ""),
    ],
)
def test_matching(selector, expected):
    assert chosen(matcher(selector)) == expected


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        *(
            (LabelSelector({key: "v"}), "label key")
            for key in ("", "a b", "a/b/c", "A.io/b", "k" * 64, "k\n")
        ),
        *((LabelSelector({"k": value}), "label value") for value in ("a b", "-a", "v" * 64)),
        (expression("k", "Equals", ["v"]), "not an operator"),
        (expression("k", "NotIn"), "needs values"),
        (expression("k", "Exists", ["v"]), "takes no values"),
    ],
)
def test_invalid_selectors(selector, cause):
    with pytest.raises(SelectorError, match=cause):
        matcher(selector)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({}, "prod"),
        ({"selectorType": "LabelSelector"}, ""),
        ({"selectorType": "LabelSelector", "labelSelector": {}}, "prod dev empty none"),
        ({"selectorType": "LabelSelector", "labelSelector": {"matchLabels": {"env": "dev"}}}, "dev"),
    ],
)
def test_membership_of_a_set(selector, expected):
    body = {"metadata": {"name": "blue"}, "spec": {"clusterSelector": selector}}
    assert chosen(set_matcher(msgspec.convert(body, ManagedClusterSet))) == expected
