import pytest

from tests.faults.trial import trial


@pytest.mark.timeout(600)
async def test_faults_of_every_kind_lose_recreate_and_leak_nothing(programs, tmp_path):
    async with trial(programs, tmp_path, seed=1, long=False) as run:
        await run.round(faults=20)
        assert len(run.faults.counts) == len(run.faults.kinds)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("safeguard", "finding"), [("settled-decisions", "were deleted"), ("work-finalizer", "have leaked")]
)
async def test_it_fails_without_a_safeguard(programs, tmp_path, safeguard, finding):
    async def rounds():
        async with trial(programs, tmp_path, seed=1, without=safeguard, long=False) as run:
            run.patience = 90
            for _ in range(6):
                await run.round(faults=20)

    with pytest.raises(AssertionError, match=finding):
        await rounds()
