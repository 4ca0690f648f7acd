"""Which clusters get an add-on, and when it is uninstalled."""

import pytest

from muster.api.addon import ADDONS, GROUP, MANAGEMENT_ADDONS
from muster.api.builtin import SERVICE_ACCOUNTS
from muster.api.cluster import CLUSTERS
from muster.api.placement import DECISIONS, PLACEMENTS
from muster.pki.requests import SIGNER
from tests.support.controllers import reconciles
from tests.support.waiting import eventually, gone


async def test_it_follows_the_union_of_its_placements(fleet, addon, hub):
    a, b, c = await fleet.join(3)
    await fleet.place([a])
    await fleet.place([b], name="more")
    management = await addon.define("all", "more", version=None)
    await addon.enable(c)
    fleet.start()

    await addon.wait_for_clusters([a, b])
    (owner,) = (await addon.get(a)).metadata.owner_references
    assert (owner.uid, owner.api_version, owner.controller) == (
        management.metadata.uid,
        ADDONS.api_version,
        True,
    )
    await addon.wait_for_progression(
        "Progressing", "False Completed: selected clusters 1. configured addons 1/1 completed"
    )

    await fleet.place([c], name="more")
    kept = await addon.wait_for_clusters([a, c])

    await addon.define(version=None)  # Manual keeps what there is.
    await fleet.place([b])
    await addon.enable(b)
    await addon.wait_for_condition(b, "Configured", "True")
    assert (await addon.uids()).items() > kept.items()
    assert (await addon.get(b)).metadata.owner_references == [owner]

    await hub.delete(MANAGEMENT_ADDONS, management)
    await addon.wait_for_clusters([])


async def test_unsettled_placements_uninstall_nothing(fleet, addon, hub):
    a, b = await fleet.join(2)
    await fleet.place([a], [b])
    await addon.define("all", version=None)
    fleet.start()
    installed = await addon.wait_for_clusters([a, b])

    async def keeps_all(cause):
        await addon.wait_for_progression("Stalled", f"PlacementNotSettled: Placement all {cause}")
        assert await addon.uids() == installed

    await fleet.place([a], [], settle=False)
    await keeps_all("has decisions that do not match its status yet")
    await fleet.place([], [], extra={"PlacementMisconfigured": True})
    await keeps_all("is misconfigured")
    await hub.delete(DECISIONS, await hub.get(DECISIONS, "all-decision-2", fleet.namespace))
    await hub.delete(PLACEMENTS, await hub.get(PLACEMENTS, "all", fleet.namespace))
    await keeps_all("does not exist")

    await fleet.place([a])
    assert await addon.wait_for_clusters([a]) == {a: installed[a]}

    async def stalled_is_removed():
        return len((await addon.wait_for_progression("Progressing", "selected clusters 1.")).conditions) == 1

    await eventually(stalled_is_removed)


async def test_a_grace_period_a_denial_and_an_empty_list_keep_it(fleet, addon, new_addon, hub, clock):
    a, b, c = await fleet.join(3)
    unlisted = new_addon()
    await fleet.place([a, b, c])
    for defined in addon, unlisted:
        await defined.define("all", version=None)
    fleet.start(grace=3600)
    installed, untouched = (
        await addon.wait_for_clusters([a, b, c]),
        await unlisted.wait_for_clusters([a, b, c]),
    )

    await fleet.place([a])
    await addon.wait_for_progression("Progressing", "False Completed: selected clusters 1.")
    assert await addon.uids() == installed

    await fleet.stop()
    await fleet.accept(b, False)
    await hub.patch(MANAGEMENT_ADDONS, unlisted.name, "", {"spec": {"installStrategy": {"placements": []}}})
    fleet.start(grace=3600)

    async def only_c_is_uninstalled():
        return (await addon.uids()).keys() == {a, b}

    await clock.advance_until(only_c_is_uninstalled, 3600)
    assert await unlisted.uids() == untouched


async def test_a_self_managed_or_undefined_add_on_is_left_alone(fleet, addon, new_addon):
    a, b = await fleet.join(2)
    own, undefined = new_addon(), new_addon()
    await fleet.place([a])
    await own.define("all", version=None, metadata={"annotations": {f"{GROUP}/lifecycle": "self"}})
    before = [await own.enable(b), await undefined.enable(b)]
    await addon.define("all", version=None)
    await addon.enable(b)
    fleet.start()

    await addon.wait_for_clusters([a])
    await addon.wait_for_condition(a, "Configured", "True")
    await own.wait_for_clusters([b])
    assert [await own.get(b), await undefined.get(b)] == before


async def test_a_failed_install_shows_in_status_and_blocks_no_other_cluster(fleet, addon):
    (no_namespace,), (working,) = await fleet.join(1, namespaces=False), await fleet.join(1)
    await fleet.place([no_namespace, working])
    await addon.define("all", version=None)
    fleet.start()

    await addon.wait_for_progression("Stalled", f"ReconcileFailed: cannot install on {no_namespace}")
    await addon.wait_for_condition(working, "Configured", "True")


async def test_cluster_annotations_are_copied_beside_the_users(fleet, addon, hub):
    (a,) = await fleet.join(1)
    copied, users = f"{GROUP}/values", f"{GROUP}/mine"
    await hub.patch(CLUSTERS, a, "", {"metadata": {"annotations": {copied: "1", "other": "x"}}})
    await fleet.place([a])
    await addon.define("all", version=None)
    fleet.start()
    await addon.wait_for_clusters([a])
    assert (await addon.get(a)).metadata.annotations[copied] == "1"

    await hub.patch(ADDONS, addon.name, a, {"metadata": {"annotations": {users: "2"}}})
    await hub.patch(CLUSTERS, a, "", {"metadata": {"annotations": {copied: None}}})

    async def only_the_users():
        return (await addon.get(a)).metadata.annotations == {users: "2"}

    await eventually(only_the_users)


@pytest.mark.slow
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
    installed = await addon.wait_for_clusters(chosen)

    await select("1", "2")
    assert (await addon.wait_for_clusters(first + chosen)).items() > installed.items()
    await addon.wait_for_progression("Progressing", "configured addons 155/155 completed")

    async def all_configured():
        listed = await hub.list(ADDONS, fields=f"metadata.name={addon.name}")
        return all(installed.status.conditions for installed in listed)

    await eventually(all_configured)
    before = reconciles("addon-management"), reconciles("addon-installations")
    for cluster in chosen[:20]:
        await hub.patch(ADDONS, addon.name, cluster, {"status": {"conditions": []}}, "status")
        await addon.wait_for_condition(cluster, "Configured", "True")
    # A reconcile or two may be left over from before. One for each event would be 40, or 155 times that.
    assert reconciles("addon-management") - before[0] <= 3
    assert reconciles("addon-installations") - before[1] <= 100


async def test_an_add_on_without_a_management_add_on_gets_its_token_account(fleet, addon, hub):
    (cluster,) = await fleet.join(1)
    await addon.enable(cluster)
    fleet.start()

    def use(driver):
        status = {"kubeClientDriver": driver, "registrations": [{"signerName": SIGNER}]}
        return hub.patch(ADDONS, addon.name, cluster, {"status": status}, "status")

    await use("token")
    await addon.wait_for_condition(cluster, "TokenInfrastructureReady", "True")
    account = await hub.get(SERVICE_ACCOUNTS, f"{addon.name}-agent", cluster)
    await use("csr")
    await gone(hub, SERVICE_ACCOUNTS, account.name, cluster)
