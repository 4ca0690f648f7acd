import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.meta import ObjectMeta
from muster.kube.patch import difference

KEYS = st.sampled_from("ab")
VALUES = st.recursive(
    st.sampled_from([0, 1, True, False, "", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=5,
)


def merge(target, patch):
    """RFC 7386, section 2."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    merged = target | {key: merge(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_the_patch_leads_from_old_to_new(old, new):
    assert json.dumps(merge(old, difference(old, new)), sort_keys=True) == json.dumps(new, sort_keys=True)


@pytest.mark.parametrize(
    ("old", "new", "patch"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 3}}, {"a": {"c": 3}}),
        ({"a": [1]}, {"a": [True]}, {"a": [True]}),
        ({"a": [1]}, {"a": (1,)}, {}),
        ({"a": msgspec.Raw(b'{"b": 1}')}, {"a": {"b": 1}}, {}),
        (ObjectMeta(name="a", generation=2), ObjectMeta(name="a", uid="u"), {"generation": None, "uid": "u"}),
    ],
)
def test_the_patch_holds_only_differences(old, new, patch):
    assert difference(old, new) == patch
