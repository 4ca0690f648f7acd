import msgspec
import pytest

from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WorkSummary
from muster.works.expiry import expiry
from tests.hub.replicasets.fleet import conditions


def summary(ttl=60, generation=2, observed=2, complete=True, **metadata):
    work = {
        "metadata": {"generation": generation, **metadata},
        "spec": {"deleteOption": {"ttlSecondsAfterFinished": ttl}},
        "status": {"conditions": conditions(observed, 1000, Complete=complete)},
    }
    return msgspec.convert(work, WorkSummary)


@pytest.mark.parametrize(
    ("work", "due"),
    [
        (summary(), 1060),
        (summary(ttl=0), 1000),
        (summary(generation=1, observed=0), 1060),
        (summary(ttl=None), None),
        (summary(ttl=-1), None),
        (summary(complete=False), None),
        (summary(observed=1), None),
        (summary(observed=0), None),
        (summary(labels={REPLICA_SET_LABEL: "a.b"}), None),
    ],
)
def test_expiry(work, due):
    assert expiry(work) == due
