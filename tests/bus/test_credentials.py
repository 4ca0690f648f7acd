import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.builtin import Secret
from muster.api.meta import ObjectMeta
from muster.bus import tokens
from muster.bus.addresses import parse_address
from muster.bus.authority import NODE_JWT_SECONDS, NatsAuthority
from muster.bus.keys import Key, Role, is_valid_signature
from muster.errors import MusterError, UsageError
from muster.hub.nodes.bus import Revocations

TOKEN = tokens.NodeToken(["hub:4222"], "a certificate", Key.new().seed, "a.b.c")


def test_a_signature_is_valid_only_for_its_user_key_and_text():
    key, account = Key.new(), Key.new(Role.ACCOUNT)
    assert (key.seed[:2], key.public[0], account.public[0]) == ("SU", "U", "A")
    assert is_valid_signature(Key(key.seed).public, b"text", key.sign(b"text"))
    assert not is_valid_signature(key.public, b"other", key.sign(b"text"))
    assert not is_valid_signature(account.public, b"text", account.sign(b"text"))
    assert not any(
        is_valid_signature(invalid, b"text", key.sign(b"text"))
        for invalid in ("", "é", key.seed, key.public[:-1])
    )


def test_a_token_survives_copying():
    pasted = "\ufeff " + "\r\n  ".join(textwrap.wrap(TOKEN.pack(), 40, break_on_hyphens=False)) + "\r\n"
    assert tokens.unpack(pasted) == TOKEN


def test_a_token_that_is_truncated_or_mistyped_anywhere_is_refused():
    text = TOKEN.pack()
    for at in range(len(text) - 1):
        with pytest.raises(UsageError, match="node token"):
            tokens.unpack(text[:at])
        with pytest.raises(UsageError, match="node token"):
            tokens.unpack(text[:at] + "é" + text[at + 1 :])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("hub", "hub:4222"), (" nats://10.0.0.1:1/ ", "10.0.0.1:1"), ("tls://[fd00::1]", "[fd00::1]:4222")],
)
def test_an_address_is_normalised(text, expected):
    assert parse_address(text) == expected


@pytest.mark.parametrize(
    "text", ["", "hub:0", "hub:x", "https://hub", "me:secret@hub", "a b", "hub/x", "::1"]
)
def test_an_invalid_address_is_refused_without_showing_its_password(text):
    with pytest.raises(UsageError, match="is not a NATS address") as caught:
        parse_address(text)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b'{"format": 2}', "has format 2"), (b'{"format": 1}', "damaged"), (b"\xff", "damaged")],
)
def test_keys_that_are_newer_or_damaged_are_refused(text, cause):
    with pytest.raises(MusterError, match=cause):
        NatsAuthority.read(Secret(metadata=ObjectMeta(name="s"), data={"authority.json": text}))


@given(st.lists(st.integers(1, 3 * NODE_JWT_SECONDS), min_size=1, max_size=10))
def test_a_revocation_outlasts_the_keys_credentials_and_each_list_is_newer(times):
    revoked, times = Revocations(), sorted(times)
    for number, now in enumerate(times):
        revoked, before = revoked.adding(f"key{number}", now), revoked
        assert revoked.issued > before.issued
    live = {f"key{number}" for number, then in enumerate(times) if then + NODE_JWT_SECONDS >= times[-1]}
    assert live <= revoked.until.keys()
