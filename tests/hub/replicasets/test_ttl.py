from muster.api.builtin import EVENTS
from muster.api.work import WORKS
from tests.hub.replicasets.fleet import HEALTHY, template
from tests.support.waiting import eventually, gone

COMPLETE = HEALTHY | {"Complete": True}


async def test_only_finished_works_whose_ttl_has_expired_are_deleted(fleet, hub, clock):
    (a,) = await fleet.join(1)
    await fleet.place([a])

    async def make(name, ttl, holds=COMPLETE, since=None):
        body = WORKS.body(name, a, spec=template(deleteOption={"ttlSecondsAfterFinished": ttl}))
        await fleet.report(await hub.create(WORKS, body), holds, since)

    await make("overdue", 60, since=clock.now() - 61)
    await make("edited", 0)
    await hub.patch(WORKS, "edited", a, {"spec": template("2")})
    fleet.start()
    app = await fleet.create(work=template(deleteOption={"ttlSecondsAfterFinished": 0}))
    job = await fleet.report((await fleet.wait_for_versions(app, {a: "1"}))[a], COMPLETE)
    await fleet.wait_for_condition(app, "True Complete")
    await make("running", 0, HEALTHY)
    await make("negative", -1)
    await make("later", 2**62)
    await make("soon", 600)
    await gone(hub, WORKS, "overdue", a)
    assert await hub.find(WORKS, "soon", a)

    async def soon_is_deleted():
        return await hub.find(WORKS, "soon", a) is None

    await clock.advance_until(soon_is_deleted, 600)

    left = {work.name: work for work in await hub.list(WORKS, a)}
    assert left.keys() == {"edited", "running", "negative", "later", job.name}
    assert left[job.name] == job  # The same work, so its Job does not run again.
    assert await eventually(lambda: hub.list(EVENTS, a, fields="reason=InvalidTTL"))
