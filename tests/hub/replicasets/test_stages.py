"""Staged rollouts against the real API server."""

import time

from muster.api.replicaset import STALLED, VERIFIED
from muster.api.work import WORKS
from muster.works.template import last_stamp
from tests.hub.replicasets.fleet import DEGRADED, HEALTHY, conditions, progressive, template
from tests.support.objects import CONFIG_MAPS, config

CANARY = [{"groupName": "canary"}]


async def test_an_edit_of_a_finished_rollout_waits_for_each_new_success_and_stops_at_a_failure(fleet):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    fleet.start()
    app = await fleet.create()
    long_ago = time.time() - 3600
    for work in (await fleet.has(app, {a: "1", b: "1", c: "1"})).values():
        await fleet.report(work, since=long_ago)
    await fleet.says(app, "True Complete")

    staged = progressive(maxConcurrency=1, minSuccessTime="1h", maxFailures=0)
    await fleet.edit(app, placementRefs=[staged], manifestWorkTemplate=template("2"))
    await fleet.says(app, f"0 of 3 clusters succeeded; 1 progressing: {a} (its agent has not reported")
    works = await fleet.has(app, {a: "2", b: "1", c: "1"})

    # Its conditions never changed, so they still bear their old time.
    await fleet.report(works[a], since=long_ago)
    await fleet.says(app, "1 of 3 clusters succeeded; 1 soaking; 2 waiting")
    assert await fleet.versions(app) == {a: "2", b: "1", c: "1"}

    await fleet.edit(app, placementRefs=[progressive(maxConcurrency=1, minSuccessTime="1s")])
    works = await fleet.has(app, {a: "2", b: "2", c: "1"})
    assert last_stamp(works[b]).written >= last_stamp(works[a]).healthy + 0.999

    await fleet.report(works[b], DEGRADED)
    await fleet.says(app, f"maxFailures allows 0: {b} (Degraded is True: the agent says True)", STALLED)
    assert await fleet.versions(app) == {a: "2", b: "2", c: "1"}


async def test_a_soak_survives_a_restart_and_begins_again_after_a_relapse(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1, minSuccessTime="1h"))
    work = (await fleet.has(app, {a: "1"}))[a]

    async def soaking_since():
        await fleet.says(app, "1 soaking; 1 waiting")
        return last_stamp((await fleet.works(app))[a]).healthy

    await fleet.report(work)
    began = await soaking_since()
    await fleet.stop()
    await fleet.edit(app, cascadeDeletionPolicy="Foreground")
    fleet.start()
    assert await soaking_since() == began

    await fleet.report(work, HEALTHY | {"Progressing": True})
    await fleet.says(app, "1 progressing")
    await fleet.report(work)
    assert await soaking_since() > began


async def test_a_failed_apply_is_a_failure_and_a_new_template_mends_it(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1))
    await fleet.report((await fleet.has(app, {a: "1"}))[a], {"Applied": False})
    await fleet.says(app, f"1 failed, and maxFailures allows 0: {a} (Applied is False", STALLED)

    await fleet.edit(app, manifestWorkTemplate=template("2"))
    # OCM's agent says no more than this when it has no rule.
    await fleet.report((await fleet.has(app, {a: "2"}))[a], {"Applied": True, "Available": True})
    await fleet.has(app, {a: "2", b: "2"})
    await fleet.says(app, "False AsExpected", STALLED)


async def test_silent_clusters_time_out_until_the_budget_is_spent(fleet):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=1, progressDeadline="1s", maxFailures=1))
    await fleet.says(app, "2 failed, and maxFailures allows 1", STALLED)
    await fleet.says(app, f"2 timed out: {a} (its agent has not reported")
    assert await fleet.versions(app) == {a: "1", b: "1"}


async def test_groups_go_one_at_a_time_after_the_mandatory_one(fleet):
    a, b, c, d = await fleet.join(4)
    await fleet.place([a], [b, c], [d])
    fleet.start()
    limits = {"mandatoryDecisionGroups": [{"groupIndex": 2}, {"groupName": "typo"}], "maxFailures": "50%"}
    strategy = {"type": "ProgressivePerGroup", "progressivePerGroup": limits}
    app = await fleet.create({"name": "all", "rolloutStrategy": strategy})
    await fleet.says(app, "3 waiting; Placement all lacks the mandatory group typo")
    await fleet.report((await fleet.has(app, {d: "1"}))[d])
    await fleet.report((await fleet.has(app, {d: "1", a: "1"}))[a])
    await fleet.has(app, dict.fromkeys([a, b, c, d], "1"))


async def test_half_written_decisions_cannot_skip_the_canary(fleet):
    a, b = await fleet.join(2)
    await fleet.place([], [a], settle=False)
    fleet.start()
    app = await fleet.create(progressive(mandatoryDecisionGroups=CANARY))
    await fleet.says(app, "False PlacementDecisionPending", VERIFIED)
    assert await fleet.versions(app) == {}
    await fleet.place([b], [a])
    await fleet.report((await fleet.has(app, {b: "1"}))[b])
    await fleet.has(app, {a: "1", b: "1"})


async def test_a_broken_rule_that_the_agent_sums_up_as_success_is_a_failure(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    rule = {"condition": "Progressing", "type": "CEL", "celExpressions": ["object.nope"]}
    ruled = template(manifestConfigs=[config(CONFIG_MAPS, conditionRules=[rule])])
    app = await fleet.create(progressive(maxConcurrency=1), work=ruled)
    work = (await fleet.has(app, {a: "1"}))[a]

    def manifests(reason):
        result = conditions(1, Progressing=False)[0] | {"reason": reason, "message": "no such key: nope"}
        meta = {"ordinal": 0, "kind": "ConfigMap", "name": "app"}
        return {"manifests": [{"resourceMeta": meta, "conditions": [result]}]}

    await fleet.report(work, resourceStatus=manifests("ConditionRuleExpressionError"))
    await fleet.says(app, "the Progressing rule of ConfigMap app is broken: no such key: nope", STALLED)
    assert await fleet.versions(app) == {a: "1"}

    status = {"resourceStatus": manifests("ConditionRuleEvaluated")}
    await fleet.client.patch(WORKS, work.name, a, {"status": status}, "status")
    await fleet.has(app, {a: "1", b: "1"})


async def test_a_bad_strategy_is_named_and_affects_nothing_else(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a])
    await fleet.place([b], name="other")
    fleet.start()
    app = await fleet.create(progressive(maxConcurrency=-1), "other")
    await fleet.says(app, "Placement all is invalid: maxConcurrency is -1", STALLED)
    assert await fleet.versions(app) == {b: "1"}
