import textwrap

import pytest

from muster.admin.membership.tokens import pack, unpack
from muster.errors import UsageError

CONFIG = b"kind: Config\n" + bytes(range(256))


def test_a_token_survives_being_pasted():
    assert (
        unpack("  " + "\r\n".join(textwrap.wrap(pack(CONFIG), 60, break_on_hyphens=False)) + "\n") == CONFIG
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda token: token[:-5],
        lambda token: token[:40] + "AAAA" + token[44:],
        lambda token: token + "é",
        lambda token: token[3:],
    ],
)
def test_a_damaged_token_is_refused(damage):
    with pytest.raises(UsageError, match="join token"):
        unpack(damage(pack(CONFIG)))
