import time

import msgspec
import pytest

from muster.api.builtin import EVENTS
from muster.api.replicaset import REPLICA_SET_LABEL
from muster.api.work import WORKS, WorkSummary
from muster.hub.replicasets.ttl import expiry
from tests.hub.replicasets.fleet import HEALTHY, conditions, template
from tests.support.waiting import eventually, gone

COMPLETE = HEALTHY | {"Complete": True}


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


async def test_only_finished_works_whose_time_is_up_are_deleted(fleet, hub):
    (a,) = await fleet.join(1)
    await fleet.place([a])

    async def make(name, ttl, holds=COMPLETE, since=None):
        body = WORKS.body(name, a, spec=template(deleteOption={"ttlSecondsAfterFinished": ttl}))
        await fleet.report(await hub.create(WORKS, body), holds, since)

    await make("overdue", 60, since=time.time() - 61)
    await make("edited", 0)
    await hub.patch(WORKS, "edited", a, {"spec": template("2")})
    fleet.start()
    app = await fleet.create(work=template(deleteOption={"ttlSecondsAfterFinished": 0}))
    job = await fleet.report((await fleet.has(app, {a: "1"}))[a], COMPLETE)
    await fleet.says(app, "True Complete")
    await make("running", 0, HEALTHY)
    await make("negative", -1)
    await make("later", 2**62)
    await make("soon", 2)
    await gone(hub, WORKS, "soon", a)

    left = {work.name: work for work in await hub.list(WORKS, a)}
    assert left.keys() == {"edited", "running", "negative", "later", job.name}
    assert left[job.name] == job  # The same work, so its Job does not run again.
    assert await eventually(lambda: hub.list(EVENTS, a, fields="reason=InvalidTTL"))
