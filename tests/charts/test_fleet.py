"""Charts on many clusters whose agents, like OCM's, answer no questions. The test plays them."""

import pytest

from muster.api.builtin import SECRETS
from muster.api.cluster import CLUSTERS
from muster.api.cluster_release import CLUSTER_RELEASES
from muster.api.release import RELEASES
from muster.releases import store
from muster.rendering.helm import MAX_PROCESSES
from muster.rendering.sharing import AGREEING_RUNS
from muster.runtime.metrics import HELM_RUNS
from tests.charts.twins import write_chart
from tests.hub.releases.shipping import refusal
from tests.hub.replicasets.fleet import version_of
from tests.support.waiting import eventually

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\n"
HOOK = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: hook, annotations: {helm.sh/hook: post-install}}\n"


@pytest.fixture
def apply(rig, tmp_path):
    def apply(version, *arguments, more=""):
        chart = write_chart(tmp_path / "chart", f"{HEAD}data:\n  version: v{version}\n{more}")
        return rig.app.run("apply", "--chart", chart, "-l", f"fleet={rig.fleet.prefix}", *arguments)

    return apply


async def versions(rig, count, prefix):
    async def check():
        found = {cluster: version_of(works[0]) for cluster, works in (await rig.app.works()).items() if works}
        return len(found) == count and all(text.startswith(prefix) for text in found.values()) and found

    return await eventually(check)


def renders(rig):
    return rig.hub.list(SECRETS, rig.app.namespace, labels=f"{store.RENDERS.label}={rig.app.name}")


@pytest.mark.slow
async def test_equal_clusters_share_a_render_and_a_random_chart_gives_each_its_own_once(rig, apply):
    *equal, older = clusters = await rig.join_with_version(12)
    await rig.hub.patch(CLUSTERS, older, "", {"status": {"version": {"kubernetes": "v1.30.1"}}}, "status")
    runs = HELM_RUNS._value.get()
    await apply("1-{{ .Capabilities.KubeVersion.Minor }}", "--no-wait")
    assert await versions(rig, 12, "v1") == dict.fromkeys(equal, "v1-34") | {older: "v1-30"}
    assert HELM_RUNS._value.get() - runs <= AGREEING_RUNS + MAX_PROCESSES
    assert len(await renders(rig)) == 2
    await rig.report(*clusters)
    await rig.app.says("Healthy")

    await apply("2-{{ randAlphaNum 20 }}", "--no-wait")
    passwords = await versions(rig, 12, "v2")
    assert len(set(passwords.values())) == 12
    await rig.report(*clusters)
    await rig.app.says("Healthy")

    await apply("3-{{ randAlphaNum 20 }}", "--no-wait")
    await versions(rig, 12, "v3")
    runs = HELM_RUNS._value.get()
    await rig.restart()
    await rig.fail(older)
    await rig.has(passwords)
    await rig.report(*clusters)
    await rig.app.says("RolledBack")
    rig.clock.advance(store.UPLOAD_SECONDS * 2)
    await rig.restart()
    await rig.app.run("rollback", "--to", 1, "--no-wait")
    await versions(rig, 12, "v1")
    await rig.app.run("rollback", "--to", 2, "--no-wait")
    await rig.has(passwords)
    assert HELM_RUNS._value.get() == runs


async def test_renders_go_when_no_cluster_can_return_to_them(rig, apply):
    (cluster,) = await rig.join_with_version(1)
    for number in range(1, 6):
        await apply(number, "--no-wait")
        await rig.has({cluster: f"v{number}"})
        await rig.report(cluster)
        await rig.app.says("Healthy")
        await rig.hub.patch(RELEASES, rig.app.name, rig.app.namespace, {"spec": {"historyLimit": 2}})

    async def named():
        (record,) = await rig.hub.list(CLUSTER_RELEASES, cluster)
        assert {store.digest_in(secret) for secret in await renders(rig)} == {
            x.digest for x in record.spec.renders
        }
        return [render.revision for render in record.spec.renders]

    assert await eventually(named) == [4, 5]


async def test_a_chart_that_needs_more_than_the_agent_can_do_is_held_and_never_guessed(rig, apply):
    (cluster,) = await rig.join_with_version(1)
    for version, more, cause in [
        ('{{ len (lookup "v1" "Secret" "a" "b") }}', "", "looks up objects"),
        ('{{ .Capabilities.APIVersions.Has "policy/v1" }}', "", "asks which APIs"),
        ("1", HOOK, "post-install hooks"),
    ]:
        assert cause in await refusal(apply(version, more=more))
        status = await rig.app.says("Blocked", cause)
        assert (status.clusters[0].state, status.clusters[0].reason) == ("Held", "AgentUnsupported")
        assert not await rig.app.works()
    await apply("1", "--no-hooks", "--no-wait", more=HOOK)
    await rig.has({cluster: "v1"})

    await rig.cut_off(cluster)
    runs = HELM_RUNS._value.get()
    assert "silent" in await refusal(apply("2"))
    assert HELM_RUNS._value.get() == runs
    await rig.has({cluster: "v1"})
