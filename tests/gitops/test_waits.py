"""Dependencies, windows and gates, on clusters whose agents the tests play."""

from datetime import UTC, datetime

from muster.api.release import RELEASES
from muster.local.ports import free_port
from tests.gitops.servers import endpoint, prometheus
from tests.hub.releases.rig import Rig
from tests.hub.releases.shipping import refusal
from tests.support.objects import config_map
from tests.support.waiting import eventually, gone


async def test_a_dependency_counts_on_each_cluster_at_its_current_revision_and_goes_last(rig, new_app, hub):
    one, two = await rig.join(2)
    await rig.ship([one, two])
    db, web = rig, Rig(rig.fleet, new_app(namespace=rig.app.namespace), rig.clock)

    def apply_web(version, *options):
        return web.app.apply([config_map("web", "default", version=version)], "--no-wait", *options)

    await db.apply("2", "--deadline=2h")
    await apply_web("1", "-l", f"fleet={rig.fleet.prefix}", "--depends-on", db.app.name)
    await db.has({one: "2", two: "2"})
    await web.app.says("Progressing", f"it waits for revision 2 of {db.app.name}")
    await rig.restart()
    rig.clock.advance(3600)  # Far past its own deadline.
    await db.report(two)
    await web.has({two: "1"})
    await web.report(two)
    await db.report(one)
    await web.has({one: "1", two: "1"})
    await web.report(one)
    await web.app.says("Healthy")

    cycle = f"{db.app.name} -> {web.app.name} -> {db.app.name}"
    assert cycle in await refusal(db.apply("2", "--depends-on", web.app.name))
    await hub.patch(RELEASES, db.app.name, db.app.namespace, {"spec": {"dependsOn": [web.app.name]}})
    await db.app.says("Blocked", cycle)
    await db.apply("2", "--no-depends-on")
    await web.app.says("Healthy")

    assert f"{web.app.name} depends on" in await refusal(db.app.run("delete"))
    await hub.delete(RELEASES, await db.app.get())
    await db.app.says("Deleting", f"until what depends on it is removed: {web.app.name}")
    await db.has({one: "2", two: "2"})
    await web.app.run("delete", "--clusters", one, "--no-wait")
    await db.is_left_on({two: "2"})
    await web.app.run("delete", "--no-wait")
    await gone(hub, RELEASES, db.app.name, db.app.namespace)


async def test_a_revision_waits_for_its_window_and_a_rollback_does_not(rig):
    (one,) = await rig.join(1)
    await rig.ship([one])
    opens = datetime.fromtimestamp(rig.clock.now() + 7200, UTC)
    await rig.apply("2", "--window", f"{opens.minute} {opens.hour} * * *", "10m", "--deadline=1h")
    await rig.app.says("AwaitingWindow", f"which opens at {opens:%Y-%m-%dT%H:%M}:00Z")
    await rig.has({one: "1"})
    rig.clock.advance(7200)
    await rig.has({one: "2"})
    rig.clock.advance(900)  # It has closed again.
    await rig.fail(one)
    await rig.has({one: "1"})
    await rig.report(one)

    await rig.apply("3")
    await rig.app.says("AwaitingWindow")
    await rig.app.run("approve", "--now")
    await rig.has({one: "3"})
    await rig.report(one)
    await rig.app.says("Healthy")
    await rig.app.run("rollback", "--no-wait")
    await rig.has({one: "1"})


async def test_an_http_gate_holds_without_an_answer_and_fails_a_revision_on_a_lasting_no(rig):
    one, two = await rig.join(2)
    await rig.ship([one, two])
    async with endpoint() as check:
        check.status = 401
        await rig.apply("2", "--canary=1", "--gate-http", f"{check.url}/$(muster.cluster)")
        await rig.has({one: "2", two: "1"})
        await rig.report(one)
        await rig.app.says("Progressing", f"the gate http has no answer: the answer is 401 for {one}")
        await rig.clock.advance_until(lambda: len(check.requests) > 2, 3600)
        await rig.has({one: "2", two: "1"})
        check.status = 204
        await rig.clock.advance_until(lambda: check.requests[-1][3] == 204, 10)
        await rig.has({one: "2", two: "2"})
        check.status = 500
        await rig.report(two)
        await rig.app.says("Progressing", "the gate http says no")
        assert {path for path, *_ in check.requests} == {f"/{one}", f"/{two}"}
        rig.clock.advance(60)
        await rig.has({one: "1", two: "1"})
    assert (await rig.app.get()).status.history[-1].reason == "GateFailed"


async def test_a_prometheus_gate(rig, tmp_path):
    (one,) = await rig.join(1)
    await rig.ship([one])
    port, query = free_port(), 'errors{cluster="$(muster.cluster)"}'

    async def comes_to(text):
        async def check():
            return text in (await rig.app.get()).status.message

        await eventually(lambda: rig.clock.advance(10) or check(), pause=0.3)

    await rig.apply(
        "2", "--gate-prometheus", f"http://127.0.0.1:{port}", query, "max=0.5", "--on-failure=halt"
    )
    await rig.has({one: "2"})
    await rig.report(one)
    await comes_to("has no answer: cannot reach 127.0.0.1")
    async with endpoint() as app, prometheus(tmp_path, port, app.port):
        await comes_to("the query gives no data")
        app.text = f'errors{{cluster="{one}"}} 0.7\n'
        await comes_to("failed on the stage all: the gate prometheus says no: the query gives 0.7, above 0.5")
        app.text = f'errors{{cluster="{one}"}} 0.1\nerrors{{cluster="other"}} 1\n'
        await comes_to("Revision 2 is healthy on 1 of 1")
        await rig.app.says("Healthy")
