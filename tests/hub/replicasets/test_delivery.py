"""A replica set keeps exactly one work on each selected cluster."""

import pytest

from muster.api.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, NAMESPACES, RBAC
from muster.api.meta import Document
from muster.api.replicaset import (
    PLACEMENT_NAME_LABEL,
    REPLICA_SET_LABEL,
    REPLICA_SETS,
    STALLED,
    VERIFIED,
    WORKS_APPLIED,
    Summary,
)
from muster.api.work import GROUP, WORK_SUMMARIES, WORKS
from muster.hub.replicasets.writer import TemplateWriter
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer
from muster.works.template import WorkTemplate, last_stamp
from tests.hub.replicasets.fleet import DEGRADED, progressive, template
from tests.support.objects import CONFIG_MAPS, config
from tests.support.waiting import eventually, unique
from tests.support.webhooks import failing_writes


async def test_every_selected_cluster_gets_the_template_and_is_counted(fleet, hub):
    a, b, _ = await fleet.join(3)
    await fleet.place([a], [b])
    fleet.start()
    app = await fleet.create(name="app.v1", labels={"team": "web"})
    works = await fleet.wait_for_versions(app, {a: "1", b: "1"})
    owner = {REPLICA_SET_LABEL: f"{fleet.namespace}.app.v1", PLACEMENT_NAME_LABEL: "all"}
    assert works[a].metadata.labels == {"team": "web", **owner}

    await fleet.report(works[a])
    await fleet.report(works[b], DEGRADED)
    await fleet.wait_for_condition(
        app, f"False Progressing: 1 of 2 clusters succeeded; 1 failed: {b} (the agent says True)"
    )
    status = await fleet.wait_for_condition(app, "False NotAsExpected", WORKS_APPLIED)
    assert status.summary == Summary(2, 2, 2, 1, 1, 2, 2)
    assert status.placement_summary[0].available_decision_groups == "2 (2 / 2 clusters applied)"

    await fleet.report(works[b])
    await fleet.wait_for_condition(app, "True Complete")
    await fleet.wait_for_condition(app, "True AsExpected", WORKS_APPLIED)
    await fleet.wait_for_condition(app, "True AsExpected", VERIFIED)
    document = await hub.get(REPLICA_SETS.seen_as(Document), app.name, fleet.namespace)
    assert document.json()["status"]["summary"]["degraded"] == 0


async def test_an_edit_removes_the_fields_that_the_template_drops(fleet):
    (a,) = await fleet.join(1)
    await fleet.place([a])
    fleet.start()
    configs = [config(CONFIG_MAPS, updateStrategy={"type": "CreateOnly"})]
    app = await fleet.create(
        work=template(manifestConfigs=configs, deleteOption={"ttlSecondsAfterFinished": 5})
    )
    await fleet.wait_for_versions(app, {a: "1"})
    await fleet.edit(app, manifestWorkTemplate=template("2", manifestConfigs=None, deleteOption=None))
    work = (await fleet.wait_for_versions(app, {a: "2"}))[a]
    assert (work.spec.manifest_configs, work.spec.delete_option, work.metadata.generation) == ([], None, 2)


async def test_sets_of_one_name_in_two_namespaces_and_long_names_each_keep_their_own_work(fleet, hub):
    (a,) = await fleet.join(1)
    other = (await hub.create(NAMESPACES, NAMESPACES.body(unique("n" * 54)))).name
    fleet.namespaces.append(other)
    await fleet.place([a])
    await fleet.place([a], namespace=other)
    fleet.start()
    names = [("app", None), ("app", other), ("x" * 252 + "a", None), ("x" * 252 + "b", None)]
    sets = [
        await fleet.create(name=n, namespace=ns, work=template(str(i))) for i, (n, ns) in enumerate(names)
    ]
    for number, app in enumerate(sets):
        await fleet.report((await fleet.wait_for_versions(app, {a: str(number)}))[a])
        await fleet.wait_for_condition(app, "True Complete")
    assert [work.metadata.generation for work in await hub.list(WORKS, a)] == [1, 1, 1, 1]


async def test_overlapping_placements_share_one_work_which_outlives_either(fleet):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b], name="east")
    await fleet.place([b, c], name="west")
    fleet.start()
    app = await fleet.create("east", "west")
    before = await fleet.wait_for_versions(app, {a: "1", b: "1", c: "1"})
    status = await fleet.wait_for_condition(app, "0 of 3 clusters")
    assert [status.summary.total, *(placement.summary.total for placement in status.placement_summary)] == [
        3,
        2,
        2,
    ]

    await fleet.edit(app, placementRefs=[{"name": "west"}])
    await fleet.wait_for_versions(app, {b: "1", c: "1"})
    await fleet.wait_for_condition(app, "0 of 2 clusters")

    async def relabelled():
        metadata = (await fleet.works(app))[b].metadata
        return metadata.labels[PLACEMENT_NAME_LABEL] == "west" and metadata

    after = await eventually(relabelled)
    assert (after.uid, after.generation) == (before[b].metadata.uid, 1)


async def test_a_restart_writes_nothing(fleet):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create()
    works = await fleet.wait_for_versions(app, {a: "1", b: "1"})
    await fleet.stop()
    reported = {name: await fleet.report(work) for name, work in works.items()}
    fleet.start()
    await fleet.wait_for_condition(app, "True Complete")
    assert await fleet.works(app) == reported


async def test_a_cache_that_has_missed_a_work_cannot_duplicate_it(fleet, hub):
    (a,) = await fleet.join(1)
    app = await fleet.create()
    labels, wanted = {REPLICA_SET_LABEL: app.label}, WorkTemplate.of(app.spec.manifest_work_template)
    caches = Informer(hub, WORK_SUMMARIES), Informer(hub, WORK_SUMMARIES)  # Neither is told of the other.
    await TemplateWriter(caches[0], Cache(), wanted).create(app.work_name, a, labels)
    with pytest.raises(Conflict):
        await TemplateWriter(caches[1], Cache(), wanted).create(app.work_name, a, labels)
    assert await fleet.versions(app) == {a: "1"}
    assert list(caches[0]) == list(caches[1])


async def test_manual_edits_are_undone(fleet, hub):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    fleet.start()
    app = await fleet.create()
    before = await fleet.wait_for_versions(app, {a: "1", b: "1", c: "1"})
    await hub.patch(WORKS, app.work_name, a, {"spec": template("edited")})
    await hub.patch(WORKS, app.work_name, b, {"metadata": {"labels": None}})
    await hub.delete(WORKS, before[c])
    after = await fleet.wait_for_versions(app, {a: "1", b: "1", c: "1"})
    assert [after[name].metadata.uid == before[name].metadata.uid for name in (a, b, c)] == [
        True,
        True,
        False,
    ]


async def test_works_of_another_controller_are_adopted_as_they_are(fleet, hub):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b, c])
    app = await fleet.create(progressive(maxConcurrency=2))
    labels = {REPLICA_SET_LABEL: app.label, PLACEMENT_NAME_LABEL: "all"}
    for cluster, version in (a, "0"), (b, "0"), (c, "1"):
        made = await hub.create(
            WORKS, WORKS.body("appx7k2p", cluster, {"labels": labels}, spec=template(version))
        )
    await fleet.report(made, DEGRADED)
    fleet.start()
    # The one that has the template has failed with it, so the others must not get it.
    await fleet.wait_for_condition(app, "True RolloutHalted", STALLED)
    works = await fleet.wait_for_versions(app, {a: "0", b: "0", c: "1"})
    assert {work.metadata.generation for work in works.values()} == {1}

    await fleet.report(made)
    works = await fleet.wait_for_versions(app, {a: "1", b: "1", c: "1"})
    assert [(works[name].name, works[name].metadata.generation) for name in (a, c)] == [
        ("appx7k2p", 2),
        ("appx7k2p", 1),
    ]


async def test_a_duplicate_is_deleted_only_when_both_have_applied_the_same_spec(fleet, hub):
    (a,) = await fleet.join(1)
    await fleet.place([a])
    app = await fleet.create()
    metadata = {"labels": {REPLICA_SET_LABEL: app.label}}
    first = await hub.create(WORKS, WORKS.body("app-a", a, metadata, spec=template("1")))
    await fleet.report(await hub.create(WORKS, WORKS.body("app-b", a, metadata, spec=template("0"))))
    fleet.start()

    async def updated():
        work = await hub.get(WORKS, "app-b", a)
        return last_stamp(work) and work

    await fleet.report(await eventually(updated))
    await fleet.report(first, {"Applied": False})
    await fleet.wait_for_condition(app, "1 failed")
    assert len(await hub.list(WORKS, a)) == 2
    await fleet.report(first)
    assert (await fleet.wait_for_versions(app, {a: "1"}))[a].name == "app-a"


async def test_a_denied_cluster_keeps_what_it_has_and_gets_nothing_new(fleet):
    a, b, c = await fleet.join(3)
    await fleet.place([a, b])
    fleet.start()
    app = await fleet.create()
    await fleet.wait_for_versions(app, {a: "1", b: "1"})
    await fleet.stop()
    await fleet.accept(b, False)
    await fleet.accept(c, False)
    await fleet.place([a, b, c])
    await fleet.edit(app, manifestWorkTemplate=template("2"))
    fleet.start()
    await fleet.wait_for_condition(app, f"2 blocked: {b} (the hub does not accept it)")
    await fleet.wait_for_versions(app, {a: "2", b: "1"})

    await fleet.place([a, c])
    await fleet.wait_for_condition(app, f"deselected: {b} (kept while the hub does not accept it)")
    await fleet.accept(c, True)
    await fleet.wait_for_versions(app, {a: "2", b: "1", c: "2"})
    await fleet.accept(b, True)
    await fleet.wait_for_versions(app, {a: "2", c: "2"})


async def test_a_refused_write_shows_in_status_stops_no_other_and_is_retried(fleet, hub):
    (no_namespace,) = await fleet.join(1, namespaces=False)
    taken, fine = await fleet.join(2)
    await fleet.place([no_namespace, taken, fine])
    app = await fleet.create()
    foreign = await hub.create(WORKS, WORKS.body(app.work_name, taken, spec=template("theirs")))
    fleet.start()
    await fleet.wait_for_condition(app, f'namespaces "{no_namespace}" not found')
    await fleet.wait_for_condition(app, "was not made by this replica set")
    await fleet.wait_for_versions(app, {fine: "1"})
    assert await hub.get(WORKS, foreign.name, taken) == foreign

    await hub.create(NAMESPACES, NAMESPACES.body(no_namespace))
    await fleet.wait_for_versions(app, {no_namespace: "1", fine: "1"})


async def test_a_server_error_keeps_the_rollout_slot_and_does_not_count_as_a_failure(fleet, hub):
    a, b = await fleet.join(2)
    await fleet.place([a, b])
    async with failing_writes(hub, WORKS, WORKS.body("probe", a, spec=template())):
        app = await fleet.create(progressive(maxConcurrency=1, maxFailures=1))
        fleet.start()
        await fleet.wait_for_condition(app, "could not take the write")
        assert await fleet.versions(app) == {}
    await fleet.wait_for_versions(app, {a: "1"})


async def test_an_author_needs_the_right_to_use_the_executor(fleet, hub, hub_plane):
    (a,) = await fleet.join(1)
    await fleet.place([a])
    name = unique("author")

    async def grant(*accounts):
        rules = [{"apiGroups": [GROUP], "resources": [REPLICA_SETS.plural], "verbs": ["create"]}]
        names = [f"system:serviceaccount:apps:{account}" for account in accounts]
        rules += [
            {
                "apiGroups": [GROUP],
                "resources": [WORKS.plural],
                "verbs": ["execute-as"],
                "resourceNames": names,
            }
        ]
        await hub.apply(CLUSTER_ROLES, CLUSTER_ROLES.body(name, rules=rules))

    def running_as(account):
        subject = {"type": "ServiceAccount", "serviceAccount": {"namespace": "apps", "name": account}}
        spec = {
            "placementRefs": [{"name": "all"}],
            "manifestWorkTemplate": template(executor={"subject": subject}),
        }
        return REPLICA_SETS.body(account, fleet.namespace, spec=spec)

    await grant("deployer")
    role, user = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}, {"kind": "User", "name": name}
    await hub.create(CLUSTER_ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS.body(name, roleRef=role, subjects=[user]))
    fleet.start()
    async with Client(hub_plane.connection_as(name)) as author:
        app = await eventually(lambda: author.create(REPLICA_SETS, running_as("deployer")))
        with pytest.raises(Forbidden, match="execute-as"):
            await author.create(REPLICA_SETS, running_as("admin"))
    work = (await fleet.wait_for_versions(app, {a: "1"}))[a]
    assert work.spec.executor.subject.service_account.name == "deployer"
