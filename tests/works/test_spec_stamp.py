import pytest

from muster.api.meta import Object, ObjectMeta
from muster.works.spec_stamp import STAMP, Stamp, last_stamp


def test_a_stamp_is_read_back_at_the_generation_that_it_was_written_for():
    annotations = Stamp("abc", 1).annotation_at(7)
    assert annotations == {"fleet.muster.dev/rendered": "v1:abc:7"}
    assert last_stamp(Object(ObjectMeta(annotations=annotations))) == Stamp("abc", 7)


@pytest.mark.parametrize("text", ["", "v1:abc", "v1:abc:x", "v2:abc:1", "v1:abc:1:2"])
def test_an_unknown_format_is_no_stamp(text):
    assert last_stamp(Object(ObjectMeta(annotations={STAMP: text}))) is None
