import hashlib
import hmac
import json

import aiohttp
import pytest

from muster.api.meta import Document
from muster.hub.sources.receiver import Receiver
from muster.install.objects import CONFIG_MAPS, DEPLOYMENTS
from muster.local.ports import bind_error, free_port
from muster.sources import tools
from tests.hub.releases.shipping import refusal
from tests.support import keys
from tests.support.git import run
from tests.support.hosts.servers import web_server
from tests.support.objects import deployment
from tests.support.waiting import eventually

BAD = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "web"},
    "spec": {"ports": [{"port": 80000}]},
}
TEMPLATE = (
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: NAME}\ndata: {version: '{{ .Values.version }}'}\n"
)


def chart(*names, folder="chart"):
    files = {f"{folder}/templates/{name}.yaml": TEMPLATE.replace("NAME", name) for name in names}
    return files | {f"{folder}/Chart.yaml": {"apiVersion": "v2", "name": "web", "version": "1.0.0"}}


async def test_only_a_change_in_what_a_release_uses_ships_and_a_rollback_stays(site, git_server, hub):
    first = site.repo.commit({"a/x.yaml": site.maps(a=1), "b/x.yaml": site.maps(b=1)}, "Add <both>")
    await site.add()
    a, b = await site.release("a"), await site.release("b")
    named = f'main@{first[:7]} "Add <both>" by Test Author'
    assert named in await a.run("history")
    assert f"Revision 1 is {named}" in await a.run("status")

    fetches, untouched = git_server.fetches, (await b.get()).metadata.resource_version
    await site.push({"a/x.yaml": site.maps(a=2), "b/README.md": "Not a manifest."})
    await site.has(a=2, b=1)
    await a.says("Healthy", "Revision 2")
    assert (git_server.fetches - fetches, (await b.get()).metadata.resource_version) == (1, untouched)
    await site.push({"a/x.yaml": "# A comment.\n" + (site.repo.folder / "a/x.yaml").read_text()})
    assert (await site.built(a)).status.revision == 2

    await a.run("rollback", "--wait-healthy")
    await site.push({"a/x.yaml": site.maps(a=2), "b/x.yaml": site.maps(b=2)})  # Only the comment goes.
    await site.has(a=1, b=2)
    assert (await site.built(a)).status.revision == 3
    await site.push({"a/x.yaml": [*site.maps(a=3), BAD]})
    await a.says("RolledBack")
    await site.push({"other.txt": "text"})
    assert (await site.built(a)).status.revision == 4
    await site.has(a=1, b=2)
    await site.push({"a/x.yaml": site.maps(a=4)})
    await site.has(a=4, b=2)

    assert "no longer follows the source" in await a.apply(site.maps(a=5))
    await site.push({"a/x.yaml": site.maps(a=6), "b/x.yaml": site.maps(b=3)})
    await site.has(a=5, b=3)


async def test_a_source_that_is_broken_changes_nothing_and_status_says_why(site, git_server, tmp_path):
    site.repo.commit({"app/x.yaml": site.maps(a=1, b=1, c=1)})
    git_server.login = "ci:hunter2"
    (tmp_path / "password").write_text("hunter2\n")
    await site.add("--username=ci", "--password-file", tmp_path / "password")
    app = await site.release("app")
    broken = {
        "has no objects at the release's path": {"app/x.yaml": None},
        "deleting them all waits for `muster approve": {"app/x.yaml": "# Nothing.\n"},
        "app/y.yaml:": {"app/x.yaml": site.maps(a=2, b=2, c=2), "app/y.yaml": "kind: ["},
    }
    for cause, files in broken.items():
        await site.push(files)
        await app.says("Healthy", cause)
    assert cause in await refusal(app.run("status"))
    git_server.is_down = True
    assert "503" in await refusal(site.fetch())
    status = await app.says("Healthy", "is not ready")
    assert "Y2k6aHVudGVyMg" not in status.message + str(await site.get())
    git_server.is_down = False
    moved = site.repo.url.replace("127.0.0.1", "localhost")
    assert "is not sent to localhost" in await refusal(
        site.muster("source", "update", site.source, "--url", moved)
    )
    await site.muster("source", "update", site.source, "--url", site.repo.url)

    await site.push({"app/x.yaml": site.maps(a=3), "app/y.yaml": None})
    status = await app.says("Healthy", "drops 2 of 3 objects")
    assert (status.revision, await site.versions()) == (1, {"a": "1", "b": "1", "c": "1"})
    await app.run("approve")
    await site.has(a=3)
    await site.push({"app/x.yaml": None, "README.md": "Nothing."})
    await app.says("Healthy", "has no objects")
    assert await site.versions() == {"a": "3"}
    await app.run("approve")
    await site.has()
    await site.push({"app/x.yaml": site.maps(a=4)})
    await site.has(a=4)
    await site.muster("source", "add", f"{site.source}-2", site.repo.url, f"--secret=source.{site.source}")
    assert "keep what they have" in await site.muster("source", "remove", site.source)
    await site.muster("source", "fetch", f"{site.source}-2")  # It still has the password that they shared.
    await app.says("Healthy", "There is no source")
    await site.has(a=4)


async def test_a_chart_with_encrypted_values_and_one_that_drops_most_objects(site, tmp_path):
    recipient = keys.age_key(tmp_path / "key")
    values = {"chart/values-prod.yaml": keys.encrypted("version: hunter2\n", recipient)}
    site.repo.commit(chart("a", "b", "c") | values)
    await site.add("--age-key", tmp_path / "key")
    app = await site.release("chart", "--source-values=chart/values-prod.yaml")
    await site.has(a="hunter2", b="hunter2", c="hunter2")
    await site.push({"chart/values-dev.yaml": "version: dev\n", "chart/README.md": "Text."})
    assert (await site.built(app)).status.revision == 1

    await app.run("apply", "--set=version=hunter3", "--wait-healthy")
    assert "hunter" not in str(await app.get())
    await site.push({"chart/templates/b.yaml": None, "chart/templates/c.yaml": None})
    await app.says("Blocked", "the chart would drop 2 of 3 objects")
    assert len(await site.versions()) == 3
    await app.run("approve")
    await site.has(a="hunter3")


async def test_only_a_signed_webhook_makes_the_hub_fetch(site, hub, background, tmp_path):
    site.repo.commit({"x.yaml": site.maps(a=0)})
    (tmp_path / "secret").write_text("hunter2\n")
    await site.add("--webhook-secret-file", tmp_path / "secret")
    await site.release(".")
    port, body = free_port(), json.dumps({"ref": "refs/heads/main"}).encode()
    background.start(Receiver(hub).serve("127.0.0.1", port))
    await eventually(lambda: bind_error("127.0.0.1", port))

    def headers(secret):
        mac = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        return [
            {"X-Hub-Signature-256": f"sha256={mac}"},
            {"X-Gitea-Signature": mac},
            {"X-Gitlab-Token": secret},
        ]

    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:

        async def post(headers, name=site.source):
            async with session.post(f"/hooks/muster/{name}", data=body, headers=headers) as response:
                return response.status

        before = (await site.get()).metadata.resource_version
        assert [await post(given) for given in ({}, *headers("wrong"), *headers(""))] == [401] * 7
        assert [await post(given, "missing") for given in headers("")] == [401] * 3
        assert (await site.get()).metadata.resource_version == before
        for version, given in enumerate(headers("hunter2"), 1):
            site.repo.commit({"x.yaml": site.maps(a=version)})
            assert await post(given) == 202
            await site.has(a=version)


@pytest.mark.parametrize("has_own_path", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_prod_takes_only_what_has_passed_in_staging(site, has_own_path):
    def overlays(version, *more):
        return {"base/x.yaml": [*site.maps(a=version), *more]}

    kustomizations = {
        f"{name}/kustomization.yaml": {"resources": ["../base"]} for name in ("staging", "prod")
    }
    site.repo.commit(overlays(1) | kustomizations | {"base/kustomization.yaml": {"resources": ["x.yaml"]}})
    await site.add()
    staging, prod, there = await site.release("staging"), site.new_app(), f"{site.namespace}-prod"
    own = ["--source", site.source, "--path=prod"] if has_own_path else []
    where = "--clusters", site.member.name, "-n", there, "--create-namespace"
    assert "muster approve" in await prod.run("apply", "--follows", staging.name, "--approval", *own, *where)
    await prod.says("AwaitingApproval")
    await prod.run("approve")
    await site.has(there, a=1)

    await site.push(overlays(2))
    await prod.says("Healthy", "has passed in")
    newest = await site.push(overlays(3), "The third")
    await prod.says("Healthy", "The third")
    await site.push(overlays(4, BAD))
    await staging.says("RolledBack")
    await prod.says("Healthy", "The third")
    await prod.run("approve")
    await site.has(there, a=3)
    history = (await prod.says("Healthy", "Revision 2")).history
    assert history[-1].origin.id == newest

    await prod.run("apply", "--no-approval")
    await site.push(overlays(5))
    await site.has(there, a=5)
    if (
        has_own_path
    ):  # What staging does not use has nothing to pass there, and a failure there does not undo it.
        await site.push(
            {"prod/kustomization.yaml": {"resources": ["../base", "x.yaml"]}, "prod/x.yaml": site.maps(b=1)}
        )
        await site.has(there, a=5, b=1)
        await site.push(overlays(6, BAD))
        await staging.says("RolledBack")
        assert (await site.built(prod)).status.revision == 4
    assert "wait for each other" in await refusal(staging.run("apply", "--depends-on", prod.name))


async def test_a_follower_has_its_own_values(site, tmp_path):
    site.repo.write(chart("a"))
    staging, prod, there = site.new_app(), site.new_app(), f"{site.namespace}-prod"
    await staging.run(
        "apply", "--chart", site.repo.folder / "chart", "--set=version=staging", *site.where, "--wait-healthy"
    )
    await prod.run(
        "apply",
        "--follows",
        staging.name,
        "--set=version=prod",
        "--clusters",
        site.member.name,
        "-n",
        there,
        "--create-namespace",
    )
    site.repo.write(chart("b"))
    await staging.run("apply", "--chart", site.repo.folder / "chart")
    await site.has(there, a="prod", b="prod")
    assert '"prod" -> "other"' in await prod.run("diff", "--set=version=other")


async def test_one_commit_reaches_a_dependency_first(site):
    site.repo.commit({"db/x.yaml": site.maps(db=1), "web/x.yaml": site.maps(web=1)})
    await site.add()
    db = await site.release("db")
    web = await site.release("web", "--depends-on", db.name)
    await site.push({"db/x.yaml": "kind: [", "web/x.yaml": site.maps(web=2)})
    await web.says("Healthy", f"waits until {db.name} has it")
    await site.push({"db/x.yaml": [*site.maps(db=2), BAD]})
    await web.says("Progressing", "whose revision 2 was rolled back")
    await site.has(db=1, web=1)
    await site.push({"db/x.yaml": site.maps(db=3)})
    await site.has(db=3, web=2)


@pytest.mark.parametrize(
    "manager", ["argocd-controller", pytest.param("kustomize-controller", marks=pytest.mark.slow)]
)
@pytest.mark.slow
async def test_an_application_moves_from_argo_cd_or_flux_without_a_restart(site, cluster, manager):
    """Argo CD applies as kubectl does, and Flux on the server. Each adds its marks."""
    web = deployment("web", site.namespace)
    site.repo.commit({"app/web.yaml": web, "app/maps.yaml": site.maps(a=1, b=1)})
    for body in web, *site.maps(a=1, b=1):
        resource = DEPLOYMENTS if body is web else CONFIG_MAPS
        marked = body | {
            "metadata": body["metadata"] | {"namespace": site.namespace, "labels": {"tracked-by": manager}}
        }
        if manager == "argocd-controller":
            marked["metadata"]["annotations"] = {
                "kubectl.kubernetes.io/last-applied-configuration": json.dumps(marked)
            }
        await (cluster.create if manager == "argocd-controller" else cluster.apply)(
            resource, marked, fieldManager=manager
        )

    async def running():
        live = await cluster.get(DEPLOYMENTS.seen_as(Document), "web", site.namespace)
        return live.metadata.uid, live.json()["spec"]

    before, app = await running(), site.new_app()
    await site.add()
    options = "--source", site.source, "--path=app", *site.where
    preview = await app.run("diff", *options)
    assert ("It would adopt" in preview, "spec." in preview) == (True, False)
    await app.run("apply", *options, "--take-over", "--health-rule=Deployment.apps=true")
    await site.push({"app/maps.yaml": site.maps(a=2)})
    await site.has(a=2)
    assert await running() == before


async def test_a_release_follows_a_range_in_a_chart_repository(site, tmp_path):
    def publish(version):
        site.repo.write(chart("a") | {"chart/values.yaml": {"version": version}})
        run(
            tools.pinned("helm"),
            "package",
            site.repo.folder / "chart",
            f"--version={version}",
            f"--destination={tmp_path}",
        )
        run(tools.pinned("helm"), "repo", "index", tmp_path)

    publish("1.0.0")
    with web_server(tmp_path) as port:
        assert "is a chart repository" in await site.muster(
            "source", "add", site.source, f"http://127.0.0.1:{port}"
        )
        app = site.new_app()
        await app.run("apply", "--source", site.source, "--chart=web", "--chart-version=1.x", *site.where)
        await site.muster("source", "pause", site.source)
        for version in "1.1.0", "2.0.0":
            publish(version)
        await site.fetch()
        assert (await site.built(app)).status.revision == 1
        await site.muster("source", "resume", site.source)
        await site.has(a="1.1.0")
    assert "web@1.1.0" in await app.run("history")
