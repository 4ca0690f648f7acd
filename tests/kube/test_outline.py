from muster.kube.outline import outline


def test_parts_below_the_level_are_taken_out_whole_whatever_their_strings_hold():
    first, second = rb'{"a": ["}]\"{", {}], "b": "\\"}', b"[[1]]"
    text = b'{"n": "[", "items": [%s, 2, %s]}' % (first, second)
    assert outline(text, 2) == (b'{"n": "[", "items": [{}, 2, []]}', [first, second])
    assert outline(text, 5) == (text, [])
