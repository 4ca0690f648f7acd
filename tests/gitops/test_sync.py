import pytest

from muster.api.addon import MANAGEMENT_ADDONS
from muster.api.addon_config import TEMPLATES
from muster.api.builtin import SECRETS
from muster.api.cluster import SETS
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASES
from muster.api.source import SOURCES, SYNCED_BY
from muster.api.team import TEAMS
from muster.install.objects import CONFIG_MAPS
from tests.gitops.test_sources import BAD, chart
from tests.hub.releases.shipping import CLAIMS, claim, refusal
from tests.support import keys
from tests.support.objects import config_map
from tests.support.waiting import eventually, gone, unique
from tests.teams.conftest import new_team, team  # noqa: F401


def definition(site, app, path, **spec):
    where = {"targets": {"clusters": [site.member.name]}, "defaultNamespace": site.namespace}
    return RELEASES.body(app.name, spec={"source": {"name": site.source, "path": path}} | where | spec)


async def test_the_folder_is_the_fleets_whole_or_not_at_all(site, hub, cluster, clock, git_server):
    a, b, c = (site.new_app() for _ in range(3))
    placement, files = PLACEMENTS.body(unique("placement"), spec={"numberOfClusters": 1}), {}
    for app, name in (a, "a"), (b, "b"), (c, "c"):
        files |= {f"fleet/{name}.yaml": definition(site, app, name), f"{name}/x.yaml": site.maps(**{name: 1})}
    site.repo.commit(
        files | {"fleet/placement.yaml": placement, "b/data.yaml": claim("data", site.namespace)}
    )
    assert "defines 4 objects" in await site.add("--sync=fleet")
    await site.has(a=1, b=1, c=1)

    misspelt = definition(site, b, "b", targets={"selektor": {}})
    site.repo.commit({"fleet/b.yaml": misspelt, "fleet/c.yaml": None, "a/x.yaml": site.maps(a=2)})
    assert 'unknown field "spec.targets.selektor"' in await refusal(site.fetch())
    await a.says("Healthy", "selektor")
    assert await site.versions() == {"a": "1", "b": "1", "c": "1"}
    await site.push({"fleet/b.yaml": files["fleet/b.yaml"]})
    await site.has(a=2, b=1)

    assert f"is defined in the source {site.source}" in await a.run("apply", "--deadline=1m")
    await a.run("pause")
    await site.fetch()
    spec = (await a.get()).spec
    assert (spec.rollout.deadline, spec.paused) == ("10m", True)

    site.repo.git("mv", "fleet", "renamed")
    site.repo.commit({})
    assert "there is no fleet, so deleting Placement" in await refusal(site.fetch())
    assert not any([(await app.get()).deleting for app in (a, b)])
    await site.muster("source", "approve", site.source)
    await site.has()
    await gone(hub, PLACEMENTS, placement["metadata"]["name"], "muster")
    assert not (await cluster.get(CLAIMS, "data", site.namespace)).deleting


async def test_an_unchanged_poll_writes_nothing_and_a_copied_label_deletes_nothing(
    site, hub, clock, git_server
):
    app = site.new_app()
    site.repo.commit({"fleet/a.yaml": definition(site, app, "a"), "a/x.yaml": site.maps(a=1)})
    await site.add("--sync=fleet", "--interval=1s")
    await app.says("Healthy")
    metadata = (await app.get()).metadata
    copy = CONFIG_MAPS.body(
        unique("copy"), "muster", {"labels": metadata.labels, "annotations": metadata.annotations}
    )
    copied = await hub.create(CONFIG_MAPS, copy)
    watched = (SOURCES, site.source), (RELEASES, app.name), (CONFIG_MAPS, copied.name)

    async def versions():
        return [(await hub.get(*which, "muster")).metadata.resource_version for which in watched]

    before, polls, fetches = await versions(), len(git_server.authorizations), git_server.fetches
    await eventually(lambda: len(git_server.authorizations) >= polls + 6)
    assert (await versions(), git_server.fetches) == (before, fetches)
    await site.muster("source", "remove", site.source)
    assert "defined in" not in await app.run("pause")


async def test_a_teams_source_defines_nothing_beyond_the_team(site, team):  # noqa: F811
    own = {"source": {"name": site.source, "path": "app"}, "defaultNamespace": team.namespace}
    site.repo.commit({"fleet/a.yaml": RELEASES.body("web", spec=own), "app/x.yaml": site.maps(a=1)})
    await team.app().muster("source", "add", site.source, site.repo.url, "--sync=fleet")
    await site.has(team.namespace, a=1)
    beyond = {
        "defines no Team": TEAMS.body(team.name, spec={"namespaces": ["default"]}),
        f"defines a Release only in {team.name}": RELEASES.body("web", "muster", spec=own),
    }
    for cause, body in beyond.items():
        site.repo.commit({"fleet/b.yaml": body})
        assert cause in await refusal(team.app().muster("source", "fetch", site.source))
    site.repo.commit({"fleet/a.yaml": None, "fleet/b.yaml": None, "fleet/README.md": "Empty."})
    assert "waits for" in await refusal(team.app().muster("source", "fetch", site.source))
    await team.app().muster("source", "approve", site.source)
    await site.has(team.namespace)

    assert "Its namespace on the hub stays" in await team.command("delete", "--keep-releases")
    fetch = "source", "fetch", site.source, "--release-namespace", team.name
    assert "no longer exists" in await refusal(site.muster(*fetch))


async def test_a_diff_of_a_checkout_is_what_pushing_it_does(site):
    a, b, new = (site.new_app() for _ in range(3))
    files = {"fleet/a.yaml": definition(site, a, "a"), "fleet/b.yaml": definition(site, b, "b")}
    site.repo.commit(files | {"a/x.yaml": site.maps(a=1), "b/x.yaml": site.maps(b=1)})
    await site.add("--sync=fleet")
    await site.has(a=1, b=1)
    site.repo.git("remote", "add", "origin", f"{site.repo.url}.git")

    def diff(*options):
        return site.muster("diff", "--checkout", site.repo.folder / "a", *options)

    assert "Nothing would change" in await diff("--exit-code")
    added = {"fleet/new.yaml": definition(site, new, "new"), "new/x.yaml": site.maps(new=1)}
    site.repo.write(added | {"fleet/b.yaml": None, "a/x.yaml": site.maps(a="``` <img>")})
    text = await diff()
    for line in (
        f"- Release {b.name}, from {site.member.name}",
        f"+ Release {new.name}",
        f"== Release {a.name}",
        "<img>",
    ):
        assert line in text
    markdown = await diff("-o", "markdown")
    assert f"### Release {a.name}\n\nOn {site.member.name}:\n\n````diff\n" in markdown
    assert "would change" in await refusal(diff("--exit-code"))
    site.repo.write({"a/x.yaml": [*site.maps(a=2), BAD]})
    assert f"{a.name} would fail on {site.member.name}" in await refusal(diff())
    assert await site.versions() == {"a": "1", "b": "1"}


@pytest.mark.slow
async def test_syncing_an_export_makes_no_revision(site, team, tmp_path):  # noqa: F811
    plain, charted, folder = team.app(), team.app(), site.repo.folder
    secret = SECRETS.body("db", stringData={"password": "hunter2", "on": "yes"})
    patch = plain.file([{"target": {"kind": "ConfigMap", "name": "a"}, "merge": {"data": {"version": "2"}}}])
    await plain.apply([*site.maps(a=1, z=1), secret], "--patch", patch, "--canary=1")
    site.repo.write(chart("b", folder="../local"))
    (tmp_path / "values.yaml").write_text("version: hunter3\n")
    values = "--values", tmp_path / "values.yaml", "--set=other=hunter4"
    await charted.run("apply", "--chart", folder.parent / "local", *values, "--wait-healthy")

    export = "export", folder, "--source", site.source
    assert "nothing was written" in await refusal(plain.muster(*export))
    await plain.muster(*export, "--encrypt-to", keys.age_key(tmp_path / "key"))
    assert not [path for path in folder.rglob("*.yaml") if "hunter" in path.read_text()]
    site.repo.commit({})
    await plain.muster(
        "source", "add", site.source, site.repo.url, "--sync=fleet", "--age-key", tmp_path / "key"
    )
    for app in plain, charted:
        release = await site.built(app)
        assert (release.status.build.message, release.status.revision) == ("", 1)
        assert SYNCED_BY in release.metadata.labels
    await site.has(team.namespace, a=2, z=1, b="hunter3")


async def test_teams_and_add_ons_are_defined_exported_and_deleted(site, hub, tmp_path):
    name = unique("shop")
    workload = {"manifests": [config_map("agent", site.namespace)]}
    files = {
        "fleet/set.yaml": SETS.body(name),
        "fleet/team.yaml": TEAMS.body(name, spec={"clusterSets": [name], "namespaces": [name]}),
        "fleet/placement.yaml": PLACEMENTS.body("all", name, spec={}),
        "fleet/template.yaml": TEMPLATES.body(
            name, spec={"addonName": name, "agentSpec": {"workload": workload}}
        ),
        "fleet/addon.yaml": MANAGEMENT_ADDONS.body(name, spec={"addOnMeta": {"displayName": "One"}}),
    }
    site.repo.commit(files)
    assert "defines 5 objects" in await site.add("--sync=fleet")
    assert await hub.find(PLACEMENTS, "all", name)
    await site.push(
        {"fleet/addon.yaml": MANAGEMENT_ADDONS.body(name, spec={"addOnMeta": {"displayName": "Two"}})}
    )
    assert "defined in the source" in await site.muster("team", "update", name, "--users=someone")
    await site.fetch()
    assert not (await hub.get(TEAMS, name)).spec.members

    await site.muster("export", tmp_path / "export", "--source", site.source, "--show-secrets")
    exported = {path.parent.name: path.read_text() for path in (tmp_path / "export").rglob(f"{name}.yaml")}
    assert exported.keys() == {"managedclustersets", "teams", "addontemplates", "clustermanagementaddons"}
    assert "displayName: Two" in exported["clustermanagementaddons"]

    site.repo.commit(dict.fromkeys(files) | {"fleet/README.md": "Empty."})
    assert "waits for" in await refusal(site.fetch())
    await site.muster("source", "approve", site.source)
    for resource in SETS, TEAMS, TEMPLATES, MANAGEMENT_ADDONS:
        await gone(hub, resource, name)


async def test_a_renamed_release_keeps_its_objects_and_no_definition_shows_a_secret(site, hub, cluster):
    old, new, other = (site.new_app() for _ in range(3))
    inline = definition(site, other, "", manifests=[SECRETS.body("db", stringData={"password": "hunter2"})])
    del inline["spec"]["source"]
    site.repo.commit(
        {"fleet/a.yaml": definition(site, old, "a"), "fleet/b.yaml": inline, "a/x.yaml": site.maps(a=1)}
    )
    await site.add("--sync=fleet")
    await old.says("Healthy")
    await other.says("Healthy")
    uid = (await cluster.get(CONFIG_MAPS, "a", site.namespace)).metadata.uid

    await site.member.stop()
    site.repo.commit({"fleet/a.yaml": definition(site, new, "a")})
    assert f"waits until {new.name} has reached its clusters" in await site.fetch()
    assert not (await old.get()).deleting
    await site.member.start()
    await gone(hub, RELEASES, old.name, "muster")
    assert (await cluster.get(CONFIG_MAPS, "a", site.namespace)).metadata.uid == uid

    assert (await cluster.get(SECRETS, "db", site.namespace)).data == {"password": b"hunter2"}
    release = await other.get()
    assert (release.metadata.generation, b"hunter2" in bytes(release.spec.manifests[0])) == (1, False)
