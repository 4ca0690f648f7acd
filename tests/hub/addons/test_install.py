"""Which clusters get an add-on, and what it takes for one to lose it."""

from muster.api.addon import ADDONS, GROUP, MANAGEMENT_ADDONS
from muster.api.cluster import CLUSTERS
from muster.api.placement import DECISIONS, PLACEMENTS
from muster.runtime import metrics
from tests.support.waiting import eventually


def passes(controller):
    return sum(
        sample.value
        for sample in metrics.PASSES.collect()[0].samples
        if sample.name.endswith("_total") and sample.labels["controller"] == controller
    )


async def test_it_follows_the_union_of_its_placements(fleet, addon, hub):
    a, b, c = await fleet.join(3)
    await fleet.place([a])
    await fleet.place([b], name="more")
    management = await addon.define("all", "more", version=None)
    await addon.enable(c)
    fleet.start()

    await addon.is_on([a, b])
    (owner,) = (await addon.on(a)).metadata.owner_references
    assert (owner.uid, owner.api_version, owner.controller) == (
        management.metadata.uid,
        ADDONS.api_version,
        True,
    )
    await addon.reports(
        "Progressing", "False Completed: selected clusters 1. configured addons 1/1 completed"
    )

    await fleet.place([c], name="more")
    kept = await addon.is_on([a, c])

    await addon.define(version=None)  # Manual keeps what there is.
    await fleet.place([b])
    await addon.enable(b)
    await addon.says(b, "Configured", "True")
    assert (await addon.uids()).items() > kept.items()
    assert (await addon.on(b)).metadata.owner_references == [owner]

    await hub.delete(MANAGEMENT_ADDONS, management)
    await addon.is_on([])


async def test_doubtful_placements_uninstall_nothing(fleet, addon, hub):
    a, b = await fleet.join(2)
    await fleet.place([a], [b])
    await addon.define("all", version=None)
    fleet.start()
    installed = await addon.is_on([a, b])

    async def keeps_all(cause):
        await addon.reports("Stalled", f"PlacementNotSettled: Placement all {cause}")
        assert await addon.uids() == installed

    await fleet.place([a], [], settle=False)
    await keeps_all("has decisions that do not match its status yet")
    await fleet.place([], [], extra={"PlacementMisconfigured": True})
    await keeps_all("is misconfigured")
    await hub.delete(DECISIONS, await hub.get(DECISIONS, "all-decision-2", fleet.namespace))
    await hub.delete(PLACEMENTS, await hub.get(PLACEMENTS, "all", fleet.namespace))
    await keeps_all("does not exist")

    await fleet.place([a])
    assert await addon.is_on([a]) == {a: installed[a]}

    async def no_longer_stalled():
        return len((await addon.reports("Progressing", "selected clusters 1.")).conditions) == 1

    await eventually(no_longer_stalled)


async def test_a_grace_period_a_denial_and_an_empty_list_keep_it(fleet, addon, new_addon, hub):
    a, b, c = await fleet.join(3)
    unlisted = new_addon()
    await fleet.place([a, b, c])
    for each in addon, unlisted:
        await each.define("all", version=None)
    fleet.start(grace=3600)
    installed, untouched = await addon.is_on([a, b, c]), await unlisted.is_on([a, b, c])

    await fleet.place([a])
    await addon.reports("Progressing", "False Completed: selected clusters 1.")
    assert await addon.uids() == installed

    await fleet.stop()
    await fleet.accept(b, False)
    await hub.patch(MANAGEMENT_ADDONS, unlisted.name, "", {"spec": {"installStrategy": {"placements": []}}})
    fleet.start()
    await addon.is_on([a, b])
    assert await unlisted.uids() == untouched


async def test_one_that_manages_itself_or_has_no_definition_is_left_alone(fleet, addon, new_addon):
    a, b = await fleet.join(2)
    own, undefined = new_addon(), new_addon()
    await fleet.place([a])
    await own.define("all", version=None, metadata={"annotations": {f"{GROUP}/lifecycle": "self"}})
    before = [await own.enable(b), await undefined.enable(b)]
    await addon.define("all", version=None)
    await addon.enable(b)
    fleet.start()

    await addon.is_on([a])
    await addon.says(a, "Configured", "True")
    await own.is_on([b])
    assert [await own.on(b), await undefined.on(b)] == before


async def test_one_refused_cluster_shows_in_status_and_holds_up_no_other(fleet, addon):
    (homeless,), (sound,) = await fleet.join(1, namespaces=False), await fleet.join(1)
    await fleet.place([homeless, sound])
    await addon.define("all", version=None)
    fleet.start()

    await addon.reports("Stalled", f"ReconcileFailed: cannot install on {homeless}")
    await addon.says(sound, "Configured", "True")


async def test_cluster_annotations_are_copied_beside_the_users(fleet, addon, hub):
    (a,) = await fleet.join(1)
    copied, users = f"{GROUP}/values", f"{GROUP}/mine"
    await hub.patch(CLUSTERS, a, "", {"metadata": {"annotations": {copied: "1", "other": "x"}}})
    await fleet.place([a])
    await addon.define("all", version=None)
    fleet.start()
    await addon.is_on([a])
    assert (await addon.on(a)).metadata.annotations[copied] == "1"

    await hub.patch(ADDONS, addon.name, a, {"metadata": {"annotations": {users: "2"}}})
    await hub.patch(CLUSTERS, a, "", {"metadata": {"annotations": {copied: None}}})

    async def only_the_users():
        return (await addon.on(a)).metadata.annotations == {users: "2"}

    await eventually(only_the_users)


async def test_a_growing_selection_reinstalls_nothing_and_an_event_stays_local(fleet, addon, hub):
    """New clusters that sort first shift every name across the real scheduler's pages."""
    await fleet.bind()
    first = await fleet.join(5, {"wave": "2"})
    chosen = await fleet.join(150, {"wave": "1"})

    def select(*waves):
        test = {"key": "wave", "operator": "In", "values": waves}
        spec = {"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchExpressions": [test]}}}]}
        return hub.apply(PLACEMENTS, PLACEMENTS.body("all", fleet.namespace, spec=spec))

    await select("1")
    await addon.define("all", version=None)
    fleet.start("placement")
    installed = await addon.is_on(chosen)

    await select("1", "2")
    assert (await addon.is_on(first + chosen)).items() > installed.items()
    await addon.reports("Progressing", "configured addons 155/155 completed")

    async def all_configured():
        listed = await hub.list(ADDONS, fields=f"metadata.name={addon.name}")
        return all(each.status.conditions for each in listed)

    await eventually(all_configured)
    before = passes("addon-management"), passes("addon-installations")
    for cluster in chosen[:20]:
        await hub.patch(ADDONS, addon.name, cluster, {"status": {"conditions": []}}, "status")
        await addon.says(cluster, "Configured", "True")
    # A pass or two may be left over from before. One for each event would be 40, or 155 times that.
    assert passes("addon-management") - before[0] <= 3
    assert passes("addon-installations") - before[1] <= 100
