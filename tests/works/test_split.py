from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.builtin import NAMESPACES
from muster.errors import MusterError
from muster.manifests.identity import identity
from muster.works import split
from tests.support.objects import config_map

LIMIT = 1000
histories = st.lists(
    st.dictionaries(st.sampled_from("abcdefgh"), st.integers(1, 1100), min_size=1), min_size=1, max_size=5
)


def manifests(sizes):
    return [config_map(name, "n", data="x" * size) for name, size in sizes.items()]


def identities(part):
    return [identity(manifest) for manifest in part]


@given(histories, st.data())
def test_no_object_that_stays_is_ever_without_a_work_even_if_an_apply_is_interrupted(history, data):
    stored = {}
    with patch.object(split, "PART_BYTES", LIMIT):
        for sizes in history:
            desired = manifests(sizes)
            staying = set(identities(desired)) & {object_id for part in stored.values() for object_id in part}
            parts = split.split(desired, stored)
            assert sorted(object_id for part in parts.values() for object_id in identities(part)) == sorted(
                identities(desired)
            )
            assert all(
                len(part) == 1 or sum(map(split.encoded_size, part)) <= LIMIT for part in parts.values()
            )
            stages = split.write_stages(parts, stored)
            assert sorted(number for stage in stages for number in stage) == sorted(parts)
            reached = data.draw(st.integers(1, len(stages) + 1))
            for stage in stages[:reached]:
                # Within a stage nothing is acknowledged yet, so objects that it adds do not count.
                after_losses = {
                    number: set(stored.get(number, ())) & set(identities(parts[number])) for number in stage
                }
                assert staying <= {
                    object_id for part in (stored | after_losses).values() for object_id in part
                }
                stored = stored | {number: identities(parts[number]) for number in stage}
            if reached > len(stages):
                stored = {number: stored[number] for number in parts}


@given(histories)
def test_applying_the_same_again_moves_nothing(history):
    with patch.object(split, "PART_BYTES", LIMIT):
        parts = {}
        for sizes in history:
            parts = split.split(
                manifests(sizes), {number: identities(part) for number, part in parts.items()}
            )
            assert (
                split.split(manifests(sizes), {number: identities(part) for number, part in parts.items()})
                == parts
            )


def test_namespaces_get_the_first_work_and_many_small_objects_are_split_too():
    small = [config_map(f"m{index}", "n") for index in range(split.PART_OBJECTS)]
    parts = split.split([*small, NAMESPACES.body("n")], {})
    assert (parts[1][-1]["kind"], len(parts[1]), len(parts[2])) == ("Namespace", split.PART_OBJECTS, 1)


def test_an_object_that_no_work_can_hold_is_named():
    with pytest.raises(MusterError, match=r"app.yaml:3: ConfigMap big is 600,\d+ bytes"):
        split.check_fits(config_map("big", "n", data="x" * 600_000), "app.yaml:3")
