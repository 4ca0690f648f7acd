import json

from hypothesis import given
from hypothesis import strategies as st

from muster.kube.splitter import Splitter

TEXT = st.text('ab"\\{}[],:é\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=3)


def split(text, size):
    splitter = Splitter()
    items = [item for at in range(0, len(text), size) for item in splitter.feed(text[at : at + size])]
    return items, bytes(splitter.frame)


@given(st.lists(OBJECTS, max_size=4), OBJECTS, st.booleans(), st.sampled_from([None, 1]), st.integers(1, 80))
def test_a_list_comes_apart_alike_wherever_it_is_cut(items, metadata, items_first, indent, size):
    whole = {"kind": "List", "metadata": metadata, "items": items}
    text = json.dumps(whole, sort_keys=items_first, indent=indent, ensure_ascii=False).encode()
    found, frame = split(text, size)
    assert [json.loads(each) for each in found] == items
    assert json.loads(frame) == whole | {"items": []}


def test_an_item_may_nest_deeper_than_any_decoder_goes():
    deep = b'{"a":' + b'[{"b":' * 5000 + b"1" + b"}]" * 5000 + b"}"
    assert split(b'{"items":[{},%s,{}]}' % deep, 999) == ([b"{}", deep, b"{}"], b'{"items":[]}')


def test_a_list_that_breaks_off_has_no_whole_frame():
    assert split(b'{"metadata":{},"items":[{"a":1},{"a"', 5) == ([b'{"a":1}'], b'{"metadata":{},"items":[')
