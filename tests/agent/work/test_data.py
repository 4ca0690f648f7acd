"""What counts as data, and that it goes only with consent, on every path."""

from uuid import uuid4

from muster.agent.work.data import STATEFUL_SETS, VOLUME_CLAIMS, VOLUMES, DataFinder, find_data
from muster.agent.work.deletion_decision import predict_deletions
from muster.agent.work.kept_lists import KeptLists
from muster.agent.work.resolver import ObjectRef
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.kept import DELETE_DATA, KEPT, KEPT_FROM
from muster.api.meta import Document, Resource
from muster.api.reasons import kept as reasons
from muster.api.release import FALLBACK_ORPHANS, KEEP_OCCUPIED, ORPHANS_CHECKED
from muster.api.work import APPLIED_WORKS, KEEP_ADOPTED, WORKS, hub_hash
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.works.orphaning import HELM_POLICY
from tests.agent.work.keeping import (
    CLAIM_SPEC,
    annotate,
    claim,
    kept_reaches,
    owned_by,
    stateful_set,
    stays,
    volume,
)
from tests.agent.work.test_deletion import NO_FINALIZERS, lose_work
from tests.support.objects import CONFIG_MAPS, SECRETS, config_map, custom_kind, read
from tests.support.waiting import eventually, gone, unique

PODS = Resource("", "v1", "pods", "Pod", Document)
CONSENT = {DELETE_DATA: "true"}


async def test_owners_namespaces_and_crds_of_a_claim_hold_data(cluster, as_agent, namespace):
    (crd, widgets), (unused_crd, _) = custom_kind(), custom_kind()
    await cluster.create(CRDS, crd)
    await cluster.create(CRDS, unused_crd)
    widget = await eventually(lambda: cluster.create(widgets, widgets.body("w", namespace)))
    between = await cluster.create(SECRETS, SECRETS.body("between", namespace, owned_by(widgets, widget)))
    await cluster.create(VOLUME_CLAIMS, claim("db", namespace, **owned_by(SECRETS, between)))
    await cluster.create(CONFIG_MAPS, config_map("plain", namespace))
    holders = [(widgets, "w", namespace), (NAMESPACES, namespace), (CRDS, crd["metadata"]["name"])]
    others = [(CONFIG_MAPS, "plain", namespace), (CRDS, unused_crd["metadata"]["name"])]
    async with Client(as_agent) as agent:
        finder = DataFinder(agent, Discovery(agent))
        found = [await finder.find(await read(cluster, *which)) for which in holders + others]
    assert found == [f"PersistentVolumeClaim {namespace}/db"] * 3 + [""] * 2


async def test_a_stateful_set_holds_data_before_it_owns_its_claims(new_plane):
    plane = await new_plane(hub=True)  # A hub has no StatefulSet controller to set the owner references.
    async with Client(plane.connection) as client:
        found = {}
        for policy in ("Delete", "Retain"):
            await eventually(
                lambda policy=policy: client.create(
                    VOLUME_CLAIMS, claim(f"data-{policy.lower()}-3", "default")
                )
            )
            live = await client.create(STATEFUL_SETS, stateful_set(policy.lower(), "default", policy))
            found[policy] = await find_data(client, Discovery(client), live.json())
    assert found == {"Delete": "PersistentVolumeClaim default/data-delete-3", "Retain": ""}


async def test_an_ephemeral_volume_is_not_data(cluster, namespace):
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}
    body = PODS.body("p", namespace, spec={"containers": [{"name": "c", "image": "c"}], "volumes": [scratch]})
    pod = await eventually(lambda: cluster.create(PODS, body))
    await eventually(lambda: cluster.find(VOLUME_CLAIMS, "p-scratch", namespace))
    for live in (pod.json(), await read(cluster, NAMESPACES, namespace)):
        assert await find_data(cluster, Discovery(cluster), live) == ""
    await cluster.create(VOLUME_CLAIMS, claim("p-other", namespace, **owned_by(PODS, pod, controller=True)))
    assert (
        await find_data(cluster, Discovery(cluster), pod.json())
        == f"PersistentVolumeClaim {namespace}/p-other"
    )


async def test_dropped_data_is_kept_as_predicted_unless_its_manifest_consents(
    member, cluster, namespace, name
):
    await cluster.create(CONFIG_MAPS, config_map("theirs", namespace))
    maps = [config_map(object_name, namespace) for object_name in ("theirs", "owner", "plain", "shared")]
    claims = [claim("db", namespace), claim("cache", namespace, annotations=CONSENT)]
    await member.deliver(unique("w"), maps[-1:])
    work = await member.deliver(name, [*maps, *claims, volume(name)], {KEEP_ADOPTED: "true"})
    owner = await cluster.get(CONFIG_MAPS, "owner", namespace)
    await cluster.create(VOLUME_CLAIMS, claim("owned", namespace, **owned_by(CONFIG_MAPS, owner)))
    resources = {resource.plural: resource for resource in (CONFIG_MAPS, VOLUME_CLAIMS, VOLUMES)}
    metas = [entry.resource_meta for entry in work.status.resource_status.manifests]
    refs = [ObjectRef("", meta.resource, meta.namespace, meta.name) for meta in metas]
    dropped = {ref: await read(cluster, resources[ref.resource], ref.name, ref.namespace) for ref in refs}
    works = await member.hub.list(WORKS, member.name)
    decisions = await predict_deletions(
        cluster, Discovery(cluster), hub_hash(member.hub.server), work, dropped, works
    )
    listed = {"db": reasons.DATA, name: reasons.DATA, "owner": reasons.HOLDS_DATA}
    unlisted = {"theirs": reasons.ADOPTED, "shared": reasons.SHARED}
    assert {
        ref.name: found.reason for ref, found in decisions.items() if found.action != "Delete"
    } == listed | unlisted

    await member.deliver(name, [config_map("next", namespace)])
    for ref, decision in decisions.items():
        assert await stays(cluster, resources[ref.resource], ref.name, ref.namespace) == (
            decision.action == "Keep"
        ), ref
    entries = await kept_reaches(member, name, listed)
    assert f"{namespace}/owned" in entries["owner"].message
    kept = (await cluster.get(VOLUME_CLAIMS, "db", namespace)).metadata
    assert (kept.annotations[KEPT_FROM], kept.owner_references, kept.uid) == (name, [], entries["db"].uid)


async def test_a_deleted_work_keeps_its_data_and_owns_it_again_when_it_returns(member, cluster, name):
    namespace, settings = unique("ns"), {KEEP_ADOPTED: "true", KEEP_OCCUPIED: "true"}
    sets = [stateful_set("retains", namespace), stateful_set("deletes", namespace, "Delete")]
    manifests = [NAMESPACES.body(namespace), claim("db", namespace), config_map("a", namespace), *sets]
    await member.deliver(name, manifests, settings)
    await member.hub.patch(WORKS, name, member.name, {"metadata": {"labels": {"team": "a"}}})
    for claim_name in ("data-retains-0", "data-deletes-0"):
        await eventually(lambda claim_name=claim_name: cluster.find(VOLUME_CLAIMS, claim_name, namespace))
    before = {found.metadata.uid for found in await cluster.list(VOLUME_CLAIMS, namespace)}
    await member.withdraw(name)
    data = dict.fromkeys(["db", "data-retains-0"], reasons.DATA)
    await kept_reaches(member, name, data | dict.fromkeys([namespace, "deletes"], reasons.HOLDS_DATA))
    assert (await member.hub.get(KEPT, name, member.name)).metadata.labels == {"team": "a"}
    assert not await stays(cluster, STATEFUL_SETS, "retains", namespace)
    assert not await stays(cluster, CONFIG_MAPS, "a", namespace)

    await member.deliver(name, manifests, settings)
    await kept_reaches(member, name, {})
    claims = await cluster.list(VOLUME_CLAIMS, namespace)
    assert {found.metadata.uid for found in claims if not found.deleting} == before
    assert not any(KEPT_FROM in found.metadata.annotations for found in claims)

    await annotate(member, name, CONSENT)
    await member.withdraw(name)
    assert await cluster.find(NAMESPACES, namespace) is None
    await kept_reaches(member, name, {})


async def test_consent_deletes_the_claims_of_its_own_stateful_set_only(member, cluster, namespace, name):
    await member.deliver(name, [stateful_set("db", namespace, replicas=0)], CONSENT)
    for claim_name in ("data-db-0", "data-db-backup", "data-db-2-0"):
        await cluster.create(VOLUME_CLAIMS, claim(claim_name, namespace))
    await member.withdraw(name)
    claims = await cluster.list(VOLUME_CLAIMS, namespace)
    assert {found.name for found in claims if not found.deleting} == {"data-db-backup", "data-db-2-0"}
    await kept_reaches(member, name, {})


async def test_a_claim_that_asks_to_stay_after_the_decision_stays(
    member, cluster, namespace, name, monkeypatch
):
    await member.deliver(name, [stateful_set("db", namespace, replicas=0)], CONSENT)
    edits = {"data-db-0": {HELM_POLICY: "keep"}, "data-db-1": {"example.com/note": "any"}}
    for claim_name in edits:
        await cluster.create(VOLUME_CLAIMS, claim(claim_name, namespace))
    add = KeptLists.add

    async def add_then_edit(*arguments):
        await add(*arguments)
        for claim_name, annotations in edits.items():
            await cluster.patch(
                VOLUME_CLAIMS, claim_name, namespace, {"metadata": {"annotations": annotations}}
            )

    monkeypatch.setattr(KeptLists, "add", add_then_edit)
    await member.withdraw(name)
    claims = await cluster.list(VOLUME_CLAIMS, namespace)
    assert {found.name for found in claims if not found.deleting} == {"data-db-0"}
    await kept_reaches(member, name, {"data-db-0": reasons.DATA})


async def test_fallback_rules_are_ignored_in_both_spellings(member, cluster, namespace, name):
    crd, _ = custom_kind()
    crd_name = crd["metadata"]["name"]
    rules = [
        {"group": CRDS.group, "resource": CRDS.plural, "name": crd_name},
        *({"resource": "configmaps", "namespace": namespace, "name": key} for key in ("fallback", "orphan")),
    ]
    option = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": rules}}
    annotations = {FALLBACK_ORPHANS: f"{CRDS.plural}/{crd_name},/configmaps/{namespace}/fallback"}
    manifests = [crd, config_map("fallback", namespace), config_map("orphan", namespace)]
    await member.deliver(name, manifests, annotations, deleteOption=option)
    await member.work_reaches(name, ORPHANS_CHECKED)
    await member.withdraw(name)
    assert await cluster.find(CRDS, crd_name) is None
    assert await cluster.find(CONFIG_MAPS, "fallback", namespace) is None
    assert await stays(cluster, CONFIG_MAPS, "orphan", namespace)


async def test_eviction_keeps_data(member, cluster, namespace, name):
    await member.deliver(name, [claim("db", namespace), config_map("a", namespace)])
    await lose_work(member, name)
    await member.start(eviction_seconds=0.5)
    await gone(cluster, APPLIED_WORKS, member.record_name(name))
    assert await cluster.find(CONFIG_MAPS, "a", namespace) is None
    assert await stays(cluster, VOLUME_CLAIMS, "db", namespace)
    await kept_reaches(member, name, {"db": reasons.DATA})


async def block_foreground_deletion(cluster, record, namespace):
    """Gives the record a dependent that the garbage collector waits for, until its finalizer is removed.

    Without one, the collector may end a foreground deletion before it has looked at the other dependents.
    """
    [blocking] = owned_by(APPLIED_WORKS, record, blockOwnerDeletion=True)["ownerReferences"]
    dangling = blocking | {"name": "absent", "uid": str(uuid4())}
    metadata = {"ownerReferences": [blocking, dangling], "finalizers": ["example.com/block"]}
    blocker = await cluster.create(CONFIG_MAPS, CONFIG_MAPS.body("blocker", namespace, metadata))

    async def is_known_to_the_collector():
        return len((await cluster.get(CONFIG_MAPS, blocker.name, namespace)).metadata.owner_references) == 1

    await eventually(is_known_to_the_collector)
    return blocker


async def test_the_garbage_collector_takes_no_data_with_an_applied_work(member, cluster, name):
    namespace, names = unique("ns"), {"Foreground": name, "Background": unique("w")}
    await member.deliver(
        names["Foreground"],
        [NAMESPACES.body(namespace), claim(name, namespace), config_map(name, namespace)],
        {KEEP_ADOPTED: "true"},
    )
    forced = names["Background"]
    await member.deliver(
        forced, [claim(forced, namespace), config_map(forced, namespace)], {KEEP_ADOPTED: "true"}
    )
    before = {found.metadata.uid for found in await cluster.list(VOLUME_CLAIMS, namespace)}
    await member.stop()
    blocker = await block_foreground_deletion(cluster, await member.record(name), namespace)
    await cluster.patch(APPLIED_WORKS, member.record_name(forced), "", NO_FINALIZERS)
    for policy, work_name in names.items():
        await cluster.request(
            "DELETE", APPLIED_WORKS.path(member.record_name(work_name)), {"propagationPolicy": policy}
        )

    async def collected():
        claims = await cluster.list(VOLUME_CLAIMS, namespace)
        owners = [
            obj.metadata.owner_references for obj in (*claims, await cluster.get(NAMESPACES, namespace))
        ]
        return all(owner.kind != APPLIED_WORKS.kind for found in owners for owner in found)

    await eventually(collected)
    for work_name in names.values():
        await gone(cluster, CONFIG_MAPS, work_name, namespace)
    assert await stays(cluster, NAMESPACES, namespace)
    await cluster.patch(CONFIG_MAPS, blocker.name, namespace, NO_FINALIZERS)
    await member.start()
    for work_name in names.values():
        await eventually(lambda work_name=work_name: cluster.find(CONFIG_MAPS, work_name, namespace))
    assert {
        found.metadata.uid for found in await cluster.list(VOLUME_CLAIMS, namespace) if not found.deleting
    } == before
    await member.withdraw(forced)
    await kept_reaches(member, forced, {forced: reasons.DATA})
