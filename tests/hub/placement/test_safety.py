"""No cluster leaves the decisions by accident: not between writes, on a typo, or through a lagging cache."""

import pytest

from muster.api.cluster import CLUSTERS, SET_BINDINGS, SET_LABEL, SETS
from muster.api.conditions import find
from muster.api.meta import Document, Resource
from muster.api.placement import DECISIONS, MISCONFIGURED, PLACEMENT_LABEL, PLACEMENTS, SATISFIED, SCORES
from muster.api.times import timestamp
from muster.hub.placement.confirm import StaleCache
from muster.hub.placement.controller import PlacementController
from muster.hub.placement.score_grace import GRACE_SECONDS
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unreachable
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.scheduling.pages import clusters_in
from tests.hub.placement.sites import run_scheduler
from tests.scheduling.specs import add_on, built_in, cel, exact, grouped, labelled
from tests.support.waiting import eventually

QUOTAS = Resource("", "v1", "resourcequotas", "ResourceQuota", Document)


class SteppedScheduler:
    """A scheduler whose reconciles the test runs, and whose caches move only when the test lets them."""

    def __init__(self, site, client):
        self._site, self.manager = site, Manager(client)
        self._controller = PlacementController(self.manager)

    async def catch_up(self, *, except_for=None):
        for informer in self.manager.informers.all():
            if informer.resource is not except_for:
                live = {obj.key: obj for obj in await self._site.hub.list(informer.resource)}
                for key in live.keys() | {obj.key for obj in informer}:
                    if informer.get(key) != live.get(key):
                        informer.store(key, live.get(key))

    async def step(self, *, lagging=None):
        await self.catch_up(except_for=lagging)
        await self._controller.reconcile(f"{self._site.namespace}/p")


@pytest.fixture
async def stepped(idle_site, hub_plane):
    async with Client(hub_plane.connection) as client:
        yield SteppedScheduler(idle_site, client)


async def record_history(site, background):
    """The chosen clusters after every single write to a decision, and the size of the largest page."""
    informer, history, sizes = Informer(site.hub, DECISIONS, site.namespace), [], set()
    background.start(informer.run())
    await informer.synced.wait()

    def record(_, new):
        history.append(set(site.short(clusters_in(informer))))
        sizes.add(len(new.status.decisions) if new else 0)

    informer.listen(record)
    return history, sizes


async def test_no_chosen_cluster_is_ever_absent_while_pages_shift(site, background):
    old = {f"m{index:03}" for index in range(150)}
    await site.join(*old)
    await site.place()
    await site.settles_on(old)
    history, sizes = await record_history(site, background)

    first = await site.join(*"abcd")
    await site.settles_on(old | set("abcd"))
    for cluster in first:
        await site.hub.delete(CLUSTERS, cluster)
    await site.settles_on(old)
    await site.score("m149", 100)  # It trades pages with m099, so neither page can be written first.
    await site.edit(sortBy="Score", prioritizerPolicy=exact(add_on()), scoreRateLimit="0s")

    async def best_is_first():
        return (await site.decisions())[0].status.decisions[0].cluster_name == site.full("m149")

    await eventually(best_is_first)
    await site.settles_on(old)
    await site.edit(decisionStrategy=grouped(40))
    await site.settles_on(old)
    await site.edit(decisionStrategy=None)
    await site.settles_on(old)

    await site.join("z")
    await eventually(lambda: "z" in history[-1])
    assert all(old <= seen for seen in history)
    assert max(sizes) == 100


async def test_a_scheduler_killed_at_any_write_leaves_no_gap_and_the_next_one_finishes(idle_site, stepped):
    site = idle_site
    await site.join("a", "b", side="left")
    await site.join("c", "d", side="right")
    sides = [{"left": {"side": "left"}}, {"right": {"side": "right"}}]
    await site.place(decisionStrategy=grouped(**sides[0]))
    await stepped.step()

    for allowed in range(20):
        await site.edit(decisionStrategy=grouped(**sides[(allowed + 1) % 2]))
        before = await site.hub.get(PLACEMENTS, "p", site.namespace)
        writes = iter(range(allowed))

        def guard(writes=writes):
            if next(writes, None) is None:
                raise Unreachable("killed")

        client = stepped.manager.client
        client.transport.write_guard = guard
        try:
            await SteppedScheduler(site, client).step()
        except Unreachable:
            assert await site.chosen() == list("abcd")
            assert (await site.hub.get(PLACEMENTS, "p", site.namespace)).status == before.status
        else:
            break
        client.transport.write_guard = None
        await SteppedScheduler(site, client).step()
        await site.settles_on("abcd")
    assert 5 < allowed < 19
    await site.settles_on("abcd")


async def test_mistyped_edits_keep_the_last_good_decisions(site):
    good = {"predicates": labelled(env="prod"), "numberOfClusters": 2}
    unknown_operator = {"matchExpressions": [{"key": "env", "operator": "in", "values": ["prod"]}]}
    typos = [
        ({"predicates": [{"requiredClusterSelector": {"labelSelector": unknown_operator}}]}, "'in' is not"),
        ({"predicates": cel("managedCluster.metadata.name ==")}, "Predicate:predicates[0]"),
        ({"predicates": cel('managedCluster.metadata.lables.env == "prod"')}, "lables"),
        ({"clusterSets": ["prdo"]}, "prdo"),
        ({"numberOfClusters": -2}, "negative"),
        ({"tolerations": [{"operator": "Equal"}]}, "TaintToleration:"),
        ({"prioritizerPolicy": exact(built_in("Stedy"))}, "Stedy"),
        ({"decisionStrategy": grouped("5")}, "clustersPerDecisionGroup"),
    ]
    await site.join("a", "b", "c", env="prod")
    await site.scheduler_sees("abc")
    await site.place(**good)
    await site.settles_on("ab")
    decisions = await site.decisions()
    for typo, cause in typos:
        await site.edit(**typo)
        placement = await site.reaches(MISCONFIGURED)
        assert cause in find(placement.status.conditions, MISCONFIGURED).message
        assert placement.status.number_of_selected_clusters == 2
        assert await site.decisions() == decisions
        await site.edit(**dict.fromkeys(typo) | good)
        await site.reaches(MISCONFIGURED, "False")
        await site.settles_on("ab")
        decisions = await site.decisions()


async def test_an_edit_that_comes_before_its_binding_waits_for_it(site):
    await site.join("a")
    await site.join("b", moved=site.namespace)
    await site.place(clusterSets=[site.namespace])
    await site.settles_on("ab")
    await site.edit(clusterSets=[site.full("next")])
    await site.reaches(MISCONFIGURED)
    assert await site.chosen() == ["a", "b"]
    await site.bind(site.full("next"), clusterSelector=selecting(moved=site.namespace))
    await site.settles_on("b")


def selecting(**labels):
    return {"selectorType": "LabelSelector", "labelSelector": {"matchLabels": labels}}


async def test_an_invalid_set_selector_keeps_the_decisions(site):
    name = site.full("set")
    await site.bind(name, clusterSelector=selecting(home=site.namespace))
    await site.join("a", home=site.namespace)
    await site.place(clusterSets=[name])
    await site.settles_on("a")
    await site.hub.patch(SETS, name, "", {"spec": {"clusterSelector": selecting(home="not a value")}})
    placement = await site.reaches(MISCONFIGURED)
    assert name in find(placement.status.conditions, MISCONFIGURED).message
    assert await site.chosen() == ["a"]
    await site.hub.patch(SETS, name, "", {"spec": {"clusterSelector": selecting(home=site.full("other"))}})
    await site.settles_on("")


async def test_a_restart_while_misconfigured_does_not_drop_a_lost_page_from_the_status(idle_site, stepped):
    site = idle_site
    await site.join("a", "b")
    await site.place(decisionStrategy=grouped(1))
    await stepped.step()
    await site.edit(numberOfClusters=-1)
    await site.hub.delete(DECISIONS, (await site.decisions())[1])
    await SteppedScheduler(site, stepped.manager.client).step()
    status = (await site.reaches(MISCONFIGURED)).status
    assert (status.number_of_selected_clusters, len(status.decision_groups)) == (2, 2)


@pytest.mark.parametrize(
    "lagging", [CLUSTERS, SETS, SET_BINDINGS, SCORES], ids=lambda resource: resource.plural
)
async def test_a_change_seen_before_what_was_prepared_for_it_removes_nothing(idle_site, stepped, lagging):
    site = idle_site
    await site.join("a", home=site.namespace)
    await site.score("a", 1)
    await site.place()
    await stepped.step()
    if lagging is CLUSTERS:
        await site.label("a", ready="yes")
        await site.edit(predicates=labelled(ready="yes"))
    elif lagging is SCORES:
        await site.score("a", 90)
        await site.edit(predicates=cel('managedCluster.scores("load")[0].value > 50'))
    else:
        await site.bind(site.full("next"), clusterSelector=selecting(home=site.namespace))
        await site.label("a", **{SET_LABEL: None})
    with pytest.raises(StaleCache):
        await stepped.step(lagging=lagging)
    assert await site.chosen() == ["a"]
    await stepped.step()
    await site.settles_on("a")


async def test_a_score_that_expired_while_the_hub_was_unreachable_gets_time_to_be_renewed(
    idle_site, stepped, hub_plane, background, clock
):
    site, predicates = idle_site, cel('managedCluster.scores("load")[0].value > 50')
    await site.join("a", "b")
    for name in "ab":
        await site.score(name, 90)
    await site.place(predicates=predicates)
    await stepped.step()
    for name in "ab":
        await site.score(name, 90, until=timestamp(0))
    await stepped.step()
    assert await site.chosen() == ["a", "b"]

    task = background.start(run_scheduler(hub_plane))
    await site.place("witness", predicates=predicates)
    await site.settles_on("", "witness")
    await site.score("a", 90)
    await site.settles_on("a", "witness")
    assert await site.chosen() == ["a", "b"]
    await background.stop(task)

    async def evicted():
        return await site.chosen() == ["a"]

    background.start(run_scheduler(hub_plane))
    await clock.advance_until(evicted, GRACE_SECONDS)
    await site.settles_on("a")


async def test_a_spec_that_was_already_reverted_removes_nothing(idle_site, stepped):
    site = idle_site
    await site.join("a")
    await site.place()
    await stepped.step()
    await site.edit(numberOfClusters=0)
    await stepped.catch_up()
    await site.edit(numberOfClusters=None)
    with pytest.raises(StaleCache):
        await stepped.step(lagging=PLACEMENTS)
    assert await site.chosen() == ["a"]


async def test_deleted_and_edited_decisions_are_restored_with_the_same_clusters(site):
    await site.join("y", "z")
    await site.place(numberOfClusters=2)
    await site.settles_on("yz")
    await site.join("a", "b")  # They would win on their names, had y and z not been chosen already.
    [decision] = await site.decisions()
    await site.hub.delete(DECISIONS, decision)
    await site.settles_on("yz")
    entries = [{"clusterName": name, "reason": ""} for name in (site.full("a"), "../x")]
    await site.hub.patch(
        DECISIONS, decision.name, site.namespace, {"status": {"decisions": entries}}, "status"
    )
    await site.settles_on("yz")
    labels = dict.fromkeys(decision.metadata.labels) | {"theirs": "kept"}
    await site.hub.patch(DECISIONS, decision.name, site.namespace, {"metadata": {"labels": labels}})
    await site.settles_on("yz")
    assert (await site.decisions())[0].metadata.labels == decision.metadata.labels | {"theirs": "kept"}


async def test_a_surplus_decision_that_a_finalizer_holds_is_emptied(site):
    async def finalizers(*names):
        await site.hub.patch(DECISIONS, "p-decision-2", site.namespace, {"metadata": {"finalizers": names}})

    await site.join("a", "b")
    await site.place(decisionStrategy=grouped(1))
    await site.settles_on("ab")
    await finalizers("example.com/hold")
    await site.edit(numberOfClusters=1)
    await site.reaches()
    assert await site.chosen() == ["a"]
    await finalizers()
    await site.settles_on("a")


async def test_a_refused_write_shows_in_status_and_evicts_no_cluster(idle_site, stepped):
    site, count = idle_site, f"count/{DECISIONS.full_name}"
    await site.join("a", "b")
    await site.place()
    await stepped.step()
    quota = await site.hub.create(QUOTAS, QUOTAS.body("few", site.namespace, spec={"hard": {count: "1"}}))
    usage = {"status": {"hard": {count: "1"}, "used": {count: "1"}}}
    await site.hub.patch(QUOTAS, "few", site.namespace, usage, "status")

    async def creation(allowed):
        try:
            await site.hub.create(DECISIONS, DECISIONS.body("probe", site.namespace), dryRun="All")
        except Forbidden as error:
            return not allowed and "exceeded" in str(error)
        return allowed

    await eventually(lambda: creation(False))
    await site.edit(decisionStrategy=grouped(1))
    with pytest.raises(Forbidden):
        await stepped.step()
    placement = await site.reaches(status="False", reason="NotAllDecisionsScheduled")
    assert "exceeded quota" in find(placement.status.conditions, SATISFIED).message
    assert (len(placement.status.decision_groups), await site.chosen()) == (1, ["a", "b"])

    await site.hub.delete(QUOTAS, quota)
    await eventually(lambda: creation(True))
    await stepped.step()
    assert len((await site.settles_on("ab")).status.decision_groups) == 2


async def test_a_restart_writes_nothing_and_keeps_the_groups(idle_site, stepped):
    site = idle_site
    await site.join("b", "c", "d")
    await site.place(decisionStrategy=grouped(2))
    await stepped.step()
    await site.join("a")
    await stepped.step()
    placement, decisions = await site.settles_on("abcd"), await site.decisions()
    assert [site.short(clusters_in([decision])) for decision in decisions] == [["b", "c"], ["a", "d"]]
    await SteppedScheduler(site, stepped.manager.client).step()
    assert (await site.settles_on("abcd"), await site.decisions()) == (placement, decisions)


async def test_decisions_that_outlived_their_placement_are_adopted(idle_site, hub_plane, background):
    site = idle_site
    await site.join("a", "z")
    labels = {PLACEMENT_LABEL: "p"}
    orphan = await site.hub.create(
        DECISIONS, DECISIONS.body("p-decision-1", site.namespace, {"labels": labels})
    )
    entries = [{"clusterName": site.full("z"), "reason": ""}]
    await site.hub.patch(DECISIONS, orphan.name, site.namespace, {"status": {"decisions": entries}}, "status")
    await site.place(numberOfClusters=1)
    task = background.start(run_scheduler(hub_plane))
    placement = await site.settles_on("z")
    await background.stop(task)
    [decision] = await site.decisions()
    assert decision.metadata.uid == orphan.metadata.uid
    assert [owner.uid for owner in decision.metadata.owner_references] == [placement.metadata.uid]
