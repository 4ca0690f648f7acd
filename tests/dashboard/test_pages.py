"""How pages render given objects. No server is needed: the objects go straight to the caches."""

import json
import random
from typing import get_args

import msgspec
import pytest

from muster.api import cluster as names
from muster.api import operation, release
from muster.api.conditions import condition
from muster.api.meta import Object
from muster.api.reasons import addon as addon_reasons
from muster.dashboard import pages
from muster.dashboard.hub_probe import HubProbe
from muster.dashboard.listing import PAGE_SIZE, search
from muster.dashboard.page_session import PageSession
from muster.dashboard.rows import Row, state_of_phase
from muster.dashboard.store import HubStore
from muster.kube.client import Client
from muster.kube.errors import Expired, Forbidden, NotFound, Unreachable
from muster.kube.kubeconfig import Connection
from muster.text import as_displayed
from tests.dashboard.client import actions, elements, table_rows, text_of

ACCEPTED = {"hubAcceptsClient": True}
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
APPLIED = condition("Applied", True, "Done", "", 1)


@pytest.fixture
async def store():
    async with Client(Connection("https://127.0.0.1:1")) as unused:
        yield HubStore(unused, HubProbe(unused))


def fill(cache, bodies):
    cache.list_started()
    for body in bodies:
        text = msgspec.json.encode(body)
        cache.listed(msgspec.json.decode(text, type=Object), text)
    cache.list_ended(1)


def api_object(name, namespace="", *conditions, spec=None, status=None, **metadata):
    meta = {"name": name, "namespace": namespace, "uid": "u", "generation": 1} | metadata
    return {"metadata": meta, "spec": spec or {}, "status": {"conditions": conditions} | (status or {})}


def cluster(name, available=True, **labels):
    return api_object(
        name, "", condition(names.AVAILABLE, available, "Seen", "why"), spec=ACCEPTED, labels=labels
    )


async def render(store, at):
    async with PageSession(store, at) as session:
        return json.loads(msgspec.json.encode(await pages.render(session)))


@pytest.mark.parametrize(
    ("body", "state"),
    [
        (api_object("a"), "Awaiting acceptance"),
        (api_object("a", "", condition(names.JOINED, True, "Joined", "")), "Denied"),
        (api_object("a", spec=ACCEPTED), "Joining"),
        (api_object("a", "", condition(names.ACCEPTED, False, "Error", ""), spec=ACCEPTED), "Failed"),
        (cluster("a"), "Available"),
        (cluster("a", False), "Unavailable"),
        (cluster("a", None), "Unreachable"),
        (api_object("a", **DELETING), "Deleting"),
        (api_object("a", spec={"taints": "not a list"}), "Unknown"),
    ],
)
async def test_a_clusters_state(store, body, state):
    fill(store.clusters, [body])
    assert table_rows(await render(store, "#/clusters"))[0].startswith(f"a {state}")
    for at in ("#/", "#/clusters/a"):
        assert (await render(store, at))["title"] != "Error"


@pytest.mark.parametrize(
    ("conditions", "metadata", "state"),
    [
        ([], {}, "Pending"),
        ([APPLIED], {}, "Applied"),
        ([APPLIED], {"generation": 2}, "Pending"),
        ([APPLIED], DELETING, "Deleting"),
        ([condition("Applied", False, "No", "", 1)], {}, "Failed"),
        ([APPLIED, condition("Available", False, "Absent", "", 1)], {}, "Degraded"),
        ([APPLIED, condition("Progressing", True, "Slow", "")], {}, "Progressing"),
        ([APPLIED, condition("Degraded", True, "Unhealthy", "")], {}, "Degraded"),
        ([APPLIED, condition("Progressing", False, "ResourcesHealthy", "", 1)], {}, "Healthy"),
        ([APPLIED, condition("Degraded", False, "NodelessCluster", "")], {}, "Applied"),
        ([APPLIED, condition("Degraded", False, "ConditionRulesAggregated", "")], {}, "Applied"),
    ],
)
async def test_a_works_state(store, conditions, metadata, state):
    fill(store.works, [api_object("w", "a", *conditions, **metadata)])
    assert table_rows(await render(store, "#/works"))[0].startswith(f"w a {state}")


async def test_a_work_is_not_green_while_its_agent_is_unreachable(store):
    fill(store.works, [api_object("w", "a", APPLIED)])
    fill(store.clusters, [cluster("a", None)])
    assert table_rows(await render(store, "#/works")) == [
        "w a Unknown Its cluster is unreachable; it was last applied"
    ]
    fill(store.clusters, [cluster("a")])
    assert table_rows(await render(store, "#/works")) == ["w a Applied"]


async def test_an_add_on_that_waits_has_not_failed_and_is_unknown_on_a_denied_cluster(store):
    waiting = condition("Configured", False, addon_reasons.NOT_CONFIGURED, "Its turn has not come")
    denied = api_object("b", "", condition(names.JOINED, True, "Joined", ""))
    fill(store.clusters, [cluster("a"), denied])
    fill(
        store.addons,
        [api_object("x", "a", waiting), api_object("x", "b", condition("Available", True, "Up", ""))],
    )
    assert {row.namespace: row.state for row in store.addon_rows()} == {"a": "Pending", "b": "Unknown"}


async def test_a_cluster_that_was_refused_needs_attention_and_is_not_offered(store):
    for cache in store.works, store.addons, store.releases, store.nodes:
        fill(cache, [])
    fill(store.clusters, [api_object("refused", annotations={names.DENIED: "true"})])
    overview = await render(store, "#/")
    assert overview["attention"]["clusters"] == 1
    assert "Accept" not in actions(overview) | actions(await render(store, "#/clusters/refused"))


async def test_a_stage_after_a_failure_is_not_pending(store):
    history = [{"number": 1, "digest": "1", "created": "", "state": "Failed"}]
    status = {"observedGeneration": 1, "history": history, "stages": [{"name": "prod", "state": "Pending"}]}
    fill(store.releases, [api_object("shop", "muster", status=status)])
    assert "Not run" in text_of((await render(store, "#/releases/muster/shop"))["body"])


def test_a_log_reads_as_on_a_terminal():
    assert as_displayed("\x1b[32m10%\r100%\x1b[0m\r\ndone\x1b]0;title\x07\n") == "100%\ndone\n"


def test_every_phase_of_the_apis_has_a_state():
    revision = get_args(release.Revision.__annotations__["state"])[0]
    kinds = release.Phase, release.ClusterState, release.StageState, revision, operation.Phase
    assert [phase for kind in kinds for phase in get_args(kind) if state_of_phase(phase) == "Unknown"] == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("", "paris ohio lab"),
        ("PAR", "paris"),
        ("env=prod", "paris ohio"),
        ("env=prod lease", "ohio"),
        ("env!=prod", "lab"),
        ("env=", ""),
        ("1.33", "lab"),
        (".*", ""),
    ],
)
def test_searching(text, found):
    rows = [
        Row("paris", labels={"env": "prod"}),
        Row("ohio", note="Its lease ran out", labels={"env": "prod"}),
        Row("lab", columns=("v1.33.1",)),
    ]
    assert [row.name for row in search(rows, text)] == found.split()


async def test_pages_hold_every_row_once_with_the_most_urgent_first(store):
    rng = random.Random(7)
    fleet = [
        cluster(f"c{number:03}", rng.choice([True, True, False, None]))
        for number in rng.sample(range(999), 170)
    ]
    fill(store.clusters, fleet)
    seen = [
        row.split() for n in range(1, 5) for row in table_rows(await render(store, f"#/clusters?page={n}"))
    ]
    order = ["Unavailable", "Unreachable", "Available"]
    assert sorted(row[0] for row in seen) == sorted(body["metadata"]["name"] for body in fleet)
    assert seen == sorted(seen, key=lambda row: (order.index(row[1]), row[0]))
    for page, first in (("99", 150), ("0", 0), ("-1", 0), ("x", 0), ("9" * 5000, 0)):
        assert table_rows(await render(store, f"#/clusters?page={page}"))[0].split() == seen[first]


@pytest.mark.slow
async def test_a_browser_gets_one_screenful_of_a_large_fleet(store):
    failed = condition("Applied", False, "No", "x" * 2000, 1)
    fill(
        store.clusters, (cluster(f"c{number}", number % 50 > 0, site=f"s{number}") for number in range(5000))
    )
    fill(
        store.works,
        (
            api_object(f"w{number % 10}", f"c{number // 10}", APPLIED if number % 7 else failed)
            for number in range(50_000)
        ),
    )
    waiting = {"observedGeneration": 1, "phase": "AwaitingApproval"}
    fill(store.releases, [api_object("shop", "muster", status=waiting)])
    for at in ("#/", "#/?by=site", "#/clusters", "#/works", "#/works?page=900&sort=name", "#/clusters/c17"):
        page = await render(store, at)
        assert 0 < len(table_rows(page)) <= PAGE_SIZE
        assert len(json.dumps(page)) < 60_000
    overview = (await render(store, "#/"))["body"]
    assert "4,900  of  5,000  available" in text_of(overview)
    assert any("shop" in text_of(item[2]) for item in elements(overview, "li"))
    assert [row.split()[:2] for row in table_rows(await render(store, "#/works?q=c4999/w3"))] == [
        ["w3", "c4999"]
    ]


async def test_what_each_failure_of_a_watch_shows(store):
    async def shown():
        page = await render(store, "#/clusters")
        return text_of(page["body"]), page["outage"]

    assert await shown() == ("Clusters Loading ManagedClusters…", "")
    fill(store.clusters, [cluster("a")])
    before, _ = await shown()
    store.clusters.failed(Expired(410, {}))
    assert await shown() == (before, "")
    store.clusters.failed(Unreachable("no route"))
    assert await shown() == (before, "no route")
    store.clusters.failed(Forbidden(403, {}))
    assert "You may not watch ManagedClusters" in (await shown())[0]
    assert "a Available" in (await shown())[0]
    for error, note in ((Forbidden(403, {}), "You may not list"), (NotFound(404, {}), "does not serve")):
        store.clusters.list_started()
        store.clusters.failed(error)
        text, outage = await shown()
        assert (note in text, "Available" in text, "No cluster" in text, outage) == (True, False, False, "")


async def test_a_release_offers_what_its_state_allows(store):
    async def offered(spec=None, metadata=None, **status):
        status = {"observedGeneration": 1, "revision": len(status.get("history", []))} | status
        fill(store.releases, [api_object("shop", "muster", spec=spec, status=status, **metadata or {})])
        page = await render(store, "#/releases/muster/shop")
        links = {text_of(link[2]): link[1]["href"] for link in elements(page["body"], "a")}
        return actions(page) | {
            text: to.partition("/review?")[2] for text, to in links.items() if "/review" in to
        }

    def history(*states):
        return [
            {"number": n, "digest": str(n), "created": "", "state": state}
            for n, state in enumerate(states, 1)
        ]

    assert list(await offered(history=history("Succeeded"), targetRevision=1)) == ["Pause"]
    assert list(await offered({"paused": True})) == ["Resume"]
    assert list(await offered(metadata=DELETING, history=history("Succeeded", "Failed"))) == []
    assert list(await offered(history=history("Succeeded", "RolledBack"), targetRevision=1)) == ["Pause"]
    assert (await offered(history=history("Succeeded", "Failed"), targetRevision=2))["Roll back…"] == "to=1"
    stages = [{"name": "prod", "state": "AwaitingApproval"}]
    assert (await offered(stages=stages, approval="2/prod"))["Review…"] == "approve=2%2Fprod"
    removal = {"of": 9, "last": "", "waiting": 7, "token": "abc"}
    assert (await offered(removal=removal))["Confirm removal"]["seen"] == "abc"


@pytest.mark.parametrize(
    "at",
    ["#/nowhere", "#/clusters/a/b/c", "#/clusters/%2e%2e", "#/works/a%2Fb/%00", "#/nodes/%ff", "#//[?&=&%"],
)
async def test_an_invalid_address_gives_a_not_found_page(store, at):
    for cache in (store.clusters, store.works, store.nodes):
        fill(cache, [])
    assert "There is no" in text_of((await render(store, at))["body"])
