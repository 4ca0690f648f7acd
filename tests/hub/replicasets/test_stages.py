"""Staged rollouts against the real API server."""

from muster.api.conditions import is_true
from muster.api.reasons import work as reasons
from muster.api.replicaset import REPLICA_SETS, STALLED, VERIFIED
from muster.api.work import WORKS
from muster.works.template import last_stamp
from tests.hub.replicasets.fleet import DEGRADED, HEALTHY, conditions, progressive, template
from tests.support.objects import CONFIG_MAPS, config
from tests.support.waiting import eventually

CANARY = [{"groupName": "canary"}]


async def test_an_edit_of_a_finished_rollout_waits_for_each_new_success_and_stops_at_a_failure(fleet, clock):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    fleet.start()
    app = await fleet.create()
    long_ago = clock.now() - 3600
    for work in (await fleet.wait_for_versions(app, {a: "1", b: "1", c: "1"})).values():
        await fleet.report(work, since=long_ago)
    await fleet.wait_for_condition(app, "True Complete")

    staged = progressive(maxConcurrency=1, minSuccessTime="1h", maxFailures=0)
    await fleet.edit(app, placementRefs=[staged], manifestWorkTemplate=template("2"))
    await fleet.wait_for_condition(
        app, f"0 of 3 clusters succeeded; 1 progressing: {a} (its agent has not reported"
    )
    works = await fleet.wait_for_versions(app, {a: "2", b: "1", c: "1"})

    # Its conditions never changed, so they keep their old transition time.
    await fleet.report(works[a], since=long_ago)
    await fleet.wait_for_condition(app, "1 of 3 clusters succeeded; 1 soaking; 2 waiting")
    assert await fleet.versions(app) == {a: "2", b: "1", c: "1"}

    await fleet.edit(app, placementRefs=[progressive(maxConcurrency=1, minSuccessTime="1s")])
    works = await fleet.wait_for_versions(app, {a: "2", b: "2", c: "1"})
    assert last_stamp(works[b]).written >= last_stamp(works[a]).healthy + 0.999

    await fleet.report(works[b], DEGRADED)
    await fleet.wait_for_condition(app, f"maxFailures allows 0: {b} (the agent says True)", STALLED)
    assert await fleet.versions(app) == {a: "2", b: "2", c: "1"}


async def test_a_soak_survives_a_restart_and_is_reset_when_the_work_becomes_unhealthy(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1, minSuccessTime="1h"))
    work = (await fleet.wait_for_versions(app, {a: "1"}))[a]

    async def healthy_since():
        return last_stamp((await fleet.works(app))[a]).healthy

    async def soak_is_reset():
        return await healthy_since() is None

    async def soaking_since():
        await fleet.wait_for_condition(app, "1 soaking; 1 waiting")
        return await eventually(healthy_since)

    await fleet.report(work)
    began = await soaking_since()
    await fleet.stop()
    await fleet.edit(app, cascadeDeletionPolicy="Foreground")
    fleet.start()
    assert await soaking_since() == began

    await fleet.report(work, HEALTHY | {"Progressing": True})
    await fleet.wait_for_condition(app, "1 progressing")
    await eventually(soak_is_reset)
    await fleet.report(work)
    assert await soaking_since() > began


async def test_a_failed_apply_halts_the_rollout_until_a_new_template_fixes_it(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1))
    await fleet.report((await fleet.wait_for_versions(app, {a: "1"}))[a], {"Applied": False})
    await fleet.wait_for_condition(
        app, f"1 failed, and maxFailures allows 0: {a} (the agent says False)", STALLED
    )

    await fleet.edit(app, manifestWorkTemplate=template("2"))
    # OCM's agent says no more than this when it has no rule.
    await fleet.report(
        (await fleet.wait_for_versions(app, {a: "2"}))[a], {"Applied": True, "Available": True}
    )
    await fleet.wait_for_versions(app, {a: "2", b: "2"})
    await fleet.wait_for_condition(app, "False AsExpected", STALLED)


async def test_clusters_that_do_not_report_time_out_until_max_failures_is_exceeded(fleet, clock):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1, progressDeadline="10m", maxFailures=1))

    async def is_stalled():
        return is_true(
            (await fleet.client.get(REPLICA_SETS, app.name, fleet.namespace)).status.conditions, STALLED
        )

    await clock.advance_until(is_stalled, 600)
    await fleet.wait_for_condition(app, "2 failed, and maxFailures allows 1", STALLED)
    await fleet.wait_for_condition(app, f"2 timed out: {a} (its agent has not reported")
    assert await fleet.versions(app) == {a: "1", b: "1"}


async def test_groups_go_one_at_a_time_after_the_mandatory_one(fleet):
    a, b, c, d = await fleet.join(4)
    await fleet.place([a], [b, c], [d])
    fleet.start()
    limits = {"mandatoryDecisionGroups": [{"groupIndex": 2}, {"groupName": "typo"}], "maxFailures": "50%"}
    strategy = {"type": "ProgressivePerGroup", "progressivePerGroup": limits}
    app = await fleet.create({"name": "all", "rolloutStrategy": strategy})
    await fleet.wait_for_condition(app, "3 waiting; Placement all lacks the mandatory group typo")
    await fleet.report((await fleet.wait_for_versions(app, {d: "1"}))[d])
    await fleet.report((await fleet.wait_for_versions(app, {d: "1", a: "1"}))[a])
    await fleet.wait_for_versions(app, dict.fromkeys([a, b, c, d], "1"))


async def test_half_written_decisions_cannot_skip_the_canary(fleet):
    a, b = await fleet.join(2)
    await fleet.place([], [a], settle=False)
    fleet.start()
    app = await fleet.create(progressive(mandatoryDecisionGroups=CANARY))
    await fleet.wait_for_condition(app, "False PlacementDecisionPending", VERIFIED)
    assert await fleet.versions(app) == {}
    await fleet.place([b], [a])
    await fleet.report((await fleet.wait_for_versions(app, {b: "1"}))[b])
    await fleet.wait_for_versions(app, {a: "1", b: "1"})


async def test_a_broken_rule_that_the_agent_aggregates_as_success_is_a_failure(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    rule = {"condition": "Progressing", "type": "CEL", "celExpressions": ["object.nope"]}
    ruled = template(manifestConfigs=[config(CONFIG_MAPS, conditionRules=[rule])])
    app = await fleet.create(progressive(maxConcurrency=1), work=ruled)
    work = (await fleet.wait_for_versions(app, {a: "1"}))[a]

    def manifests(reason):
        result = conditions(1, Progressing=False)[0] | {"reason": reason, "message": "no such key: nope"}
        meta = {"ordinal": 0, "kind": "ConfigMap", "name": "app"}
        return {"manifests": [{"resourceMeta": meta, "conditions": [result]}]}

    await fleet.report(work, resourceStatus=manifests("ConditionRuleExpressionError"))
    await fleet.wait_for_condition(
        app, "ConfigMap app: its Progressing rule is broken: no such key: nope", STALLED
    )
    assert await fleet.versions(app) == {a: "1"}

    status = {"resourceStatus": manifests("ConditionRuleEvaluated")}
    await fleet.client.patch(WORKS, work.name, a, {"status": status}, "status")
    await fleet.wait_for_versions(app, {a: "1", b: "1"})


async def test_an_invalid_strategy_is_reported_and_affects_no_other_placement(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a])
    await fleet.place([b], name="other")
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=-1), "other")
    await fleet.wait_for_condition(app, "Placement all is invalid: maxConcurrency is -1", STALLED)
    await fleet.wait_for_versions(app, {b: "1"})


async def test_a_transient_apply_failure_keeps_its_slot_and_does_not_halt_the_rollout(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1))
    work = (await fleet.wait_for_versions(app, {a: "1"}))[a]
    applied, failed = conditions(1, Applied=False, ApplyFailed=True)
    status = {"conditions": [applied, failed | {"reason": reasons.SERVER_UNAVAILABLE}]}
    await fleet.client.patch(WORKS, work.name, a, {"status": status}, "status")
    await fleet.wait_for_condition(app, f"1 progressing: {a} (waiting to apply")
    await fleet.wait_for_condition(app, "False AsExpected", STALLED)
    assert await fleet.versions(app) == {a: "1"}
