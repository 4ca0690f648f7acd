import pytest

from muster.text import as_displayed, counted, listed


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


def test_output_is_shown_as_a_terminal_would():
    assert as_displayed("10%\r50%\r100%\r\ndone\r\n") == "100%\ndone\n"
    assert as_displayed("\x1b[1;31mred\x1b[0m \x1b]0;title\x07ab\bc\x1b(B") == "red ac"
    assert as_displayed("downloading\r\x1b[Kok") == "ok"
