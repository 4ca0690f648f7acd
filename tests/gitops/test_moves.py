"""A commit or a label moves an object from one release to another. It is never deleted on the way."""

from contextlib import contextmanager
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from muster.api.placement import PLACEMENTS
from muster.api.reasons.release import SUCCESSOR_WAITING
from muster.api.release import RELEASES
from muster.hub.placement.controller import PlacementController
from muster.install.objects import CONFIG_MAPS
from muster.releases.cluster_removal import QUIET_SECONDS
from tests.gitops.test_sources import BAD, chart
from tests.gitops.test_sync import definition
from tests.support.objects import config_map
from tests.support.waiting import eventually


async def uid_of(site, name, namespace=None):
    return (await site.member.cluster.get(CONFIG_MAPS, name, namespace or site.namespace)).metadata.uid


async def retains(app, revision, cause):
    async def check():
        status = (await app.get()).status
        (cluster,) = status.clusters
        assert (status.revision, cluster.reason, cluster.retained) == (revision, SUCCESSOR_WAITING, 1), status
        assert cause in cluster.cause
        return status

    return await eventually(check)


async def has_pruned(app):
    async def check():
        return [(x.step, x.retained) for x in (await app.get()).status.clusters] == [("Done", 0)]

    await eventually(check)


def closed_window(clock):
    opens = datetime.fromtimestamp(clock.now() + 7200, UTC)
    return "--window", f"{opens.minute} {opens.hour} * * *", "10m"


@pytest.mark.parametrize("is_chart", [False, True])
async def test_it_stays_while_its_new_release_waits_and_through_a_rollback_of_the_old(site, clock, is_chart):
    def files(*names):
        return chart(*names, folder="b") if is_chart else {"b/x.yaml": site.maps(**dict.fromkeys(names, 2))}

    site.repo.commit({"a/x.yaml": site.maps(a=1, moved=1)} | files("b"))
    await site.add()
    a, b = await site.release("a"), await site.release("b", *(["--set=version=2"] if is_chart else []))
    await b.run("apply", *closed_window(clock))
    before = await uid_of(site, "moved")

    move = {"a/x.yaml": site.maps(a=1)} | files("b", "moved")
    site.repo.write(move)
    diff = await site.muster("diff", "--checkout", site.repo.folder, "--source", site.source)
    assert f"= ConfigMap {site.namespace}/moved stays: it moves to {b.name}" in diff
    assert f"~ ConfigMap {site.namespace}/moved (it moves from {a.name}, and is changed)" in diff
    assert "- ConfigMap" not in diff

    await site.push(move)
    assert (await retains(a, 2, f"{b.name} may take")).phase == "Healthy"
    assert b.name in await a.run("status")
    await site.push({"a/x.yaml": [*site.maps(a=2), BAD]})
    await a.says("RolledBack")
    await retains(a, 3, b.name)
    await site.has(a=1, b=2, moved=1)

    await b.run("approve", "--now")
    await has_pruned(a)
    await site.has(a=1, b=2, moved=2)
    assert await uid_of(site, "moved") == before


async def test_it_stays_while_its_new_release_is_broken_and_an_old_failure_holds_nothing(site):
    site.repo.commit({"a/x.yaml": site.maps(a=1, moved=1, old=1), "b/x.yaml": site.maps(b=1)})
    await site.add()
    a = await site.release("a")
    b = await site.release("b", "--depends-on", a.name)
    before = await uid_of(site, "moved")
    await site.push({"b/x.yaml": "kind: ["})
    await site.push({"a/x.yaml": site.maps(a=1, moved=1)})
    await site.has(a=1, b=1, moved=1)

    await site.push({"a/x.yaml": site.maps(a=1), "b/y.yaml": site.maps(moved=1)})
    await retains(a, 3, f"{b.name} is not built")
    await site.push({"b/x.yaml": [*site.maps(b=2), BAD]})
    await b.says("RolledBack")
    await retains(a, 3, f"{b.name} may take")
    await site.push({"b/x.yaml": site.maps(b=3)})
    await has_pruned(a)
    await site.has(a=1, b=3, moved=1)
    assert await uid_of(site, "moved") == before


async def test_a_waiting_release_holds_no_unrelated_drop_and_prune_overrules_it(site, clock):
    site.repo.commit({"a/x.yaml": site.maps(a=1, c=1, moved=1, old=1), "b/x.yaml": site.maps(b=1)})
    await site.add()
    a, b = await site.release("a"), await site.release("b")
    await b.run("apply", *closed_window(clock))
    await site.push({"a/x.yaml": site.maps(a=1, c=1, moved=1), "b/x.yaml": site.maps(b=1, moved=1)})
    await site.has(a=1, b=1, c=1, moved=1)
    await site.push({"a/x.yaml": site.maps(a=1, c=1)})
    await retains(a, 3, b.name)
    await a.run("prune")
    await site.has(a=1, b=1, c=1)


async def test_two_releases_swap_objects_and_a_third_is_split_off(site, hub):
    a, b, c = (site.new_app() for _ in range(3))
    folders = {"a/x.yaml": site.maps(a=1, a2=1, x=1, z=1), "b/x.yaml": site.maps(b=1, y=1)}
    site.repo.commit(folders | {"fleet/x.yaml": [definition(site, a, "a"), definition(site, b, "b")]})
    await site.add("--sync=fleet")
    for app in a, b:
        await app.says("Healthy")
    before = [await uid_of(site, name) for name in "xyz"]
    folders = {"a/x.yaml": site.maps(a=1, a2=1, y=1), "b/x.yaml": site.maps(b=1, x=2)}
    await hub.patch(RELEASES, a.name, a.namespace, {"spec": {"paused": True}})
    await site.push(folders | {"c/x.yaml": site.maps(z=2), "fleet/c.yaml": definition(site, c, "c")})
    await b.says("Progressing", "is already managed by")
    await a.run("resume")
    await site.has(a=1, a2=1, b=1, x=2, y=1, z=2)
    for app in a, b, c:
        await has_pruned(app)
    assert [await uid_of(site, name) for name in "xyz"] == before


@pytest.mark.slow
async def test_it_stays_in_prod_until_its_new_release_is_promoted(site, clock):
    site.repo.commit({"a/x.yaml": site.maps(a=1, moved=1), "b/x.yaml": site.maps(b=1)})
    await site.add()
    staging, there = [await site.release(path) for path in "ab"], f"{site.namespace}-prod"
    a, b = site.new_app(), site.new_app()
    targets = "--clusters", site.member.name, "-n", there, "--create-namespace", "--wait-healthy"
    for prod, followed in zip((a, b), staging, strict=True):
        await prod.run("apply", "--follows", followed.name, *targets)
    before = await uid_of(site, "moved", there)
    await staging[1].run("apply", *closed_window(clock))
    await site.push({"a/x.yaml": site.maps(a=1), "b/x.yaml": site.maps(b=1, moved=1)})
    await retains(a, 2, f"{b.name} may take")
    await staging[1].run("approve", "--now")
    await has_pruned(a)
    assert await uid_of(site, "moved", there) == before


async def stays_for(app, successor, clock):
    """Waits until the release would have left its only cluster, and says why it has not."""

    stays = f"it stays, as {successor.name} may take its objects over"

    async def says(*causes):
        status = (await app.get()).status
        assert any(cause in x.cause for x in status.clusters for cause in causes), status
        return True

    await eventually(lambda: says("whether others follow", stays))
    clock.advance(QUIET_SECONDS)
    await eventually(lambda: says(stays))


async def is_empty(app):
    return not await app.works()


@pytest.mark.parametrize("is_chart", [False, True])
async def test_it_stays_when_one_commit_gives_its_cluster_to_a_release_that_waits(site, clock, is_chart):
    a, b = site.new_app(), site.new_app()
    here = {"clusters": [site.member.name], "maxRemoval": "100%"}
    files = chart("moved", folder="b") if is_chart else {"b/x.yaml": site.maps(moved=2)}
    files |= {"a/x.yaml": site.maps(a=1, moved=1), "fleet/a.yaml": definition(site, a, "a", targets=here)}
    site.repo.commit(files | ({"b/values.yaml": {"version": "2"}} if is_chart else {}))
    await site.add("--sync=fleet")
    await a.says("Healthy")
    before = await uid_of(site, "moved")

    rollout = {"windows": [{"schedule": closed_window(clock)[1], "duration": "10m"}]}
    away = definition(site, a, "a", targets=here | {"clusters": ["elsewhere"]})
    await site.push({"fleet/a.yaml": away, "fleet/b.yaml": definition(site, b, "b", rollout=rollout)})
    await stays_for(a, b, clock)
    await b.says("AwaitingWindow")
    await site.has(a=1, moved=1)

    await b.run("approve", "--now")
    await eventually(lambda: is_empty(a))
    await site.has(moved=2)
    assert await uid_of(site, "moved") == before


@pytest.mark.parametrize("is_inline", [False, True])
async def test_it_stays_for_a_release_whose_content_has_not_become_a_revision(site, clock, is_inline):
    a, b = site.new_app(), site.new_app()
    here = {"clusters": [site.member.name], "maxRemoval": "100%"}
    files = {"a/x.yaml": site.maps(a=1, moved=1), "b/x.yaml": site.maps(moved=2)}
    site.repo.commit(files | {"fleet/a.yaml": definition(site, a, "a", targets=here)})
    await site.add("--sync=fleet")
    await a.says("Healthy")
    before = await uid_of(site, "moved")

    # The Placement's name is taken, which blocks the release once it is built.
    taken = await site.hub.create(PLACEMENTS, PLACEMENTS.body(f"release.{b.name}", b.namespace, spec={}))
    away = definition(site, a, "a", targets=here | {"clusters": ["elsewhere"]})
    if is_inline:
        spec = {"manifests": [config_map("moved", site.namespace, version="2")], "targets": here}
        await site.hub.create(RELEASES, RELEASES.body(b.name, b.namespace, spec=spec))
    await site.push(
        {"fleet/a.yaml": away} | ({} if is_inline else {"fleet/b.yaml": definition(site, b, "b")})
    )
    assert (await b.says("Blocked", "is not this release's")).history == []
    await stays_for(a, b, clock)

    await site.hub.delete(PLACEMENTS, taken)
    await eventually(lambda: is_empty(a))
    await site.has(moved=2)
    assert await uid_of(site, "moved") == before


def relabel(site, value):
    return site.muster("label", site.member.name, f"{site.namespace}={value}", "--yes")


@contextmanager
def unscheduled(app):
    """The scheduler is behind with this release's Placement."""
    reconcile = PlacementController.reconcile

    async def unless_behind(controller, key):
        return 1 if key.endswith(app.name) else await reconcile(controller, key)

    with patch.object(PlacementController, "reconcile", unless_behind):
        yield


def where(site, value):
    return "-l", f"{site.namespace}={value}", "-n", site.namespace, "--max-removal=100%"


async def test_it_stays_when_a_label_gives_its_cluster_to_a_release_that_waits(site, clock):
    staging, prod, other = (site.new_app() for _ in range(3))
    await relabel(site, "prod")
    await prod.apply(site.maps(moved=2), *where(site, "prod"), *closed_window(clock), "--no-wait")
    await relabel(site, "staging")
    await staging.apply(site.maps(moved=1), *where(site, "staging"), "--wait-healthy")
    await other.apply(site.maps(other=1), *where(site, "staging"), "--wait-healthy")
    before = await uid_of(site, "moved")

    with unscheduled(prod):
        await relabel(site, "prod")
        await stays_for(staging, prod, clock)
        await site.has(moved=1)  # What nobody takes over has gone.

    await relabel(site, "staging")
    await staging.says("Healthy", "healthy on 1 of 1")
    await site.member.cluster.patch(CONFIG_MAPS, "moved", site.namespace, {"data": {"version": "drifted"}})
    await site.has(moved=1, other=1)

    await relabel(site, "prod")
    await stays_for(staging, prod, clock)
    assert await uid_of(site, "moved") == before
    await staging.run("delete", "--clusters", site.member.name)  # Naming the cluster does not wait.
    await site.has()


async def test_a_label_gives_it_to_the_last_good_revision_of_a_release_that_was_rolled_back(site):
    staging, prod = site.new_app(), site.new_app()
    await relabel(site, "prod")
    await prod.apply(site.maps(moved=2), *where(site, "prod"), "--wait-healthy")
    await prod.apply([*site.maps(moved=3), BAD], "--no-wait")
    await prod.says("RolledBack")
    await relabel(site, "staging")
    await eventually(lambda: is_empty(prod))
    await staging.apply(site.maps(moved=1, debug=1), *where(site, "staging"), "--wait-healthy")
    before = await uid_of(site, "moved")

    await relabel(site, "prod")
    await eventually(lambda: is_empty(staging))
    await site.has(moved=2)
    assert await uid_of(site, "moved") == before
