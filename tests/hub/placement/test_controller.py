"""The scheduler against a real API server."""

from muster.api.builtin import EVENTS
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS
from muster.api.conditions import find
from muster.api.meta import Document
from muster.api.placement import (
    DECISIONS,
    DISABLE_ANNOTATION,
    GROUP_INDEX_LABEL,
    GROUP_NAME_LABEL,
    MISCONFIGURED,
    PLACEMENT_LABEL,
    PLACEMENTS,
    SATISFIED,
)
from muster.api.times import timestamp
from muster.hub.placement import tracker
from muster.scheduling.pages import entries_of
from tests.scheduling.specs import add_on, cel, exact, grouped, labelled, over, spread, taint
from tests.support.waiting import eventually, gone


async def test_decisions_and_status_have_the_form_that_clients_expect(site):
    await site.join("a", "b", "c")
    await site.join("d", tier="canary")
    await site.scheduler_sees("abcd")
    await site.place(decisionStrategy=grouped(2, canary={"tier": "canary"}))
    placement = await site.settles_on("abcd")

    stored = (await site.hub.get(PLACEMENTS.seen_as(Document), "p", site.namespace)).json()
    assert stored["status"]["decisionGroups"] == [
        {
            "decisionGroupIndex": 0,
            "decisionGroupName": "canary",
            "decisions": ["p-decision-1"],
            "clusterCount": 1,
        },
        {"decisionGroupIndex": 1, "decisions": ["p-decision-2"], "clusterCount": 2},
        {"decisionGroupIndex": 2, "decisions": ["p-decision-3"], "clusterCount": 1},
    ]
    page = (await site.hub.get(DECISIONS.seen_as(Document), "p-decision-2", site.namespace)).json()
    assert page["metadata"]["labels"] == {PLACEMENT_LABEL: "p", GROUP_INDEX_LABEL: "1", GROUP_NAME_LABEL: ""}
    [owner] = page["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"], owner["blockOwnerDeletion"]) == (
        placement.metadata.uid,
        True,
        True,
    )
    assert [(entry["clusterName"], entry["reason"]) for entry in page["status"]["decisions"]] == [
        (site.full("a"), ""),
        (site.full("b"), ""),
    ]

    await site.edit(decisionStrategy=None)
    await site.settles_on("abcd")

    async def events():
        found = [event.json() for event in await site.hub.list(EVENTS.seen_as(Document), site.namespace)]
        found = [event for event in found if event["regarding"]["name"] == "p"]
        reasons = ("DecisionCreate", "DecisionUpdate", "DecisionDelete", "ScoreUpdate")
        return {(event["reason"], event["action"]) for event in found} == {
            (reason, f"{reason}d") for reason in reasons
        }

    await eventually(events)


async def test_zeros_are_stored(site):
    async def check_zeros():
        await site.settles_on("")
        status = (await site.hub.get(PLACEMENTS.seen_as(Document), "p", site.namespace)).json()["status"]
        assert status["numberOfSelectedClusters"] == 0
        assert status["decisionGroups"] == [
            {"decisionGroupIndex": 0, "decisions": ["p-decision-1"], "clusterCount": 0}
        ]

    await site.place()
    await check_zeros()
    [cluster] = await site.join("a")
    await site.settles_on("a")
    await site.hub.delete(CLUSTERS, cluster)
    await check_zeros()


async def test_follows_labels_claims_sets_and_bindings(site):
    claim = {"matchExpressions": [{"key": "cloud", "operator": "In", "values": ["aws"]}]}
    await site.join("a", env="prod")
    await site.join("b", "c")
    await site.place(
        predicates=[*labelled(env="prod"), {"requiredClusterSelector": {"claimSelector": claim}}]
    )
    await site.settles_on("a")
    await site.change("b", {"status": {"clusterClaims": [{"name": "cloud", "value": "aws"}]}}, "status")
    await site.settles_on("ab")
    await site.label("a", env="test")
    await site.settles_on("b")

    await site.hub.delete(SET_BINDINGS, await site.hub.get(SET_BINDINGS, site.namespace, site.namespace))
    await site.reaches(status="False", reason="NoManagedClusterSetBindings")
    await site.settles_on("")
    await site.bind(site.namespace)
    await site.settles_on("b")
    await site.hub.delete(SETS, await site.hub.get(SETS, site.namespace))
    await site.settles_on("")


async def test_status_names_the_taint_that_keeps_every_candidate_out(site):
    await site.join("a", "b", taints=[taint(value="busy")])
    await site.place()

    async def named():
        placement = await site.reaches(status="False", reason="NoManagedClusterMatched")
        return (
            "gpu=busy:NoSelect is not tolerated on 2" in find(placement.status.conditions, SATISFIED).message
        )

    await eventually(named)


async def test_a_cluster_leaves_when_its_toleration_expires(site, clock):
    await site.join("a", "b")
    for name, seconds in (("p", 3600), ("witness", 1000)):
        await site.place(
            name, tolerations=[{"key": "gpu", "operator": "Exists", "tolerationSeconds": seconds}]
        )
        await site.settles_on("ab", name)
    for name, added in (("b", clock.now()), ("a", clock.now() - 3100)):
        await site.change(name, {"spec": {"taints": [taint()]}})
        await site.change(name, {"spec": {"taints": [taint(timeAdded=timestamp(added))]}})  # As the hub does.
    await site.settles_on("b", "witness")  # The scheduler has seen the taints.
    assert await site.chosen() == ["a", "b"]
    clock.advance(500)
    await site.settles_on("b")


async def test_scores_count_until_they_expire_in_prioritizers_and_in_cel(site, clock):
    await site.join("a", "b")
    await site.score("a", 10)
    await site.place(numberOfClusters=1, prioritizerPolicy=exact(add_on()))
    await site.place("q", predicates=cel('managedCluster.scores("load").all(s, s.value > 50)'))
    await site.settles_on("a")
    await site.settles_on("", "q")
    await site.score("b", 90)
    await site.settles_on("b")
    await site.settles_on("b", "q")
    await site.score("b", 90, until=timestamp(clock.now() + 2))
    placement = await site.settles_on("a")
    await site.settles_on("", "q")
    await eventually(
        lambda: message_contains(site, placement.name, f"expired scores count as 0: {site.full('b')}/load")
    )


async def message_contains(site, name, text):
    placement = await site.hub.get(PLACEMENTS, name, site.namespace)
    return text in find(placement.status.conditions, SATISFIED).message


async def test_score_order_is_rate_limited_but_selection_is_not(site):
    async def entries(name):
        [decision] = await site.decisions(name)
        return [(*site.short([cluster]), score) for cluster, score in entries_of(decision)]

    async def holds(name, wanted):
        return await entries(name) == wanted

    await site.join("a", "b")
    await site.score("b", 20)
    # The fast one goes first, to show that the scheduler has the score. The slow one gets only one try.
    for name, limit in (("fast", "1s"), ("slow", "1h")):
        await site.place(name, sortBy="Score", scoreRateLimit=limit, prioritizerPolicy=exact(add_on(2)))
        await site.settles_on("ab", name)
        await eventually(lambda name=name: holds(name, [("b", 40), ("a", 0)]))
    await site.score("a", 30)
    await eventually(lambda: holds("fast", [("a", 60), ("b", 40)]))
    assert await entries("slow") == [("b", 40), ("a", 0)]
    await site.join("c")
    await eventually(lambda: holds("slow", [("a", 60), ("b", 40), ("c", 0)]))


async def test_spread_follows_a_cluster_that_changes_zone(site):
    await site.join("a", "b", zone="east")
    await site.join("c", zone="west")
    await site.join("d", zone="east")
    await site.scheduler_sees("abcd")
    await site.place(numberOfClusters=4, spreadPolicy=spread(over("zone", strict=True)))
    await site.settles_on("abc")
    await site.label("d", zone="west")
    await site.settles_on("abcd")


async def test_placements_created_together_are_balanced(site):
    await site.join(*"abcdef")
    await site.scheduler_sees("abcdef")
    for name in "pqr":
        await site.place(name, numberOfClusters=2)
    for name in "pqr":
        await site.reaches(name=name)
    assert sorted([cluster for name in "pqr" for cluster in await site.chosen(name)]) == list("abcdef")


async def test_irrelevant_changes_reschedule_nothing(site, monkeypatch):
    await site.join("a", "b", "c", env="prod")
    await site.join("d")
    await site.scheduler_sees("abcd")
    await site.place(numberOfClusters=1, predicates=labelled(env="prod"))
    await site.place(
        "q", numberOfClusters=1, predicates=cel('managedCluster.metadata.?labels.?env == optional.of("prod")')
    )
    await site.place("witness", predicates=labelled(seen="yes"))
    await site.settles_on("a")
    await site.settles_on("b", "q")
    await site.settles_on("", "witness")

    scheduled, schedule = [], tracker.schedule

    def counted(screen, facts):
        scheduled.append(facts.placement.key)
        return schedule(screen, facts)

    monkeypatch.setattr(tracker, "schedule", counted)
    alive = {
        "type": "Alive",
        "status": "True",
        "reason": "Heard",
        "message": "",
        "lastTransitionTime": timestamp(),
    }
    await site.change("a", {"status": {"conditions": [alive], "allocatable": {"cpu": 4}}}, "status")
    await site.label("a", owner="someone")
    await site.score("a", 5)
    await site.label("c", env="test")  # It qualified, but neither placement had chosen it.
    await site.hub.patch(PLACEMENTS, "p", site.namespace, {"metadata": {"labels": {"team": "x"}}})
    await site.label("d", seen="yes")
    await site.settles_on("d", "witness")
    assert {key for key in scheduled if key.startswith(site.namespace)} == {f"{site.namespace}/witness"}


async def test_bad_placements_report_their_cause_and_block_no_other(site, monkeypatch):
    monkeypatch.setattr("muster.formats.cel.program.EXPRESSION_COST", 50_000)
    await site.join(*"abcdefghijkl")
    digits = str(list(range(60)))
    causes = {
        "negative": ({"numberOfClusters": -1}, "cannot be negative"),
        "malformed": ({"predicates": cel("1 +")}, "predicates[0].celExpressions[0]"),
        "huge": ({"predicates": cel("true && " * 2000 + "true")}, "limit of 10,000 characters"),
        "costly": (
            {"predicates": cel(f"{digits}.all(a, {digits}.all(b, {digits}.all(c, a + b + c >= 0)))")},
            "cost limit",
        ),
    }
    for name, (spec, _) in causes.items():
        await site.place(name, **spec)
    await site.place()
    await site.settles_on("abcdefghijkl")
    for name, (_, cause) in causes.items():
        await site.reaches(MISCONFIGURED, name=name)
        placement = await site.settles_on("", name)
        misconfigured = find(placement.status.conditions, MISCONFIGURED)
        assert (misconfigured.status, misconfigured.reason) == ("True", "Misconfigured")
        assert cause in misconfigured.message
        assert find(placement.status.conditions, SATISFIED).reason == "NoManagedClusterMatched"


async def test_long_names_get_decisions(site):
    await site.join("a")
    for name in ("n" * 64, "n" * 252 + "1", "n" * 252 + "2"):
        await site.place(name)
        placement = await site.settles_on("a", name)
        [decision] = await site.decisions(name)
        assert decision.metadata.owner_references[0].uid == placement.metadata.uid


async def test_a_disabled_placement_is_not_updated_and_a_deleted_one_leaves_nothing(site):
    async def disable(value):
        return await site.hub.patch(
            PLACEMENTS, "p", site.namespace, {"metadata": {"annotations": {DISABLE_ANNOTATION: value}}}
        )

    await site.join("a", "b", env="prod")
    await site.place(predicates=labelled(env="prod"))
    await site.settles_on("ab")
    await disable("true")
    await site.label("a", env="test")
    await site.place("witness", predicates=labelled(env="prod"))
    await site.settles_on("b", "witness")
    assert await site.chosen() == ["a", "b"]
    placement = await disable(None)
    await site.settles_on("b")
    await site.hub.delete(PLACEMENTS, placement)
    await gone(site.hub, DECISIONS, "p-decision-1", site.namespace)
