from muster.api.hook_run import HOOK_RUNS
from muster.api.meta import Document
from muster.install.objects import PODS
from tests.charts.twins import end_pod
from tests.support.objects import JOBS, job
from tests.support.waiting import eventually, gone


async def test_a_job_gate_runs_once_for_each_revision(site, cluster, hub):
    app, ended = site.new_app(targets=site.where), set()

    async def end_job(code):
        async def new_pods():
            return [
                pod
                for pod in await cluster.list(PODS.seen_as(Document), site.namespace)
                if pod.name not in ended
            ]

        (pod,) = await eventually(new_pods)
        assert pod.json()["spec"]["containers"][0]["image"] == f"check:{site.member.name}"
        ended.add(pod.name)
        await end_pod(cluster, pod, code)

    await app.apply(
        site.maps(a=1),
        "--gate-job",
        app.file([job("check", "", "check:$(muster.cluster)", backoffLimit=0)]),
        "--no-wait",
    )
    await app.says("Progressing", "the gate job has no answer")
    await end_job(0)
    await app.says("Healthy")
    await gone(cluster, JOBS, "check", site.namespace)
    await app.apply(site.maps(a=2), "--no-wait")
    await end_job(3)
    await app.says("RolledBack", f"the gate job says no: on {site.member.name}, Job {site.namespace}/check")
    await site.has(a=1)

    async def has_no_runs():
        return not await hub.list(HOOK_RUNS, site.member.name)

    await eventually(has_no_runs)
