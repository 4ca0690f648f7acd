"""What `muster label` foretells, on a real hub. The test plays the agents."""

import sys
from dataclasses import replace
from io import StringIO

from muster.api.cluster import CLUSTERS
from muster.api.placement import PLACEMENTS
from muster.install.accounts import request_token
from muster.install.cluster_rbac import rule
from muster.install.objects import apply_all
from muster.install.process_rbac import Account
from tests.hub.releases.shipping import App, refusal
from tests.support.fleet import write_kubeconfig
from tests.support.objects import config_map
from tests.support.waiting import eventually, unique


class Terminal(StringIO):
    def isatty(self):
        return True


async def forecast(app, *words):
    """The lines about this release, without its name."""
    lines = (await app.muster("label", *words, "--dry-run")).splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{app.namespace}/{app.name} ")]


async def test_it_says_where_a_release_would_arrive_leave_change_and_fail(rig):
    (a,), (b,), app = await rig.join(1, tier="db", size="s"), await rig.join(1), rig.app
    patch = {
        "target": {"kind": "ConfigMap"},
        "clusterSelector": "region=eu",
        "merge": {"data": {"eu": "yes"}},
    }
    await rig.apply("$(muster.label.size)", "--patch", app.file([patch]), where=["-l", "tier=db"])
    await rig.has({a: "s"})
    assert await forecast(app, a, "tier=bd") == [f"would leave {a}"]
    assert await forecast(app, b, "tier=db", "size=s") == [f"would arrive on {b}"]
    assert await forecast(app, a, "size=l") == await forecast(app, a, "region=eu") == [f"would change on {a}"]
    assert await forecast(app, a, "region=us") == []
    (line,) = await forecast(app, a, "size-")
    assert line.startswith(f"would fail on {a}: ")
    assert (await rig.hub.get(CLUSTERS, a)).metadata.labels.items() >= {"tier": "db", "size": "s"}.items()


async def test_it_follows_a_count_and_a_placement(rig, new_app):
    clusters = await rig.join(2, tier="db")
    await rig.apply("1", "--count", "1", where=["-l", "tier=db"])
    (old,) = (cluster.name for cluster in (await rig.app.says("Progressing", "0 of 1")).clusters)
    (new,) = set(clusters) - {old}
    assert await forecast(rig.app, old, "tier-") == [f"would leave {old}", f"would arrive on {new}"]
    assert await forecast(rig.app, new, "tier-") == []

    spec = {"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"tier": "db"}}}}]}
    await rig.hub.create(PLACEMENTS, PLACEMENTS.body("mine", rig.app.namespace, spec=spec))
    placed = new_app(namespace=rig.app.namespace)
    await placed.apply([config_map("other", "default")], "--placement", "mine", "--no-wait")
    await placed.says("Progressing", "0 of 2")
    assert await forecast(placed, new, "tier-") == [f"would leave {new}"]


async def test_it_asks_on_a_terminal_only_before_a_release_leaves(rig, monkeypatch):
    (a,) = await rig.join(1, tier="db")
    await rig.ship([a], where=["-l", "tier=db"])
    monkeypatch.setattr(sys, "stdin", Terminal("n\n"))
    await rig.app.muster("label", a, "other=1")
    assert await refusal(rig.app.muster("label", a, "tier=bd")) == "nothing was done"
    assert (await rig.hub.get(CLUSTERS, a)).metadata.labels["tier"] == "db"
    assert f"would leave {a}" in await rig.app.muster("label", a, "tier=bd", "--yes")
    assert (await rig.hub.get(CLUSTERS, a)).metadata.labels["tier"] == "bd"


async def test_it_works_for_a_user_who_cannot_list_releases(rig, hub_plane, tmp_path):
    (a,) = await rig.join(1)
    account = Account(unique("labeller"), rig.app.namespace)
    rules = [rule(CLUSTERS.group, CLUSTERS.plural, "list patch")]
    await apply_all(rig.hub, [account.manifest(), *account.grant(account.name, rules)])
    token, _ = await request_token(rig.hub, account, 3600)
    connection = replace(hub_plane.connection.anonymous(), token=token)
    user = App(rig.hub, write_kubeconfig(tmp_path / "user", connection), tmp_path)
    assert "Cannot tell which releases" in await eventually(lambda: user.muster("label", a, "tier=db"))
    assert (await rig.hub.get(CLUSTERS, a)).metadata.labels["tier"] == "db"
