from types import SimpleNamespace

import pytest

from muster.releases.retention import is_undoing
from muster.releases.stamps import FORMAT, Stamp


@pytest.mark.parametrize(
    ("stamp", "undoing"),
    [
        (Stamp(FORMAT, 2, "d", 1, 0), True),
        (Stamp(FORMAT, 2, "d", 1, 0, verified=True), False),
        (Stamp(1, 2, "d", 1, 0), False),
        (Stamp(FORMAT, 1, "d", 1, 0), False),
        (None, False),
    ],
)
def test_only_a_revision_that_has_pruned_nothing_is_undone_at_once(stamp, undoing):
    assert is_undoing([SimpleNamespace(stamp=stamp)], 1, (1,)) == undoing
