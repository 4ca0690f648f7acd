import pytest

from tests.model.model import DATA_LOST, NOT_AIMED, PRUNED_EARLY, Violation
from tests.model.trial import trial
from tests.model.weakened import SAFEGUARDS


async def test_random_steps_lose_no_data_and_the_status_agrees_with_the_clusters(etcd, tmp_path):
    async with trial(etcd, tmp_path, seed=1, releases=5) as run:
        await run.run(steps=60)
    assert {"phase Healthy", "kept PersistentVolumeClaim"} <= run.reached.keys()


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("safeguard", "finding"),
    [("data-check", DATA_LOST), ("last-good", NOT_AIMED), ("retention", PRUNED_EARLY)],
)
async def test_it_fails_without_a_safeguard(etcd, tmp_path, safeguard, finding):
    with SAFEGUARDS[safeguard]():
        async with trial(etcd, tmp_path, seed=1, releases=8) as run:
            with pytest.raises(Violation, match=finding):
                await run.run(steps=1000)
