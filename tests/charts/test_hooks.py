"""Hooks where helm is no oracle: restarts, failures, and what Muster refuses to delete."""

import asyncio

import pytest

from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.hook_run import HOOK_RUNS
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from tests.charts.twins import PODS, SHOP, end_pod, history, run_pods
from tests.hub.releases.shipping import CLAIMS, claim, refusal
from tests.support.objects import CONFIG_MAPS, JOBS, SECRETS, config_map, job, read
from tests.support.waiting import eventually, gone


@pytest.fixture(autouse=True)
async def _pods_run(cluster, namespace, background):
    background.start(run_pods(cluster, namespace))


def hook(manifest, events, policy=None):
    annotations = {"helm.sh/hook": events} | ({"helm.sh/hook-delete-policy": policy} if policy else {})
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def pod(name, namespace, outcome="pass"):
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "hook"}]}
    return PODS.body(name, namespace, {"labels": {"outcome": outcome}}, spec=spec)


async def creations(cluster, resource, since, namespace):
    events = await history(cluster, [resource], since)
    return [
        x["metadata"]["name"]
        for type, x in events
        if type == "ADDED" and x["metadata"]["namespace"] == namespace
    ]


async def version(cluster, namespace):
    return (await read(cluster, CONFIG_MAPS, "app", namespace))["data"]["version"]


@pytest.mark.slow
async def test_each_hook_runs_once_while_the_hub_and_the_agent_restart(
    app, member, cluster, namespace, running_hub, as_hub, background
):
    since, hub = await cluster.version(PODS), running_hub
    await app.run(
        "apply", "--chart", SHOP, "-n", namespace, *app.targets, "--set", "hang=pre-install", "--no-wait"
    )
    migration = await eventually(lambda: cluster.find(PODS, "pre-install", namespace))
    assert (await app.says("Progressing", "pre-install hooks are running")).clusters[0].step == "PreHooks"
    await member.stop()
    await end_pod(cluster, migration, 0)
    assert not await cluster.find(CONFIG_MAPS, "app", namespace)
    # Each life is a little longer, so that the kills fall on different steps.
    for attempt in range(1, 100):
        await background.stop(hub)
        hub = background.start(
            Hub(as_hub, HubSettings(controllers=("releases",), leader_election=False)).run()
        )
        await member.start(leader_election=False)
        await asyncio.sleep(0.2 + attempt * 0.03)
        if (await app.get()).status.phase == "Healthy":
            break
        await member.stop()
    await app.says("Healthy")
    assert await creations(cluster, PODS, since, namespace) == ["pre-install", "post-install"]
    assert not await app.hub.list(HOOK_RUNS, member.name)


async def test_hooks_count_in_plain_manifests_and_a_job_cannot_vanish_unjudged(app, cluster, namespace):
    def manifests(number, outcome):
        migration = job("migrate", namespace)
        migration["spec"] |= {"ttlSecondsAfterFinished": 0, "backoffLimit": 0}
        migration["spec"]["template"]["metadata"] = {"labels": {"outcome": outcome}}
        generated = pod("", namespace)
        generated["metadata"]["generateName"] = "notify-"
        return [
            config_map("app", namespace, version=number),
            hook(migration, "pre-upgrade"),
            hook(generated, "post-install,post-upgrade"),
            hook(pod("wipe", namespace), "pre-delete"),
        ]

    await app.apply(manifests("1", "pass"))
    (notification,) = await cluster.list(PODS, namespace)
    assert notification.name.startswith("notify-")
    assert "> Job" in await app.diff(manifests("2", "fail"))

    error = await refusal(app.apply(manifests("2", "fail")))
    assert f"the pre-upgrade hook failed: Job {namespace}/migrate: BackoffLimitExceeded" in error
    await app.says("RolledBack")
    assert await version(cluster, namespace) == "1"
    await gone(cluster, JOBS, "migrate", namespace)  # Its time to live counts once its result is known.


async def test_a_failed_post_hook_rolls_back_and_failed_delete_hooks_stop_or_are_reported(
    app, cluster, namespace
):
    def manifests(number, post="pass"):
        return [
            config_map("app", namespace, version=number),
            hook(pod("after", namespace, post), "post-upgrade"),
            hook(pod("undo", namespace), "pre-rollback"),
            hook(pod("backup", namespace, "hang"), "pre-delete"),
            hook(pod("farewell", namespace, "fail"), "post-delete"),
        ]

    await app.apply(manifests("1"))
    assert "the post-upgrade hook failed" in await refusal(app.apply(manifests("2", "fail")))
    await app.says("RolledBack")
    assert await version(cluster, namespace) == "1"
    assert await cluster.find(PODS, "undo", namespace)

    async def backup_ends(code):
        async def running():
            found = await cluster.get(PODS, "backup", namespace)
            return found.json()["status"]["phase"] == "Pending" and found

        await end_pod(cluster, await eventually(running), code)

    error, _ = await asyncio.gather(refusal(app.run("delete")), backup_ends(1))
    assert "the pre-delete hook failed" in error
    assert await version(cluster, namespace) == "1"
    printed, _ = await asyncio.gather(app.run("delete"), backup_ends(0))
    assert "the post-delete hook failed" in printed
    assert not await cluster.find(CONFIG_MAPS, "app", namespace)
    assert not await app.hub.list(CLUSTER_RELEASES, app.targets[1])
    assert not [x for x in await app.hub.list(SECRETS, "muster") if app.name in x.name]


@pytest.mark.slow
async def test_a_revision_waits_for_a_running_hook_which_ends_at_the_deadline(app, cluster, namespace, clock):
    def manifests(number, outcome):
        hooks = [
            hook(pod("migrate", namespace, outcome), "pre-upgrade"),
            hook(pod("wipe", namespace, "hang"), "pre-delete"),
        ]
        return [config_map("app", namespace, version=number), *hooks]

    await app.apply(manifests("1", "pass"), "--deadline", "20s")
    await app.apply(manifests("2", "hang"), "--no-wait")
    stuck = await eventually(lambda: cluster.find(PODS, "migrate", namespace))
    await app.apply(manifests("3", "pass"), "--no-wait")
    await app.says("Progressing", "it waits for an earlier action")
    assert (await cluster.get(PODS, "migrate", namespace)).metadata.uid == stuck.metadata.uid
    clock.advance(21)
    await app.says("Healthy")
    assert await version(cluster, namespace) == "3"
    await app.run("delete", "--no-hooks")
    assert not await cluster.find(PODS, "wipe", namespace)


async def test_no_delete_policy_takes_data_or_someone_elses_object(app, cluster, namespace):
    theirs = await cluster.create(PODS, pod("taken", namespace, "hang"))
    both = "before-hook-creation,hook-succeeded"
    scratch = hook(claim("scratch", namespace), "pre-install,pre-upgrade", both)
    await app.apply([config_map("app", namespace, version="1"), scratch])
    volume = await cluster.get(CLAIMS, "scratch", namespace)
    manifests = [
        config_map("app", namespace, version="2"),
        scratch,
        hook(pod("taken", namespace), "pre-upgrade"),
    ]
    assert "is not deleted: it is not a hook" in await refusal(app.apply(manifests))
    for resource, before in (CLAIMS, volume), (PODS, theirs):
        after = await cluster.get(resource, before.name, namespace)
        assert (after.metadata.uid, after.deleting) == (before.metadata.uid, False)


@pytest.mark.slow
async def test_a_rollout_can_require_the_tests(app, cluster, namespace):
    def manifests(number, outcome):
        return [config_map("app", namespace, version=number), hook(pod("check", namespace, outcome), "test")]

    await app.apply(manifests("1", "fail"))
    assert not await cluster.find(PODS, "check", namespace)
    assert "exited with 3" in await refusal(app.run("test"))
    await app.says("Healthy")
    await app.apply(manifests("2", "pass"), "--test")
    assert "the test failed" in await refusal(app.apply(manifests("3", "fail")))
    assert (await app.says("RolledBack")).clusters[0].last_good == 2
    assert await version(cluster, namespace) == "2"
