"""Pruning, deletion, sharing and eviction: which objects are deleted, and above all which are kept."""

import asyncio
import random
from dataclasses import replace

import pytest

from muster.agent.work.applied_work import INTENT
from muster.api.builtin import CRDS
from muster.api.conditions import find
from muster.api.reasons import work as reasons
from muster.api.work import APPLIED_WORK_FINALIZER, APPLIED_WORKS, KEEP_ADOPTED, WORKS
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    SERVER_SIDE_APPLY,
    config,
    config_map,
    custom_kind,
    deployment,
    read,
)
from tests.support.waiting import eventually, gone, unique

ORPHAN = {"propagationPolicy": "Orphan"}
NO_FINALIZERS = {"metadata": {"finalizers": []}}


async def config_map_uids(cluster, namespace):
    found = await cluster.list(CONFIG_MAPS, namespace)
    return {obj.name: obj.metadata.uid for obj in found if obj.name != "kube-root-ca.crt"}


async def lose_work(member, name):
    """Removes the work from the hub while the agent is down, as a restore from an old backup would."""
    await member.stop()
    await member.hub.patch(WORKS, name, member.name, NO_FINALIZERS)
    await member.withdraw(name)


async def test_objects_are_pruned_when_they_leave_the_work_and_deleted_with_it(
    member, cluster, namespace, name
):
    await member.deliver(name, [config_map("a", namespace), config_map("b", namespace)])
    before = await config_map_uids(cluster, namespace)
    await member.deliver(name, [config_map("b", namespace)])
    assert await config_map_uids(cluster, namespace) == {"b": before["b"]}
    await member.withdraw(name)
    assert await config_map_uids(cluster, namespace) == {}
    assert await member.record(name) is None


async def test_a_manifest_removed_moments_after_creation_leaves_nothing(member, cluster, namespace):
    jitter = random.Random(7)

    async def edit_at_once(index):
        name, kept = unique("w"), config_map(f"kept{index}", namespace)
        await member.send(name, [kept, config_map(f"dropped{index}", namespace)])
        await asyncio.sleep(jitter.uniform(0, 0.04))  # To land at each point of the agent's first reconcile.
        await member.deliver(name, [kept])

    for index in range(20):
        await edit_at_once(index)
    assert (await config_map_uids(cluster, namespace)).keys() == {f"kept{index}" for index in range(20)}


async def test_a_work_deleted_moments_after_creation_leaves_nothing(member, cluster, namespace):
    jitter, names = random.Random(7), [unique("w") for _ in range(20)]
    for name in names:
        work = await member.send(name, [config_map(name, namespace)])
        await asyncio.sleep(jitter.uniform(0, 0.02))
        await member.hub.delete(WORKS, work)
    await member.catch_up()
    for name in names:
        await gone(member.hub, WORKS, name, member.name)
        await gone(cluster, APPLIED_WORKS, member.record_name(name))
    assert await config_map_uids(cluster, namespace) == {}


async def test_objects_listed_only_in_the_intent_annotation_are_pruned(member, cluster, namespace, name):
    """The state after a crash between applying and writing the AppliedManifestWork's status, in the stored format."""
    await member.deliver(name, [config_map("a", namespace), config_map("b", namespace)])
    await member.stop()
    await cluster.patch(
        APPLIED_WORKS, member.record_name(name), "", {"status": {"appliedResources": None}}, "status"
    )
    objects = ",".join(f'["v1","","configmaps","{namespace}","{object_name}"]' for object_name in "ab")
    assert (await member.record(name)).metadata.annotations[INTENT] == f'{{"format":1,"objects":[{objects}]}}'
    await member.send(name, [config_map("b", namespace)])
    await member.start()
    await member.work_reaches(name)
    assert (await config_map_uids(cluster, namespace)).keys() == {"b"}


async def test_an_annotation_of_a_newer_format_stops_its_work_and_deletes_nothing(
    member, cluster, namespace, name
):
    await member.deliver(name, [config_map("a", namespace)])
    await cluster.patch(
        APPLIED_WORKS, member.record_name(name), "", {"metadata": {"annotations": {INTENT: '{"format":2}'}}}
    )
    await member.send(name, [config_map("b", namespace)])
    work = await member.work_reaches(name, "Applied", "False")
    assert find(work.status.conditions, "ApplyFailed").reason == reasons.REJECTED
    assert "newer Muster" in find(work.status.conditions, "Applied").message
    assert "a" in await config_map_uids(cluster, namespace)

    await cluster.patch(
        APPLIED_WORKS, member.record_name(name), "", {"metadata": {"annotations": {INTENT: None}}}
    )
    assert find((await member.work_reaches(name)).status.conditions, "ApplyFailed") is None


async def test_an_unrelated_owner_does_not_keep_an_object(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace)])
    other = await cluster.create(CONFIG_MAPS, config_map("other", namespace))
    owners = (await read(cluster, CONFIG_MAPS, "a", namespace))["metadata"]["ownerReferences"]
    owners.append({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": other.metadata.uid})
    await cluster.patch(CONFIG_MAPS, "a", namespace, {"metadata": {"ownerReferences": owners}})
    await member.withdraw(name)
    assert (await config_map_uids(cluster, namespace)).keys() == {"other"}


async def test_someone_elses_object_of_the_same_name_is_kept(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace)])
    await member.stop()
    await cluster.delete(CONFIG_MAPS, await cluster.get(CONFIG_MAPS, "a", namespace))
    theirs = await cluster.create(CONFIG_MAPS, config_map("a", namespace))
    await member.withdraw(name, wait=False)
    await member.start()
    await gone(member.hub, WORKS, name, member.name)
    assert await config_map_uids(cluster, namespace) == {"a": theirs.metadata.uid}


@pytest.mark.parametrize("strategy", [{"type": "Update"}, SERVER_SIDE_APPLY], ids=["update", "apply"])
async def test_a_shared_object_is_deleted_with_the_last_work(member, cluster, namespace, strategy):
    names, configs = [unique("w") for _ in range(3)], [config(CONFIG_MAPS, updateStrategy=strategy)]
    await asyncio.gather(
        *(member.deliver(name, [config_map("a", namespace)], manifestConfigs=configs) for name in names)
    )
    before = await config_map_uids(cluster, namespace)
    assert len((await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.owner_references) == 3
    await asyncio.gather(*map(member.withdraw, names[:2]))
    assert await config_map_uids(cluster, namespace) == before
    await member.withdraw(names[2])
    assert await config_map_uids(cluster, namespace) == {}


async def test_objects_that_move_between_works_while_the_agent_is_down_survive(member, cluster, namespace):
    moved = [config_map(f"m{index}", namespace) for index in range(15)]
    old, new = unique("a"), unique("z")
    await member.deliver(old, moved)
    before = await config_map_uids(cluster, namespace)
    await member.stop()
    await member.send(new, [*(config_map(f"first{index}", namespace) for index in range(15)), *moved])
    await member.withdraw(old, wait=False)
    await member.start()
    await member.work_reaches(new)
    await gone(member.hub, WORKS, old, member.name)
    assert before.items() <= (await config_map_uids(cluster, namespace)).items()


@pytest.mark.parametrize(
    "mistake", [{"apiVersion": "app/v1"}, {"kind": "Deploymnet"}, {"metadata": {"name": "web"}}]
)
async def test_a_mistyped_manifest_keeps_its_object_while_others_are_pruned(
    member, cluster, namespace, name, mistake
):
    await member.deliver(name, [deployment("web", namespace), config_map("a", namespace)])
    uid = (await cluster.get(DEPLOYMENTS, "web", namespace)).metadata.uid
    await member.send(name, [deployment("web", namespace) | mistake])
    await member.work_reaches(name, "Applied", "False")
    assert (await cluster.get(DEPLOYMENTS, "web", namespace)).metadata.uid == uid
    assert await config_map_uids(cluster, namespace) == {}
    await member.withdraw(name)
    assert await cluster.find(DEPLOYMENTS, "web", namespace) is None


async def test_a_change_of_api_version_neither_deletes_nor_leaks_objects(member, cluster, namespace, name):
    crd, old = custom_kind(["v1", "v2"])
    new = replace(old, version="v2")
    await cluster.create(CRDS, crd)
    await member.deliver(name, [old.body("a", namespace), old.body("b", namespace)])
    uid = (await cluster.get(new, "a", namespace)).metadata.uid
    await member.stop()
    crd["spec"]["versions"][0]["served"] = False
    await cluster.patch(CRDS, crd["metadata"]["name"], "", {"spec": crd["spec"]})
    await gone(cluster, old, "b", namespace)
    await member.start()
    await member.deliver(name, [new.body("a", namespace)])
    await gone(cluster, new, "b", namespace)
    assert (await cluster.get(new, "a", namespace)).metadata.uid == uid


async def test_orphaning_set_just_before_deletion_holds(member, cluster, namespace, name):
    manifests = [config_map("a", namespace), config_map("b", namespace)]
    await member.deliver(name, manifests)
    await member.stop()
    rules = [{"resource": "configmaps", "namespace": namespace, "name": "a"}]
    option = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": rules}}
    await member.send(name, manifests, deleteOption=option)
    await member.withdraw(name, wait=False)
    await member.start()
    await gone(member.hub, WORKS, name, member.name)
    assert (await config_map_uids(cluster, namespace)).keys() == {"a"}
    assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.owner_references == []


async def test_orphaning_covers_the_same_edit_and_can_be_undone(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace), config_map("b", namespace)])
    await member.deliver(name, [config_map("b", namespace)], deleteOption=ORPHAN)
    assert not any(obj.metadata.owner_references for obj in await cluster.list(CONFIG_MAPS, namespace))
    await member.deliver(name, [config_map("b", namespace)])
    await member.withdraw(name)
    assert (await config_map_uids(cluster, namespace)).keys() == {"a"}


async def test_a_work_can_keep_adopted_objects(member, cluster, namespace, name):
    await cluster.create(CONFIG_MAPS, config_map("theirs", namespace))
    manifests = [config_map("theirs", namespace, new="1"), config_map("ours", namespace)]
    await member.deliver(name, manifests, {KEEP_ADOPTED: "true"})
    await member.stop()
    await member.start()
    await member.deliver(name, [*manifests, config_map("later", namespace)])
    await member.withdraw(name)
    assert (await config_map_uids(cluster, namespace)).keys() == {"theirs"}
    assert (await read(cluster, CONFIG_MAPS, "theirs", namespace))["data"] == {"new": "1"}


async def test_custom_resources_are_deleted_before_their_controller_and_blockers_are_named(
    member, cluster, namespace, name
):
    crd, widgets = custom_kind()
    widget = widgets.body("w", namespace, {"finalizers": ["example.com/cleanup"]})
    await member.deliver(name, [crd, deployment("controller", namespace), widget])
    await member.withdraw(name, wait=False)
    work = await member.work_reaches(name, "Deleting", reason="WorkDeleting")
    assert "example.com/cleanup" in find(work.status.conditions, "Deleting").message
    blocked = find(work.status.conditions, "DeletionBlocked")
    assert (blocked.status, blocked.reason) == ("True", reasons.FINALIZERS_PENDING)
    assert f"{namespace}/w: waiting for the finalizers example.com/cleanup" in blocked.message
    assert not (await cluster.get(DEPLOYMENTS, "controller", namespace)).deleting
    await cluster.patch(widgets, "w", namespace, NO_FINALIZERS)
    await gone(member.hub, WORKS, name, member.name)
    assert await cluster.find(CRDS, crd["metadata"]["name"]) is None


async def test_deletion_blocked_lasts_only_while_objects_remain(member, cluster, namespace, name):
    async def deletion_conditions_are_gone():
        work = await member.hub.get(WORKS, name, member.name)
        return not {found.type for found in work.status.conditions} & {
            "Pruning",
            "Deleting",
            "DeletionBlocked",
        }

    hold = {"finalizers": ["example.com/hold"]}
    pruned, last = (CONFIG_MAPS.body(object_name, namespace, hold) for object_name in ("pruned", "last"))
    await member.deliver(name, [pruned, last])
    await member.send(name, [last])
    work = await member.work_reaches(name, "DeletionBlocked", reason=reasons.FINALIZERS_PENDING)
    assert find(work.status.conditions, "Pruning").status == "True"
    await cluster.patch(CONFIG_MAPS, "pruned", namespace, NO_FINALIZERS)
    await eventually(deletion_conditions_are_gone)

    finalizers = [*work.metadata.finalizers, *hold["finalizers"]]
    await member.hub.patch(WORKS, name, member.name, {"metadata": {"finalizers": finalizers}})
    await member.withdraw(name, wait=False)
    await member.work_reaches(name, "DeletionBlocked", reason=reasons.FINALIZERS_PENDING)
    await cluster.patch(CONFIG_MAPS, "last", namespace, NO_FINALIZERS)
    await eventually(deletion_conditions_are_gone)
    await member.hub.patch(WORKS, name, member.name, NO_FINALIZERS)


async def test_deleting_the_applied_work_of_a_live_work_recreates_no_object(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace)], {KEEP_ADOPTED: "true"})
    before, record = await config_map_uids(cluster, namespace), await member.record(name)
    await cluster.delete(APPLIED_WORKS, record)

    async def has_new_owner():
        owners = (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.owner_references
        return owners and owners[0].uid != record.metadata.uid

    await eventually(has_new_owner)
    assert await config_map_uids(cluster, namespace) == before


async def test_a_lost_work_keeps_its_objects_until_it_returns_or_its_applied_work_is_deleted(
    member, cluster, namespace, name
):
    await member.deliver(name, [config_map("a", namespace)])
    before = await config_map_uids(cluster, namespace)
    await lose_work(member, name)
    await member.start()
    await member.catch_up()
    assert (await member.record(name)).status.eviction_start_time is None
    await member.deliver(name, [config_map("a", namespace)])
    assert await config_map_uids(cluster, namespace) == before

    await lose_work(member, name)
    await member.start()
    await cluster.delete(APPLIED_WORKS, await member.record(name))
    await gone(cluster, APPLIED_WORKS, member.record_name(name))
    assert await config_map_uids(cluster, namespace) == {}


async def test_eviction_is_cancelled_if_the_work_returns_and_happens_if_not(member, cluster, namespace, name):
    async def evicting():
        return (await member.record(name)).status.eviction_start_time

    async def not_evicting():
        return not await evicting()

    foreign = APPLIED_WORKS.body(
        unique("foreign"),
        metadata={"finalizers": [APPLIED_WORK_FINALIZER]},
        spec={"hubHash": "other", "manifestWorkName": name, "agentID": "another-agent"},
    )
    foreign = await cluster.create(APPLIED_WORKS, foreign)
    await member.deliver(name, [config_map("a", namespace)])
    await lose_work(member, name)
    await member.start(eviction_seconds=3600)
    await eventually(evicting)
    await member.deliver(name, [config_map("a", namespace)])
    await eventually(not_evicting)

    await lose_work(member, name)
    await member.start(eviction_seconds=0.5)
    await gone(cluster, APPLIED_WORKS, member.record_name(name))
    assert await config_map_uids(cluster, namespace) == {}
    assert await cluster.get(APPLIED_WORKS, foreign.name) == foreign
