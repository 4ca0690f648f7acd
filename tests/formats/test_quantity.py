import json
import subprocess
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.formats.quantity import QuantityError, canonical, parse, total

CANONICAL = {
    "0Gi": "0",
    "-0": "0",
    "1000": "1k",
    "1024": "1024",
    "0.5": "500m",
    ".5": "500m",
    "-1.5": "-1500m",
    "2000m": "2",
    "100u": "100u",
    "0.1n": "1n",
    "-0.1n": "-1n",
    "1.0000000001": "1000000001n",
    "1.5k": "1500",
    "1000M": "1G",
    "1E": "1E",
    "1.5Gi": "1536Mi",
    "1024Mi": "1Gi",
    "1000Ki": "1000Ki",
    "0.5Ki": "512",
    "0.9765625Ki": "1k",
    "1.1Ki": "1126400m",
    "0.0001Ki": "102400u",
    "-2048Ki": "-2Mi",
    "7Ei": "7Ei",
    "9Ei": "9223372036854775807",
    "12e6": "12e6",
    "1e4": "10e3",
    "1.5e3": "1500",
    "1e-2": "10e-3",
    "1e-20": "1e-9",
    "1e30": "1e30",
    " 1Mi ": "1Mi",
}


@pytest.mark.parametrize(("text", "expected"), CANONICAL.items())
def test_canonical_form(text, expected):
    assert canonical(text) == expected


def test_kubectl_agrees_with_the_table(kubectl_path):
    limits = {f"example.com/r{index:02}": text for index, text in enumerate(CANONICAL)}
    container = {"name": "c", "resources": {"limits": limits}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [container]}}
    command = [kubectl_path, "set", "resources", "--local", "-f", "-", "--requests=cpu=1", "-o", "json"]
    output = subprocess.run(command, input=json.dumps(pod).encode(), capture_output=True, check=True).stdout
    printed = json.loads(output)["spec"]["containers"][0]["resources"]["limits"]
    assert list(printed.values()) == list(CANONICAL.values())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("100m", Fraction(1, 10)),
        ("1.5Ki", 1536),
        ("+2E3", 2000),
        (3, 3),
        (0.1, Fraction(1, 10)),
        (1e22, 10**22),
    ],
)
def test_parse_is_exact(value, expected):
    assert parse(value) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], "0"),
        (["500m", 2, "1500m"], "4"),
        (["512Mi", "1.5Gi"], "2Gi"),
        (["1Gi", "1G"], "2073741824"),
        (["1k", "1Ki", "976"], "3k"),
        (["0", "1Ki", "1024"], "2Ki"),
        (["1", "-1", "1Mi"], "1Mi"),
        (["999E", "1E"], "1e21"),
    ],
)
def test_total_keeps_the_notation_of_its_first_term(values, expected):
    assert total(values) == expected


@pytest.mark.parametrize(
    "value", ["", "Gi", ".", "1K", "1 Gi", "1GB", "1e", "1e1.5", "1,5", "\u0661", float("nan")]
)
def test_other_text_is_rejected(value):
    with pytest.raises(QuantityError, match="is not a quantity"):
        parse(value)


@pytest.mark.parametrize("value", [True, None, []])
def test_other_types_are_rejected(value):
    with pytest.raises(QuantityError, match="must be a string or a number"):
        parse(value)


@pytest.mark.parametrize("value", ["1e999999999", "1e-999999999", "9" * 5000, 10**5000], ids=range(4))
def test_huge_values_are_rejected(value):
    with pytest.raises(QuantityError, match="limit of"):
        parse(value)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.sampled_from(list(CANONICAL)), max_size=5))
def test_a_total_loses_nothing(values):
    assert parse(total(values)) == sum(map(parse, values))
