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
    "damage", [lambda t: t[:-5], lambda t: t[:40] + "AAAA" + t[44:], lambda t: t + "é", lambda t: t[3:]]
)
def test_a_damaged_token_is_refused(damage):
    with pytest.raises(UsageError, match="join token"):
        unpack(damage(pack(CONFIG)))
