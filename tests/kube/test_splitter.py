import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.kube.splitter import ListSplitter

TEXT = st.text('ab"\\{}[],:é\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=3)


def split(text, size):
    splitter = ListSplitter()
    items = [
        item for start in range(0, len(text), size) for item in splitter.feed(text[start : start + size])
    ]
    return items, bytes(splitter.frame)


@given(st.lists(OBJECTS, max_size=4), OBJECTS, st.booleans(), st.sampled_from([None, 1]), st.integers(1, 80))
def test_a_list_splits_the_same_for_any_chunk_size(items, metadata, items_first, indent, size):
    whole = {"kind": "List", "metadata": metadata, "items": items}
    text = json.dumps(whole, sort_keys=items_first, indent=indent, ensure_ascii=False).encode()
    found, frame = split(text, size)
    assert [json.loads(item) for item in found] == items
    assert json.loads(frame) == whole | {"items": []}


LOOKALIKES = st.recursive(
    st.fixed_dictionaries({"metadata": VALUES}),
    lambda inner: st.lists(inner, max_size=3).map(lambda parts: {"metadata": {}, "parts": parts}),
    max_leaves=4,
)


@given(st.lists(LOOKALIKES, max_size=8), st.integers(1, 600))
def test_nested_objects_that_look_like_items_stay_inside_their_item(items, size):
    texts = [json.dumps(item, separators=(",", ":")).encode() for item in items]
    after = b'],"more":{"a":[{"metadata":1},{"metadata":2}]}}'
    assert split(b'{"items":[' + b",".join(texts) + after, size) == (texts, b'{"items":[' + after)


@pytest.mark.parametrize("size", [999, 99_999])
def test_an_item_may_nest_deeper_than_any_decoder_goes(size):
    deep = b'{"a":' + b'[{"b":' * 5000 + b"1" + b"}]" * 5000 + b"}"
    assert split(b'{"items":[{},%s,{}]}' % deep, size) == ([b"{}", deep, b"{}"], b'{"items":[]}')


def test_a_truncated_list_has_an_incomplete_frame():
    assert split(b'{"metadata":{},"items":[{"a":1},{"a"', 5) == ([b'{"a":1}'], b'{"metadata":{},"items":[')
