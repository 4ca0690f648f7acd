"""One namespace's expensive Placements hold up no other's, and stop costing anything once they are deleted."""

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.placement import PLACEMENTS
from muster.hub.placement.controller import PlacementController
from tests.hub.placement.sites import PlacementSite
from tests.runtime.test_cpu import threads
from tests.scheduling.specs import cel
from tests.support.waiting import eventually, unique

DIGITS = list(range(130))
# Each is within the cost limit, and together they take most of a second on each cluster.
COSTLY_CEL = cel(*(f"{DIGITS}.all(a, {DIGITS}.all(b, a + b >= -{number}))" for number in range(10)))
CLUSTERS = [f"c{number}" for number in range(200)]


@pytest.fixture
async def neighbour(hub, site):
    other = PlacementSite(hub, (await hub.create(NAMESPACES, NAMESPACES.body(unique("ns")))).name)
    await other.bind(site.namespace)
    yield other
    await other.clean_up()


async def test_a_team_at_the_limits_holds_up_no_other_and_its_deleted_work_stops(site, neighbour):
    await site.join(*CLUSTERS)
    await site.scheduler_sees(CLUSTERS)
    count = PlacementController.workers + 4
    costly = [await site.place(f"costly{number}", predicates=COSTLY_CEL) for number in range(count)]
    await eventually(threads)

    await neighbour.place(predicates=cel('managedCluster.metadata.name.endsWith("-c7")'))
    assert (await neighbour.reaches()).status.number_of_selected_clusters == 1
    for placement in costly:
        assert not (await site.hub.get(PLACEMENTS, placement.name, site.namespace)).status.conditions

    for placement in costly[1:]:
        await site.hub.delete(PLACEMENTS, placement)
    await site.edit("costly0", predicates=cel("true"))
    await site.settles_on(CLUSTERS, "costly0")
    await eventually(lambda: not threads())


async def test_a_placement_that_is_scheduled_in_a_thread_gets_its_decisions(site):
    await site.join("a", "b")
    await site.place(predicates=COSTLY_CEL)
    await site.settles_on("ab")
