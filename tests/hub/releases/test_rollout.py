"""The release controller and the scheduler on a real hub. The test plays the agents, to decide what each reports."""

import base64
import json
import random
from pathlib import Path

import pytest

from muster.api.builtin import SECRETS
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASE_LABEL, RELEASES
from muster.api.work import WORKS
from muster.formats import yaml
from muster.hub.releases.controller import SCHEDULING_SECONDS
from muster.releases.stamps import STAMP
from tests.hub.releases.shipping import refusal
from tests.support.objects import config_map, work
from tests.support.waiting import eventually, gone
from tests.support.webhooks import failing_writes


async def test_each_stage_waits_for_health_approval_and_resumption(rig):
    a, b, c, d = clusters = await rig.join(4)
    await rig.ship(clusters)
    await rig.apply("2", "--canary", "1", "--approval", "--waves", "50%")
    await rig.has({a: "2", b: "1", c: "1", d: "1"})
    assert "no stage" in await refusal(rig.app.run("approve"))
    await rig.report(a, lag=1)
    await rig.restart()
    await rig.app.says("Progressing", "has not reported")

    await rig.report(a)
    await rig.app.says("AwaitingApproval", "healthy on 1 of 4")
    (newcomer,) = await rig.join(1)
    await rig.has({a: "2", b: "1", c: "1", d: "1", newcomer: "1"})
    await rig.app.run("approve")
    await rig.has({a: "2", b: "2", c: "2", d: "2", newcomer: "1"})

    await rig.app.run("pause", "--no-wait")
    await rig.app.says("Paused")
    await rig.report(b, c, d)
    await rig.app.says("Paused", "healthy on 4 of 5")
    await rig.has({a: "2", b: "2", c: "2", d: "2", newcomer: "1"})
    await rig.app.run("resume")
    await rig.has(dict.fromkeys([*clusters, newcomer], "2"))
    await rig.report(newcomer)
    status = await rig.app.says("Healthy", "healthy on 5 of 5")
    assert [(stage.name, stage.counts.total) for stage in status.stages] == [
        ("canary", 1),
        ("wave 1", 3),
        ("wave 2", 1),
    ]

    await rig.apply("3")
    await rig.has(dict.fromkeys([*clusters, newcomer], "2") | {a: "3"})
    await rig.report(a)
    assert (await rig.app.says("AwaitingApproval")).approval == "3/wave"


async def test_a_soak_outlasts_a_restart_and_a_failure_in_it_rolls_back(rig):
    a, b = clusters = await rig.join(2)
    await rig.ship(clusters)
    await rig.apply("2", "--canary", "1", "--soak", "1h")
    await rig.has({a: "2", b: "1"})
    await rig.report(a)
    ends = (await rig.app.says("Progressing", "soaking until")).stages[0].soak_ends
    await rig.restart()
    await rig.apply("2", "--deadline", "11m")
    assert (await rig.app.says("Progressing", "soaking until")).stages[0].soak_ends == ends

    await rig.fail(a)
    await rig.app.says("RollingBack", f"Revision 2 failed on {a}: Deployment shop/web: it crashed")
    await rig.has({a: "1", b: "1"})
    await rig.report(a)
    status = await rig.app.says("RolledBack")
    assert [revision.state for revision in status.history] == ["Succeeded", "RolledBack"]
    assert (await rig.app.works())[b][0].metadata.generation == 1

    await rig.apply("2", "--soak", "0")
    await rig.has({a: "2", b: "1"})
    await rig.report(a)
    await rig.has({a: "2", b: "2"})


async def test_a_hub_that_fails_to_write_rolls_nothing_back_and_opens_no_wave(rig, hub):
    a, b = clusters = await rig.join(2)
    await rig.ship(clusters)
    async with failing_writes(hub, WORKS, work("probe", a, [config_map("app", "default")])):
        await rig.apply("2", "--canary", "1")
        await rig.app.says("Progressing", "could not take the write")
        await rig.has({a: "1", b: "1"})
    await rig.has({a: "2", b: "1"})
    await rig.report(a)
    await rig.has({a: "2", b: "2"})


async def test_a_failed_first_revision_stays_and_goes_on_if_it_recovers(rig):
    a, b = await rig.join(2)
    await rig.apply("1", "--canary", "1")
    await rig.has({a: "1"})
    await rig.fail(a)
    await rig.app.says("Failed", f"Revision 1 failed on {a}")
    assert "no earlier revision" in await refusal(rig.app.run("rollback"))
    await rig.has({a: "1"})
    await rig.report(a)
    await rig.has({a: "1", b: "1"})


async def test_a_missing_value_fails_that_cluster_by_name_and_labels_are_followed(rig):
    (a,), (b,) = await rig.join(1, size="big"), await rig.join(1)
    assert f"would fail on {b}" in await refusal(
        rig.app.diff([config_map("app", "default", version="$(muster.label.size)")], "--clusters", f"{a},{b}")
    )
    await rig.apply("$(muster.label.size)")
    await rig.app.says(
        "Failed", f"{b}: ConfigMap default/app needs a value from the cluster, but it has no label size"
    )
    await rig.has({a: "big"})
    await rig.app.muster("label", b, "size=small")
    await rig.has({a: "big", b: "small"})
    await rig.report(a, b)
    await rig.app.says("Healthy")
    await rig.app.muster("label", a, "size-")
    await rig.app.says("Degraded", f"fails on {a}")
    await rig.has({a: "big", b: "small"})


async def test_diff_groups_clusters_and_neither_it_nor_a_release_at_rest_writes(rig, record_writes):
    a, b, c = clusters = [*await rig.join(2, size="s"), *await rig.join(1, size="1")]
    await rig.ship(clusters)
    writes = record_writes(rig.hub)
    varied = [config_map("app", "default", version="$(muster.label.size)")]
    assert await rig.app.diff(varied, "-l", f"fleet={rig.fleet.prefix}") == (
        f'On {a}, {b}:\n  ~ ConfigMap default/app\n      ~ data.version: "1" -> "s"\n\n'
        f"Compared with what the hub has sent, not with live objects, on {a}, {b}, {c}: "
        f"the agent does not answer queries.\nNo change on {c}.\n"
    )
    assert f"On {a}, {b}:\n  - ConfigMap default/app" in await rig.app.diff(
        varied, "--clusters", c, "--prune"
    )
    assert "on 2 clusters" in await refusal(rig.app.diff(varied, "--clusters", f"{a},{b}", "--exit-code"))
    # The hub also serves what other tests left, and sends its Events in the background.
    own = [write for write in writes if rig.app.namespace in write or rig.fleet.prefix in write]
    assert [write for write in own if "/events" not in write] == []


async def test_an_unreachable_cluster_keeps_the_release_until_failover_has_a_healthy_copy(rig):
    clusters = await rig.join(2)
    await rig.apply("1", "--count", "1")
    (old,) = await eventually(rig.app.works)
    (new,) = set(clusters) - {old}
    await rig.report(old)
    await rig.app.says("Healthy")
    await rig.cut_off(old)
    await rig.app.says("Degraded", "1 unreachable")
    await rig.has({old: "1"})

    await rig.hub.patch(
        RELEASES, rig.app.name, rig.app.namespace, {"spec": {"targets": {"failoverAfter": "30s"}}}
    )
    await rig.app.says("Progressing", "it stays until its replacement is healthy")
    await rig.has({old: "1", new: "1"})
    await rig.report(new)
    await rig.has({new: "1"})


async def test_a_count_is_spread_over_a_label(rig):
    rig.app.name = rig.app.name.ljust(63, "x")  # Its Placement's name is then too long for a label.
    east, west = await rig.join(3, zone="east"), await rig.join(1, zone="west")
    await rig.apply("1", "--count", "2", "--spread", "zone")
    await rig.app.says("Progressing", "0 of 2")
    assert [
        len({x.name for x in (await rig.app.get()).status.clusters} & set(zone)) for zone in (east, west)
    ] == [1, 1]
    assert "only 4 of 5" in await refusal(rig.apply("1", "--count", "5"))


async def test_removal_from_many_clusters_waits_even_if_they_leave_one_by_one(rig):
    a, b, c, d = clusters = await rig.join(4)
    await rig.ship(clusters)
    await rig.app.muster("label", a, "fleet-")
    await rig.is_left_on({b: "1", c: "1", d: "1"})
    await rig.app.muster("label", b, "fleet-")
    await rig.is_left_on({c: "1", d: "1"})
    await rig.app.muster("label", c, "fleet-")
    await rig.app.says("Healthy", "Removing it from 3 of 4 clusters needs confirmation")
    await rig.app.says("Healthy", f"it is already removed from {a}, {b}")
    await rig.restart()
    await rig.apply("2")
    await rig.has({c: "1", d: "2"})
    await rig.app.says("Progressing", "needs confirmation")
    await rig.app.run("approve", "--removal")
    await rig.report(d)
    await rig.has({d: "2"})


async def test_narrower_targets_remove_nothing_unless_pruned(rig):
    a, b = clusters = await rig.join(2)
    await rig.ship(clusters)
    assert f"stays as it was on {b}" in await rig.apply("2", where=["--clusters", a])
    await rig.has({a: "2", b: "1"})
    await rig.report(a)
    await rig.app.says("Healthy", "it is not selected, and stays as it was")
    await rig.apply("2", "--prune", where=["--clusters", a])
    await rig.is_left_on({a: "2"})


async def test_wider_targets_go_through_the_stages_with_a_canary_that_changes(rig):
    a, b, c = await rig.join(3)
    await rig.ship([a], where=["--clusters", a])
    await rig.apply("1", "--canary", "1", "--approval")
    await rig.has({a: "1", b: "1"})
    await rig.report(b)
    await rig.app.says("AwaitingApproval")
    await rig.has({a: "1", b: "1"})
    await rig.app.run("approve")
    await rig.has({a: "1", b: "1", c: "1"})


async def test_a_placement_that_goes_or_breaks_removes_nothing(rig, clock):
    clusters, where = await rig.join(2), ["--placement", "mine"]
    assert "no Placement mine" in await refusal(rig.apply("1", where=where))
    mine = await rig.hub.create(PLACEMENTS, PLACEMENTS.body("mine", rig.app.namespace, spec={}))
    await rig.ship(clusters, "--max-removal", "100%", where=where)
    await rig.hub.patch(PLACEMENTS, "mine", rig.app.namespace, {"spec": {"clusterSets": ["mistyped"]}})
    await rig.app.says("Healthy", "is misconfigured")
    await rig.hub.delete(PLACEMENTS, mine)

    async def is_blocked():
        return (await rig.app.get()).status.phase == "Blocked"

    await clock.advance_until(is_blocked, SCHEDULING_SECONDS)
    await rig.app.says("Blocked", "Placement mine does not exist")
    await rig.has(dict.fromkeys(clusters, "1"))


@pytest.mark.slow
async def test_megabytes_are_stored_in_secrets_that_go_with_their_revisions(rig):
    (a,), chance = await rig.join(1), random.Random(7)
    heavy = [
        config_map(f"m{i}", "default", a=base64.b64encode(chance.randbytes(290_000)).decode())
        for i in range(8)
    ]

    async def stored():
        found = await rig.hub.list(SECRETS, rig.app.namespace, labels=f"{RELEASE_LABEL}={rig.app.name}")
        return sorted(obj.name.rpartition(".")[2] for obj in found)

    async def holds(pieces):
        return await stored() == pieces

    async def arrived():
        works = (await rig.app.works()).get(a, [])
        return [json.loads(bytes(x)) for work in works for x in work.spec.workload.manifests] == heavy

    await rig.app.apply(heavy, "--clusters", a, "--no-wait")
    await eventually(arrived)
    assert await stored() == ["0", "1", "2", "inputs"]
    await rig.hub.patch(RELEASES, rig.app.name, rig.app.namespace, {"spec": {"historyLimit": 2}})
    for version in "23":
        await rig.apply(version)
        await rig.app.says("Progressing", f"Revision {version}")
    await eventually(lambda: holds(["0", "0", "inputs", "inputs"]))
    await rig.app.run("delete")
    assert (await stored(), await rig.app.works()) == ([], {})


async def test_a_work_from_a_newer_muster_is_left_as_it_is(rig):
    (a,) = await rig.join(1)
    await rig.ship([a])
    (work,) = (await rig.app.works())[a]
    await rig.hub.patch(WORKS, work.name, a, {"metadata": {"annotations": {STAMP: '{"format": 3}'}}})
    await rig.app.says("Degraded", "written by a newer Muster")
    await rig.apply("2", "--on-failure", "halt")
    await rig.app.says("Failed", "written by a newer Muster")
    await rig.has({a: "1"})


async def test_the_example_in_yaml_is_delivered_and_its_mistakes_show_in_status(rig):
    (a,), (b,) = await rig.join(1, region="eu"), await rig.join(1, region="us")
    body = yaml.load((Path(__file__).parents[3] / "examples/release/release.yaml").read_bytes(), "example")
    body["metadata"] = {"name": rig.app.name, "namespace": rig.app.namespace}
    release = await rig.hub.create(RELEASES, body, fieldValidation="Strict")
    for cluster, more in ((a, {"cookies": "ask"}), (b, {})):
        (work,) = await eventually(lambda cluster=cluster: works_on(rig, cluster))
        assert json.loads(bytes(work.spec.workload.manifests[1]))["data"] == {
            "text": f"Welcome to {cluster}",
            **more,
        }
        await rig.report(cluster)
    await rig.app.says("Healthy")

    typo = [{"target": {"kind": "Configmap"}, "remove": True}]
    await rig.hub.patch(RELEASES, release.name, rig.app.namespace, {"spec": {"patches": typo}})
    assert (await rig.app.says("Blocked", "matches no object")).revision == 1
    await rig.hub.delete(RELEASES, release)
    await gone(rig.hub, RELEASES, release.name, rig.app.namespace)
    assert await rig.app.works() == {}


async def works_on(rig, cluster):
    return (await rig.app.works()).get(cluster)
