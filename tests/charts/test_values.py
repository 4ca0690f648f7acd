"""Values, passwords and takeovers, with a real agent."""

import base64

import pytest

from muster.api.work import WORKS
from muster.formats import yaml
from muster.runtime.metrics import HELM_RUNS
from tests.charts.twins import SHOP, helm, write_chart
from tests.hub.releases.shipping import refusal
from tests.support.objects import CONFIG_MAPS, SECRETS, config_map, read
from tests.support.waiting import eventually, gone, unique

VALUES = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data: {values: {{ toJson .Values | b64enc }}, cluster: $(muster.cluster)}
"""
RANDOM = """\
apiVersion: v1
kind: Secret
metadata: {name: password}
stringData: {password: {{ randAlphaNum 20 }}}
{{- range .Values.maps }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ . }}}
data: {revision: "{{ $.Release.Revision }}"}
{{- end }}
"""


async def password(cluster, namespace):
    return (await read(cluster, SECRETS, "password", namespace))["data"]["password"]


async def test_every_kind_of_value_reaches_the_chart_with_placeholders_filled_in(
    app, member, hub, cluster, namespace, tmp_path
):
    async def values():
        data = (await read(cluster, CONFIG_MAPS, "app", namespace))["data"]
        assert data["cluster"] == member.name
        return yaml.load(base64.b64decode(data["values"]), "values")

    def file(text):
        (path := tmp_path / unique("my values, 2")).write_bytes(text)
        return path

    stored = unique("values")
    await hub.create(
        SECRETS, SECRETS.body(stored, "muster", stringData={"values.yaml": "{a: secret, token: hunter2}"})
    )
    await hub.create(CONFIG_MAPS, config_map(stored, "muster", other="{b: map, c: map}"))
    chart = write_chart(tmp_path / "chart", VALUES, values__yaml="{own: $(muster.cluster), a: chart}")
    await app.run(
        *("apply", "--chart", chart, "-n", namespace, *app.targets),
        *("--values-from", f"secret/{stored}", "--values-from", f"configmap/{stored}:other"),
        *(
            "--values",
            file("c: file\r\nd: file\r\nsize: $(muster.label.size | default 1 | int)\r\n".encode("utf-16")),
        ),
        *("--values-for", "env=prod", file(b"{d: prod, zone: $(muster.label.env)}")),
        *("--set", "big=1000000,site=$(muster.label.site | default a,b=c)", "--set-string", "zip=01234"),
        *("--set-file", f"text={file(b'on $(muster.cluster)')}"),
    )
    expected = {
        "own": member.name,
        "a": "secret",
        "token": "hunter2",
        "b": "map",
        "c": "file",
        "d": "file",
        "size": 1,
    }
    expected |= {"big": 1000000, "site": "a,b=c", "zip": "01234", "text": f"on {member.name}"}
    assert await values() == expected
    assert "No change" in await app.run("diff", "--chart", chart)

    assert "change" in await app.muster("label", member.name, "env=prod", "size=3")

    async def follows_the_labels():
        assert await values() == expected | {"d": "prod", "zone": "prod", "size": 3}
        return True

    await eventually(follows_the_labels)
    write_chart(chart, '{{ fail (printf "bad token %s" .Values.token) }}')
    error = await refusal(app.run("apply", "--chart", chart))
    assert "helm failed: execution error at (app/templates/app.yaml:1:3): bad token" in error
    assert "hunter2" not in error + str((await app.says("RolledBack")).history)
    await follows_the_labels()


async def test_a_password_stays_and_render_shows_what_the_cluster_has(app, member, cluster, namespace):
    def run(command, *arguments):
        return app.run(
            command, "--chart", SHOP, "-n", namespace, *app.targets, "--set", "hooks=false", *arguments
        )

    await cluster.create(SECRETS, SECRETS.body("password", namespace, stringData={"password": "from before"}))
    before = await password(cluster, namespace)
    await run("apply")
    runs = HELM_RUNS._value.get()
    assert "Revision 1" in await run("apply")
    shown = await app.run("render", "--cluster", member.name, "--show-secrets")
    assert HELM_RUNS._value.get() == runs
    assert before in shown
    assert before not in await app.run("render", "--cluster", member.name)
    assert "shards" not in shown

    assert '~ data.version: "1" -> "2"' in (changes := await run("diff", "--set", "version=2"))
    assert "password" not in changes
    await run("apply", "--set", "version=2,cache.enabled=true")
    assert "shards.charts.example.com" in await app.run("render", "--cluster", member.name)
    assert await cluster.find(CONFIG_MAPS, "cache", namespace)
    assert await password(cluster, namespace) == before

    assert "minimum" in await refusal(run("apply", "--set", "version=0"))
    await app.run("apply", "--chart", SHOP, "--rerender")
    assert (await read(cluster, CONFIG_MAPS, "app", namespace))["data"]["release"].startswith("3 ")


async def test_a_takeover_changes_nothing_then_prunes_and_helm_has_no_record(
    app, cluster, cluster_plane, namespace, tmp_path
):
    chart = write_chart(tmp_path / "chart", RANDOM)
    await helm(cluster_plane.kubeconfig, namespace, "install", app.name, chart, "--set", "maps={a,b}")
    before = await password(cluster, namespace), (await read(cluster, CONFIG_MAPS, "a", namespace))["data"]
    await app.run("apply", "--chart", chart, "-n", namespace, *app.targets, "--take-over")
    await helm(cluster_plane.kubeconfig, namespace, "uninstall", app.name, status=1)
    await app.run("apply", "--chart", chart)
    assert (
        await password(cluster, namespace),
        (await read(cluster, CONFIG_MAPS, "a", namespace))["data"],
    ) == before

    await app.run("apply", "--chart", chart, "--set", "maps={a}")
    await gone(cluster, CONFIG_MAPS, "b", namespace)
    assert (await read(cluster, CONFIG_MAPS, "a", namespace))["data"] == {"revision": "2"}
    await app.run("rollback")
    assert await password(cluster, namespace) == before[0]
    await app.run("delete")
    assert not await cluster.list(SECRETS, namespace)


@pytest.mark.slow
async def test_a_takeover_with_other_values_is_an_upgrade_and_without_one_helms_record_is_named(
    app, new_app, cluster, cluster_plane, namespace, tmp_path
):
    chart = write_chart(tmp_path / "chart", RANDOM[RANDOM.index("{{- range") :])
    other = new_app(targets=app.targets)
    for release, maps in (app, "{a,b}"), (other, "{c}"):
        await helm(
            cluster_plane.kubeconfig, namespace, "install", release.name, chart, "--set", f"maps={maps}"
        )
    await app.run(
        "apply", "--chart", chart, "-n", namespace, *app.targets, "--take-over", "--set", "maps={a}"
    )
    await gone(cluster, CONFIG_MAPS, "b", namespace)
    assert (await read(cluster, CONFIG_MAPS, "a", namespace))["data"] == {"revision": "2"}

    arguments = (
        "apply",
        "--chart",
        chart,
        "-n",
        namespace,
        *app.targets,
        "--set",
        "maps={c}",
        "--wait-healthy",
    )
    assert "`helm uninstall` would delete its objects" in await other.run(*arguments)
    assert "helm uninstall" not in await other.run(*arguments, "--take-over")
    await other.run("delete")
    assert not await cluster.find(CONFIG_MAPS, "c", namespace)
    assert not await cluster.list(SECRETS, namespace)


async def test_direct_renders_for_the_cluster_and_refuses_hooks(app, member, hub, cluster, namespace):
    arguments = "apply", "--chart", SHOP, "-n", namespace, *app.targets, "--direct"
    assert "has hooks, which only a release can run" in await refusal(app.run(*arguments))
    assert not await hub.list(WORKS, member.name)
    await app.run(*arguments, "--no-hooks")
    before = await password(cluster, namespace)
    await app.run(*arguments, "--no-hooks", "--set", "version=2")
    assert await password(cluster, namespace) == before
    assert not await cluster.find(CONFIG_MAPS, "a-last", namespace)
