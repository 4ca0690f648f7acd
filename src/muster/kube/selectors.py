"""Parsing and matching label selectors, and membership of cluster sets."""

import re
from collections.abc import Callable, Mapping

from muster.api.cluster import SET_LABEL, ManagedClusterSet
from muster.api.meta import LabelSelector, Requirement
from muster.errors import MusterError, UsageError

Matcher = Callable[[Mapping[str, str]], bool]

_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_VALUE}")
_TERM = re.compile(
    r"!\s*(?P<absent>[^\s!=()]+)|(?P<key>[^\s!=()]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>\S*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)


class SelectorError(MusterError):
    pass


def parse_selector(text: str) -> LabelSelector:
    """Parses what a user has written in kubectl's notation. Raises UsageError."""
    requirements = []
    for part in re.split(r",(?![^()]*\))", text):
        if not (term := _TERM.fullmatch(part.strip())):
            raise UsageError(f"{text!r} is not a label selector; write it like env=prod,region in (eu,us)")
        if term["sign"] or term["word"]:
            operator = "NotIn" if term["sign"] == "!=" or term["word"] == "notin" else "In"
            values = [term["value"]] if term["sign"] else list(map(str.strip, term["values"].split(",")))
            requirements.append(Requirement(term["key"], operator, values))
        elif term["absent"]:
            requirements.append(Requirement(term["absent"], "DoesNotExist"))
        else:
            requirements.append(Requirement(term["key"], "Exists"))
    selector = LabelSelector(match_expressions=requirements)
    check_user_input(selector)
    return selector


def check_user_input(selector: LabelSelector) -> None:
    """Raises UsageError for a key or value that Kubernetes would reject."""
    try:
        matcher(selector)
    except SelectorError as error:
        raise UsageError(str(error)) from None


def matcher(selector: LabelSelector) -> Matcher:
    """Compiles a selector. Raises SelectorError at once for one that Kubernetes would reject."""
    requirements = [Requirement(key, "In", [value]) for key, value in selector.match_labels.items()]
    requirements += selector.match_expressions
    for requirement in requirements:
        _validate(requirement)
    tests = [
        (requirement.key, frozenset(requirement.values), requirement.operator in ("In", "Exists"))
        for requirement in requirements
    ]

    def matches(labels: Mapping[str, str]) -> bool:
        for key, values, wanted in tests:  # noqa: SIM110  A loop is faster, and this runs for every cluster.
            if (labels.get(key) in values if values else key in labels) != wanted:
                return False
        return True

    return matches


def set_matcher(cluster_set: ManagedClusterSet) -> Matcher:
    """Compiles a test of whether a cluster's labels make it a member of the set."""
    selector, name = cluster_set.spec.cluster_selector, cluster_set.name
    if selector.selector_type != "LabelSelector":
        return lambda labels: labels.get(SET_LABEL) == name
    return (lambda _: False) if selector.label_selector is None else matcher(selector.label_selector)


def keys_of(selector: LabelSelector | None) -> set[str]:
    """The label keys that the selector reads."""
    return (
        {*selector.match_labels, *(requirement.key for requirement in selector.match_expressions)}
        if selector
        else set()
    )


def _validate(requirement: Requirement) -> None:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if not _KEY.fullmatch(key):
        raise SelectorError(f"{key!r} is not a valid label key")
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        raise SelectorError(f"{operator!r} is not an operator; use In, NotIn, Exists or DoesNotExist")
    if bool(values) != (operator in ("In", "NotIn")):
        raise SelectorError(f"{key}: the operator {operator} {'takes no' if values else 'needs'} values")
    for value in values:
        if value and not re.fullmatch(_VALUE, value):
            raise SelectorError(f"{key}: {value!r} is not a valid label value")
