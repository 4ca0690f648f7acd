"""The scheduler against a real API server."""

import time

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
from muster.hub.placement import tracking
from muster.scheduling.pages import entries_of
from tests.hub.placement.specs import add_on, cel, exact, grouped, labelled, over, spread, taint
from tests.support.waiting import eventually, gone


async def test_decisions_and_status_have_the_form_that_clients_expect(site):
    await site.join("a", "b", "c")
    await site.join("d", tier="canary")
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
    assert [(x["clusterName"], x["reason"]) for x in page["status"]["decisions"]] == [
        (site.full("a"), ""),
        (site.full("b"), ""),
    ]

    await site.edit(decisionStrategy=None)
    await site.settles_on("abcd")

    async def events():
        found = [x.json() for x in await site.hub.list(EVENTS.seen_as(Document), site.namespace)]
        reasons = ("DecisionCreate", "DecisionUpdate", "DecisionDelete", "ScoreUpdate")
        return {(x["reason"], x["action"]) for x in found} == {(x, f"{x}d") for x in reasons}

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


async def test_a_cluster_leaves_when_its_toleration_ends(site):
    await site.join("a", "b")
    await site.place(tolerations=[{"key": "gpu", "operator": "Exists", "tolerationSeconds": 3600}])
    await site.settles_on("ab")
    added = int(time.time()) - 3598
    for name, when in (("a", added), ("b", time.time())):
        await site.change(name, {"spec": {"taints": [taint()]}})
        await site.change(name, {"spec": {"taints": [taint(timeAdded=timestamp(when))]}})  # As the hub does.
    await site.settles_on("b")
    assert time.time() >= added + 3600


async def test_scores_count_until_they_expire_in_prioritizers_and_in_cel(site):
    await site.join("a", "b")
    await site.score("a", 10)
    await site.place(numberOfClusters=1, prioritizerPolicy=exact(add_on()))
    await site.place("q", predicates=cel('managedCluster.scores("load").all(s, s.value > 50)'))
    await site.settles_on("a")
    await site.settles_on("", "q")
    await site.score("b", 90)
    await site.settles_on("b")
    await site.settles_on("b", "q")
    await site.score("b", 90, until=timestamp(time.time() + 2))
    placement = await site.settles_on("a")
    await site.settles_on("", "q")
    await eventually(lambda: says(site, placement.name, f"expired scores count as 0: {site.full('b')}/load"))


async def says(site, name, text):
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
    for name, limit in (("slow", "1h"), ("fast", "1s")):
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
    await site.place(numberOfClusters=4, spreadPolicy=spread(over("zone", strict=True)))
    await site.settles_on("abc")
    await site.label("d", zone="west")
    await site.settles_on("abcd")


async def test_placements_made_together_are_balanced(site):
    await site.join(*"abcdef")
    await site.place("all")
    await site.settles_on("abcdef", "all")
    for name in "pqr":
        await site.place(name, numberOfClusters=2)
    for name in "pqr":
        await site.reaches(name=name)
    assert sorted([x for name in "pqr" for x in await site.chosen(name)]) == list("abcdef")


async def test_irrelevant_changes_reschedule_nothing(site, monkeypatch):
    await site.join("a", "b", "c", env="prod")
    await site.join("d")
    await site.place(numberOfClusters=1, predicates=labelled(env="prod"))
    await site.place(
        "q", numberOfClusters=1, predicates=cel('managedCluster.metadata.?labels.?env == optional.of("prod")')
    )
    await site.place("witness", predicates=labelled(seen="yes"))
    await site.settles_on("a")
    await site.settles_on("b", "q")
    await site.settles_on("", "witness")

    scheduled, schedule = [], tracking.schedule

    def counted(screen, facts):
        scheduled.append(facts.placement.key)
        return schedule(screen, facts)

    monkeypatch.setattr(tracking, "schedule", counted)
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


async def test_bad_placements_report_their_cause_and_hold_up_no_other(site, monkeypatch):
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
        placement = await site.settles_on("", name)
        mistake = find(placement.status.conditions, MISCONFIGURED)
        assert (mistake.status, mistake.reason) == ("True", "Misconfigured")
        assert cause in mistake.message
        assert find(placement.status.conditions, SATISFIED).reason == "NoManagedClusterMatched"


async def test_long_names_get_decisions(site):
    await site.join("a")
    for name in ("n" * 64, "n" * 252 + "1", "n" * 252 + "2"):
        await site.place(name)
        placement = await site.settles_on("a", name)
        [decision] = await site.decisions(name)
        assert decision.metadata.owner_references[0].uid == placement.metadata.uid


async def test_a_disabled_placement_is_left_alone_and_a_deleted_one_leaves_nothing(site):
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
