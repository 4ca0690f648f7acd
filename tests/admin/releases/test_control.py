"""Commands that race, confirm, pause or roll back, on a real hub. The test plays the agents."""

import asyncio

import pytest

from muster.api.builtin import SECRETS
from muster.api.release import RELEASE_LABEL, RELEASES, REMOVAL_CONFIRMED
from tests.hub.releases.shipping import refusal
from tests.support.objects import config_map


def start_apply(rig, version, *arguments):
    """An apply that waits. Nothing else may run as a command meanwhile, since they would share the output."""
    return asyncio.ensure_future(rig.app.apply([config_map("app", "default", version=version)], *arguments))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda a, b: {"targets": {"clusters": [b]}}, "changed the targets"),
        (lambda a, b: {"rollout": {"onFailure": "Halt"}}, "changed the settings"),
        (lambda a, b: {"attempt": 7}, "changed the revision"),
        (lambda a, b: {"paused": True}, "but paused"),
        (lambda a, b: {"pausedClusters": [a]}, "but paused"),
        (None, "deleted"),
    ],
)
async def test_an_apply_fails_when_another_command_overtakes_it(rig, edit, cause):
    a, b = await rig.join(2)
    applying = start_apply(rig, "1", "--clusters", a)
    await rig.has({a: "1"})
    if edit:
        await rig.hub.patch(RELEASES, rig.app.name, rig.app.namespace, {"spec": edit(a, b)})
    else:
        await rig.hub.delete(RELEASES, await rig.app.get())
    assert cause in await refusal(applying)


async def test_a_release_is_kept_from_a_cluster_that_it_has_yet_to_reach(rig):
    (a, b), (other,) = await rig.join(2, tier="db"), await rig.join(1)
    await rig.apply("1", "--waves", "1", where=["-l", "tier=db"])
    await rig.has({a: "1"})
    assert f"is not on {b}, and is no longer to be sent" in await rig.app.run("delete", "--clusters", b)
    await rig.report(a)
    await rig.app.says("Healthy")
    await rig.has({a: "1"})
    for name in b, other:
        assert "no selected cluster has" in await refusal(rig.app.run("delete", "--clusters", name))


async def test_yes_confirms_its_own_removals_and_no_others(rig):
    a, b, c = clusters = await rig.join(3, tier="db")
    await rig.ship(clusters, where=["-l", "tier=db"])
    await rig.app.muster("label", b, c, "tier=bd")
    await rig.app.says("Healthy", "2 of 3 clusters needs confirmation")
    assert "until you confirm" in await refusal(start_apply(rig, "1", "--prune", "--yes"))
    assert REMOVAL_CONFIRMED not in (await rig.app.get()).metadata.annotations
    await rig.has(dict.fromkeys(clusters, "1"))

    await rig.app.muster("label", b, c, "tier=db", "old=true")
    await rig.app.says("Healthy", "healthy on 3 of 3")
    await start_apply(rig, "1", "-l", "tier=db,!old", "--prune", "--yes")
    assert (await rig.app.works()).keys() == {a}


async def test_status_fails_after_a_rollback_and_a_lost_revision_is_not_restored(rig):
    (a,) = await rig.join(1)
    await rig.ship([a])
    first = (await rig.app.get()).spec.content.digest
    for version, report in ("2", rig.report), ("3", rig.fail):
        await rig.app.says("Healthy")
        await rig.apply(version)
        await rig.has({a: version})
        await report(a)
    await rig.has({a: "2"})
    await rig.report(a)
    await rig.app.says("RolledBack")
    assert await refusal(rig.app.run("status")) == f"{rig.app.name} is RolledBack"

    before = (await rig.app.get()).spec
    secrets = await rig.hub.list(SECRETS, rig.app.namespace, labels=f"{RELEASE_LABEL}={rig.app.name}")
    (piece,) = (secret for secret in secrets if secret.name.endswith(f"{first}.0"))
    await rig.hub.update(SECRETS, piece, {"data": {"content": b"junk"}})
    assert "is damaged" in await refusal(rig.app.run("rollback", "--to", "1"))
    await rig.hub.delete(SECRETS, piece)
    assert "revision 1 of" in await refusal(rig.app.run("rollback", "--to", "1"))
    assert (await rig.app.get()).spec == before


async def test_pause_names_the_clusters_that_have_not_confirmed(rig):
    a, b, c = clusters = await rig.join(3)
    await rig.ship(clusters)
    await rig.cut_off(c)
    await rig.app.says("Healthy", "1 unreachable")
    assert f"not confirmed by {c};" in await refusal(rig.app.run("pause", "--clusters", c))
    assert f"not confirmed by {a};" in await refusal(rig.app.run("pause", "--clusters", a, "--timeout", "3s"))
    await rig.app.run("resume", "--clusters", c)
    assert (await rig.app.get()).spec.paused_clusters == [a]

    await rig.app.run("pause", "--no-wait")
    assert "paused as a whole" in await refusal(rig.app.run("resume", "--clusters", b))
    await rig.app.run("resume")
    spec = (await rig.app.get()).spec
    assert (spec.paused, spec.paused_clusters) == (False, [])
