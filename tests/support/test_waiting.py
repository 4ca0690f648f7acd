import pytest

from muster.manifests.identity import identity
from tests.support.waiting import eventually


@pytest.mark.parametrize(("early", "reach"), [([], lambda x: x[0]), (None, lambda x: x.pop())])
async def test_a_check_may_reach_for_what_is_not_there_yet(early, reach):
    states = iter([early, ["there"]])
    assert await eventually(lambda: reach(next(states))) == "there"


async def test_a_crash_in_muster_is_not_waited_out():
    manifests = iter([{}, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}}])
    with pytest.raises(KeyError):
        await eventually(lambda: identity(next(manifests)))
