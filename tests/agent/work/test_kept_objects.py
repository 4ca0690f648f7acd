"""The lists of kept objects: that they stay true, and what a request to prune may delete."""

import pytest

from muster.agent.work.data import STATEFUL_SETS, VOLUME_CLAIMS, DataFinder
from muster.agent.work.foreign_objects import find_foreign_object
from muster.agent.work.kept_controller import PRUNE_WAIT_SECONDS
from muster.agent.work.object_reader import ObjectReader
from muster.agent.work.resolver import ObjectRef
from muster.agent.work.shared_objects import UNREAD
from muster.api.builtin import CRDS, NAMESPACES, SERVICE_ACCOUNTS
from muster.api.conditions import find
from muster.api.kept import KEPT, KEPT_FROM, PruneRequest
from muster.api.meta import Document, Resource
from muster.api.reasons import kept as reasons
from muster.api.release import KEEP_OCCUPIED
from muster.api.work import KEEP_ADOPTED, WORKS
from muster.errors import MusterError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import ApiError
from muster.works import pieces, stored_content
from tests.agent.work.keeping import claim, kept_reaches, stateful_set, stays
from tests.agent.work.test_safety import forbid
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, SECRETS, config_map, work
from tests.support.waiting import eventually, gone, unique

API_SERVICES = Resource("apiregistration.k8s.io", "v1", "apiservices", "APIService", Document, False)


async def request_prune(member, name, entries, **consent):
    request = PruneRequest([entry.uid for entry in entries], **consent)
    await member.hub.patch(KEPT, name, member.name, {"spec": {"prune": request}})


async def answer(member, name):
    """The messages of the entries that are left, once the request is cleared."""
    kept = await member.hub.find(KEPT, name, member.name)
    assert kept is None or kept.spec.prune is None
    return [{entry.name: entry.message for entry in kept.spec.objects} if kept else {}]


async def prune(member, name, entries, **consent):
    await request_prune(member, name, entries, **consent)
    return (await eventually(lambda: answer(member, name)))[0]


async def test_an_entry_goes_when_its_object_is_deleted_replaced_or_adopted(member, cluster, namespace, name):
    claims = {key: claim(key, namespace) for key in ("deleted", "replaced", "adopted")}
    await member.deliver(name, list(claims.values()))
    await member.withdraw(name)
    await cluster.delete(VOLUME_CLAIMS, await cluster.get(VOLUME_CLAIMS, "deleted", namespace))
    await kept_reaches(member, name, dict.fromkeys(["replaced", "adopted"], reasons.DATA))
    await member.stop()
    await cluster.delete(VOLUME_CLAIMS, await cluster.get(VOLUME_CLAIMS, "replaced", namespace))
    await gone(cluster, VOLUME_CLAIMS, "replaced", namespace)
    await cluster.create(VOLUME_CLAIMS, claim("replaced", namespace, annotations={KEPT_FROM: name}))
    await member.start()
    await kept_reaches(member, name, {"adopted": reasons.DATA})
    await member.deliver(other := unique("w"), [claims["adopted"]], {KEEP_ADOPTED: "true"})
    await kept_reaches(member, name, {})
    await member.withdraw(other)
    await kept_reaches(member, other, {"adopted": reasons.DATA})


async def test_an_object_stays_owned_until_it_is_listed(member, cluster, namespace, name):
    await member.deliver(name, [claim("db", namespace)])
    body = KEPT.body("probe", member.name)
    when = f"request.namespace == '{member.name}' && !has(object.metadata.labels)"
    await forbid(member.hub, KEPT, "CREATE", when, lambda: member.hub.create(KEPT, body, dryRun="All"))
    await member.withdraw(name, wait=False)
    work = await member.work_reaches(name, "Deleting")
    assert "cannot be listed on the hub" in find(work.status.conditions, "Deleting").message
    owners = (await cluster.get(VOLUME_CLAIMS, "db", namespace)).metadata.owner_references
    assert member.record_name(name) in [owner.name for owner in owners]
    await member.stop()
    await member.hub.patch(WORKS, name, member.name, {"metadata": {"labels": {"allowed": "true"}}})
    await member.start()
    await gone(member.hub, WORKS, name, member.name)
    await kept_reaches(member, name, {"db": reasons.DATA})


async def test_pruning_takes_only_what_is_asked_for_and_allowed(member, cluster, name):
    namespace = unique("ns")
    await member.deliver(name, [NAMESPACES.body(namespace), claim("a", namespace), claim("b", namespace)])
    await cluster.create(CONFIG_MAPS, config_map("theirs", namespace))
    await member.withdraw(name)
    entries = await kept_reaches(
        member, name, {"a": reasons.DATA, "b": reasons.DATA, namespace: reasons.HOLDS_DATA}
    )

    left = await prune(member, name, entries.values(), everything=True)
    assert left.keys() == entries.keys()
    assert all("--delete-data" in message for message in left.values())
    assert (await prune(member, name, [entries["a"]], delete_data=True)).keys() == {"b", namespace}
    left = await prune(member, name, entries.values(), delete_data=True)
    assert left.keys() == {namespace}
    assert f"ConfigMap {namespace}/theirs" in left[namespace]
    assert await stays(cluster, NAMESPACES, namespace)
    await request_prune(member, name, entries.values(), everything=True)
    await kept_reaches(member, name, {})
    assert await cluster.find(NAMESPACES, namespace) is None


async def test_a_request_ends_even_if_a_finalizer_does_not(member, cluster, namespace, name, clock):
    await member.deliver(name, [claim("db", namespace, finalizers=["example.com/hold"])])
    await member.withdraw(name)
    await request_prune(
        member, name, (await kept_reaches(member, name, {"db": reasons.DATA})).values(), delete_data=True
    )

    async def waiting():
        kept = await member.hub.get(KEPT, name, member.name)
        return kept.spec.prune and "example.com/hold" in kept.spec.objects[0].message

    await eventually(waiting)
    clock.advance(PRUNE_WAIT_SECONDS)
    assert "example.com/hold" in (await eventually(lambda: answer(member, name)))[0]["db"]


async def add_unread_work(member, namespace):
    (piece,) = pieces.cut([config_map("late", namespace)], (), b"key", member.name)
    other = work(unique("w"), member.name, [stored_content.reference_to([piece.digest])])
    other = await member.hub.create(WORKS, other)
    await member.work_reaches(other.name, "Applied", "False")
    return other


async def test_a_claim_is_listed_if_an_unread_work_arrives_as_its_stateful_set_goes(
    member, cluster, namespace, name, monkeypatch
):
    await member.deliver(name, [stateful_set("db", namespace, replicas=0)])
    await cluster.create(VOLUME_CLAIMS, claim("data-db-0", namespace))
    template_claims, unread = DataFinder.template_claims, []

    async def arrive_meanwhile(*arguments):
        if not unread:
            unread.append(await add_unread_work(member, namespace))
        return await template_claims(*arguments)

    monkeypatch.setattr(DataFinder, "template_claims", arrive_meanwhile)
    await member.withdraw(name, wait=False)
    await gone(cluster, STATEFUL_SETS, "db", namespace)
    await member.withdraw(unread[0].name)
    await kept_reaches(member, name, {"data-db-0": reasons.DATA})


async def test_a_request_outlasts_a_failure_to_read_its_object(member, cluster, namespace, name, monkeypatch):
    await member.deliver(name, [claim("db", namespace)])
    await member.withdraw(name)
    entries = await kept_reaches(member, name, {"db": reasons.DATA})

    async def fail(*_):
        raise MusterError("the cache is not ready")

    async def refused():
        return "cannot be read" in (await member.hub.get(KEPT, name, member.name)).spec.objects[0].message

    with monkeypatch.context() as patch:
        patch.setattr(ObjectReader, "read", fail)
        await request_prune(member, name, entries.values(), delete_data=True)
        await eventually(refused)
    await gone(cluster, VOLUME_CLAIMS, "db", namespace)


async def test_a_request_outlasts_the_wait_for_the_content_of_another_work(member, cluster, namespace, name):
    await member.deliver(name, [claim("db", namespace)])
    await member.withdraw(name)
    entries = await kept_reaches(member, name, {"db": reasons.DATA})
    other = await add_unread_work(member, namespace)
    await request_prune(member, name, entries.values(), delete_data=True)

    async def refused():
        return UNREAD in (await member.hub.get(KEPT, name, member.name)).spec.objects[0].message

    await eventually(refused)
    assert await stays(cluster, VOLUME_CLAIMS, "db", namespace)
    await member.withdraw(other.name)
    await gone(cluster, VOLUME_CLAIMS, "db", namespace)


async def test_platform_defaults_do_not_occupy_a_namespace_and_what_does_is_named(member, cluster, name):
    openshift, plain = unique("ns"), unique("ns")
    await member.deliver(name, [NAMESPACES.body(openshift), NAMESPACES.body(plain)], {KEEP_OCCUPIED: "true"})
    for namespace in (openshift, plain):
        await cluster.create(CONFIG_MAPS, config_map("istio-ca-root-cert", namespace))
        await cluster.create(SERVICE_ACCOUNTS, SERVICE_ACCOUNTS.body("deployer", namespace))
    await cluster.create(CONFIG_MAPS, config_map("openshift-service-ca.crt", openshift))
    await cluster.create(SECRETS, SECRETS.body("deployer-dockercfg-x7k2p", openshift))
    await member.withdraw(name)
    assert await cluster.find(NAMESPACES, openshift) is None
    entries = await kept_reaches(member, name, {plain: reasons.OCCUPIED})
    assert f"ServiceAccount {plain}/deployer" in entries[plain].message


@pytest.mark.slow
async def test_a_broken_aggregated_api_occupies_a_namespace_only_if_it_may_store_objects(new_plane):
    async def add_broken_api(group):
        service = {"name": "absent", "namespace": "default"}
        spec = {
            "group": group,
            "version": "v1",
            "service": service,
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
        }
        await client.create(API_SERVICES, API_SERVICES.body(f"v1.{group}", spec=spec))

        async def is_broken():
            try:
                await client.get_json(f"/apis/{group}/v1")
            except ApiError as error:
                return error.is_outage and group in str(await client.get_json("/apis"))

        await eventually(is_broken)
        return await find_foreign_object(
            client, Discovery(client), ObjectRef("", "namespaces", "", "empty"), ()
        )

    async with Client((await new_plane(hub=True)).connection) as client:
        await client.create(NAMESPACES, NAMESPACES.body("empty"))
        assert await add_broken_api("metrics.k8s.io") == ""
        assert "the API store.example.com/v1 does not answer" in await add_broken_api("store.example.com")


@pytest.mark.slow
async def test_on_a_hub_without_the_kind_data_is_kept_all_the_same(
    new_plane, cluster, namespace, name, background, tmp_path
):
    plane = await new_plane(install_hub, hub=True)
    controllers = background.start(Hub(plane.connection, HubSettings(leader_election=False)).run())
    async with Client(plane.connection) as hub:
        member = await Member(hub, cluster, background, tmp_path).join()
        await member.stop()
        await background.stop(controllers)
        await hub.delete(CRDS, await hub.get(CRDS, KEPT.full_name))
        await gone(hub, CRDS, KEPT.full_name)
        await member.start()
        await member.deliver(name, [claim("db", namespace)])
        await eventually(lambda: not member.agent.problems())
        await member.withdraw(name)
        kept = await cluster.get(VOLUME_CLAIMS, "db", namespace)
        assert (kept.deleting, kept.metadata.annotations[KEPT_FROM]) == (False, name)
        await background.stop_all()
