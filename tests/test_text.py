import pytest

from muster.text import counted, listed


@pytest.mark.parametrize(("number", "text"), [(0, "0 clusters"), (1, "1 cluster"), (1200, "1,200 clusters")])
def test_counted(number, text):
    assert counted(number, "cluster") == text


@pytest.mark.parametrize(
    ("items", "options", "text"),
    [
        ("", {}, ""),
        ("edcba", {}, "e, d, c, b, a"),
        ("abcdef", {}, "a, b, c, d, e and 1 more"),
        ("a" * 1202, {"most": 2}, "a, a and 1,200 more"),
        ("ab", {"most": 2, "separator": "; "}, "a; b"),
        ("abcd", {"most": 2, "separator": "; "}, "a; b; and 2 more"),
    ],
)
def test_listed(items, options, text):
    assert listed(iter(items), **options) == text
