from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.bus.keys import Key
from muster.node.redaction import RedactingStream, Redactor

KEY = "-----BEGIN EC PRIVATE KEY-----\nMHcCAQEE\n-----END EC PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("join abcdef.0123456789abcdef now", "join [hidden] now"),
        ("x --password p@ss --token=t1 -v", "x --password [hidden] --token=[hidden] -v"),
        ("x --password 'two words' y", "x --password [hidden] y"),
        ("https://me:p@ss@example.com/a@b", "https://me:[hidden]@example.com/a@b"),
        ("    client-key-data: LS0tLS1C\n", "    client-key-data: [hidden]\n"),
        (f"before\n{KEY}\nafter", "before\n[hidden]\nafter"),
        (f"seed={Key.new().seed}.", "seed=[hidden]."),
        (f"Bearer {Key.new().issue('s', 'n', {}, 1)}", "Bearer [hidden]"),
    ],
    ids=range(8),
)
def test_what_looks_like_a_secret_is_hidden(text, cleaned):
    assert Redactor().redact(text) == cleaned


def test_ordinary_output_is_left_alone():
    text = "https://example.com:6443/x registry.k8s.io/pause@sha256:ab --token-ttl 1h\r\nkernel.5\n\nno end"
    assert Redactor().redact(text) == text


@given(st.lists(st.integers(0, 150), max_size=8))
def test_a_secret_is_hidden_however_the_output_is_cut(cuts):
    redactor = Redactor()
    redactor.hide("first-line\r\n  second-line\nno")
    text = f"a first-line b\n{KEY}\nno second-line"
    stream, edges = RedactingStream(redactor), [0, *sorted(cuts), len(text) + 150]
    pieces = [stream.feed(text[start:end]) for start, end in pairwise(edges)]
    assert "".join(pieces) + stream.end() == "a [hidden] b\n[hidden]\nno [hidden]"


def test_an_endless_line_is_passed_on_without_its_secrets():
    redactor = Redactor()
    redactor.hide("the-secret")
    stream, text = RedactingStream(redactor), "padding the-secret " * 20000
    early = "".join(stream.feed(text[start : start + 1001]) for start in range(0, len(text), 1001))
    assert len(early) > len(text) / 2
    assert early + stream.end() == text.replace("the-secret", "[hidden]")
