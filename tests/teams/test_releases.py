"""A team's releases, with the team's credential alone, between a real hub and a real agent."""

import pytest

from muster.api.builtin import CLUSTER_ROLE_BINDINGS, LEASES, NAMESPACES, RBAC, ROLE_BINDINGS
from muster.api.cluster import LEASE_NAME
from muster.api.kept import KEPT
from muster.api.query import ANSWERS
from muster.api.release import RELEASES
from muster.api.work import WORKS
from muster.works.teams import executor_for, grant_name
from tests.charts.test_hooks import hook, pod
from tests.charts.twins import PODS, run_pods, write_chart
from tests.hub.releases.shipping import CLAIMS, claim, refusal
from tests.support.objects import CONFIG_MAPS, SECRETS, config_map, read
from tests.support.waiting import eventually, gone, unique


def settings(version):
    return CONFIG_MAPS.body("app", data={"version": version})


def binding(resource, role, namespace=""):
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": "default"}
    role_ref = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    return resource.body(unique("binding"), namespace, roleRef=role_ref, subjects=[subject])


async def version(cluster, namespace):
    return (await read(cluster, CONFIG_MAPS, "app", namespace))["data"]["version"]


@pytest.mark.slow
async def test_every_release_command_works_with_the_teams_credential(team, member, cluster):
    app, space = team.app(), team.namespace
    password = SECRETS.body("password", stringData={"password": "first-password"})
    await app.apply(
        [settings("1"), password, claim("data", "")],
        "--health-rule",
        "PersistentVolumeClaim=true",
        "--wait-healthy",
    )
    assert await version(cluster, space) == "1"
    labels = (await cluster.get(NAMESPACES, space)).metadata.labels
    assert labels["pod-security.kubernetes.io/enforce"] == "baseline"

    diff = await app.diff([settings("2"), password])
    assert "data.version" in diff
    assert "password" not in diff
    assert "could not be asked" not in diff
    await app.apply([settings("2"), password], "--no-health-rules", "--wait-healthy")
    assert "PersistentVolumeClaim" in await app.run("status")
    assert "Succeeded" in await app.run("history")
    assert "version: '2'" in (await app.run("render", "--cluster", member.name)).replace('"', "'")
    await app.run("pause")
    await app.run("resume")
    await app.run("prune", "--delete-data", "--yes")
    await gone(cluster, CLAIMS, "data", space)

    await app.apply([settings("3"), password], "--count", "1", "--wait-healthy")
    await app.run("rollback")
    assert await version(cluster, space) == "2"
    for kind, expected in (
        ("clusters", member.name),
        ("releases", app.name),
        ("works", app.name),
        ("sets", team.set),
    ):
        assert expected in await app.muster("get", kind)
    assert app.name in await app.muster("describe", "cluster", member.name)
    assert member.name in await app.muster("why", f"release.{app.name}")
    assert member.name in await app.muster("team", "describe", team.name)

    await app.run("delete")
    assert await cluster.find(CONFIG_MAPS, "app", space) is None
    assert "stays" not in await team.command("delete")
    await gone(team.hub, WORKS, grant_name(team.name), member.name)
    assert not await cluster.list(ROLE_BINDINGS, space)
    assert not (await cluster.get(NAMESPACES, space)).deleting


async def test_a_chart_looks_up_and_runs_hooks_as_the_team(team, cluster, namespace, background, tmp_path):
    app, space = team.app(), team.namespace
    background.start(run_pods(cluster, space))
    await cluster.create(CONFIG_MAPS, config_map("foreign", namespace, key="theirs"))
    template = """
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data: {version: "{{ (lookup "v1" "ConfigMap" .Values.from .Values.name).data.key }}"}
"""
    hooks = {
        f"templates/{x}__yaml": app.file([hook(pod(x, ""), x)]).read_text() for x in ("pre-install", "test")
    }
    chart = write_chart(tmp_path / "chart", template, **hooks)
    await eventually(lambda: cluster.create(CONFIG_MAPS, config_map("own", space, key="ours")))
    await app.run(
        "apply", "--chart", chart, "--create-namespace", "--set", f"from={space},name=own", "--wait-healthy"
    )
    assert await version(cluster, space) == "ours"
    await app.run("test")
    assert {found.name for found in await cluster.list(PODS, space)} == {"pre-install", "test"}

    foreign = "--chart", chart, "--set", f"from={namespace},name=foreign"
    for command in (
        app.run("render", "--cluster", (await app.get()).status.clusters[0].name, *foreign),
        app.run("apply", *foreign),
    ):
        error = await refusal(command)
        assert "outside the namespaces of the team" in error
        assert "theirs" not in error
    assert await version(cluster, space) == "ours"


async def test_nothing_outside_its_namespaces_or_rights_is_written(team, member, cluster, namespace):
    app, space = team.app(), team.namespace
    privileged = NAMESPACES.body(space, "", {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}})
    for manifest in binding(CLUSTER_ROLE_BINDINGS, "cluster-admin"), config_map("app", namespace), privileged:
        assert f"is outside the team {team.name}" in await refusal(app.apply([settings("1"), manifest]))
    assert await app.works() == {}

    # The hub cannot tell these. The cluster does.
    escalation, intruder = (
        binding(ROLE_BINDINGS, "cluster-admin", space),
        hook(pod("intruder", namespace), "pre-install"),
    )
    assert "outside the namespaces of the team" in await refusal(team.app().apply([settings("1"), intruder]))
    await app.apply([settings("1"), escalation], "--no-wait")
    await eventually(lambda: says_of_cluster(app, "may not grant this"))
    assert await cluster.find(ROLE_BINDINGS, escalation["metadata"]["name"], space) is None
    assert not await cluster.list(PODS, namespace)

    # Nor does the agent rely on the hub's check.
    await member.send("forged", [config_map("app", namespace)], executor=executor_for(team.name))
    assert "outside the namespaces" in str((await member.work_reaches("forged", status="False")).status)
    assert await cluster.find(CONFIG_MAPS, "app", namespace) is None


async def test_taking_a_namespace_away_stops_writes_and_deletes_nothing(team, member, cluster):
    app, old, new = team.app(), team.namespace, unique("ns")
    await app.apply([settings("1")], "--wait-healthy")
    await team.command("update", "--namespaces", new)
    await eventually(lambda: says_of_cluster(app, "outside the namespaces of the team"))
    await cluster.patch(CONFIG_MAPS, "app", old, {"data": {"version": "edited"}})
    assert "is outside the team" in await refusal(app.apply([settings("2")]))

    await app.apply([settings("3")], "-n", new, "--wait-healthy")
    assert (await version(cluster, old), await version(cluster, new)) == ("edited", "3")
    assert [(x.object, x.reason) for x in (await app.get()).status.kept] == [
        (f"ConfigMap {old}/app", "NoAccess")
    ]
    assert "not deleted" in await refusal(app.run("prune", "--everything", "--yes"))
    assert await version(cluster, old) == "edited"

    await team.admin.muster("prune", app.name, "--release-namespace", team.name, "--yes")
    assert await cluster.find(CONFIG_MAPS, "app", old) is None


async def test_taking_a_set_away_leaves_the_objects_and_giving_it_back_adopts_them(new_team, member, cluster):
    other = await new_team().create()
    team = await new_team().create(member, sets=[other.set])
    app = team.app()
    await app.apply([CONFIG_MAPS.body("app")], "--max-removal", "100%", "--wait-healthy")
    uid = (await cluster.get(CONFIG_MAPS, "app", team.namespace)).metadata.uid

    await team.command("update", "--sets", other.set)
    await gone(team.hub, WORKS, f"{app.name}.in.{team.name}", member.name)
    (kept,) = await team.hub.list(KEPT, member.name)
    assert [(entry.uid, entry.reason) for entry in kept.spec.objects] == [(uid, "NoAccess")]
    assert member.name not in await app.muster("get", "clusters")

    await team.command("update", "--sets", f"{other.set},{team.set}")
    await gone(team.hub, KEPT, kept.name, member.name)
    assert (await cluster.get(CONFIG_MAPS, "app", team.namespace)).metadata.uid == uid


async def test_deleting_a_team_changes_no_workload(team, member, cluster):
    app = team.app()
    await app.apply([settings("1")], "--wait-healthy")
    assert "still has the releases" in await refusal(team.command("delete"))
    assert "stays" in await team.command("delete", "--keep-releases")
    await app.says("Blocked", "no longer exists")
    await gone(team.hub, WORKS, grant_name(team.name), member.name)
    await team.hub.delete(RELEASES, await app.get())
    await gone(team.hub, RELEASES, app.name, team.name)
    assert await version(cluster, team.namespace) == "1"


async def test_an_agent_that_cannot_confine_a_team_gets_nothing(team, member):
    await member.work_reaches(grant_name(team.name))
    await member.stop()
    lease = await team.hub.get(LEASES, LEASE_NAME, member.name)
    earlier = {ANSWERS: lease.metadata.annotations[ANSWERS].replace(",teams", "")}
    await team.hub.patch(LEASES, LEASE_NAME, member.name, {"metadata": {"annotations": earlier}})
    app = team.app()
    assert "cannot limit a release to its team's rights" in await refusal(app.apply([settings("1")]))
    assert [(x.state, x.reason) for x in (await app.get()).status.clusters] == [("Held", "AgentUnsupported")]
    assert await app.works() == {}

    await member.start()
    await app.says("Healthy")


async def says_of_cluster(app, text):
    return any(text in cluster.cause for cluster in (await app.get()).status.clusters)
