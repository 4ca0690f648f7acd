"""Whose turn it is, and the chain that a pass runs."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.addon import AddOnSpec, AddOnStatus, Config, InstallPlacement, ManagedClusterAddOn
from muster.api.meta import Condition, ObjectMeta
from muster.api.rollout import RolloutStrategy
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.hub.addons.configs import DEPLOYMENT, TEMPLATE, Ref, overlaid
from muster.hub.addons.management import Chain, Stop, run_chain
from muster.hub.addons.plan import Order, Plan, Planner, Track
from muster.hub.addons.status import with_configs, with_progress
from muster.rollout.engine import Group
from muster.scheduling.selection import Doubt, Selection

T, D, EDGE = Ref(*TEMPLATE, "", "t"), Ref(*DEPLOYMENT, "ns", "d"), Ref(*DEPLOYMENT, "ns", "edge")
OLD, NEW, NOW = {T: "1"}, {T: "2"}, 1000
STATES = {
    "-": None,
    "o": (OLD, "Completed"),
    "P": (NEW, "Progressing"),
    "F": (NEW, "Failed"),
    "S": (NEW, "Completed"),
}


def addon(state, own=()):
    status = AddOnStatus()
    if state := STATES.get(state) if isinstance(state, str) else state:
        verdict = Condition("Progressing", "False", state[1], "", timestamp(NOW - 100))
        status = with_progress(with_configs(status, state[0], lambda _: 1), verdict)
    return ManagedClusterAddOn(
        ObjectMeta(), AddOnSpec([Config(x.resource, x.name, x.group, x.namespace) for x in own]), status
    )


def track(clusters, configs=NEW, doubt=None, named=(), size="100%", **limits):
    strategy = msgspec.convert(
        {"type": "Progressive", "progressive": limits} if limits else {}, RolloutStrategy
    )
    placement = InstallPlacement(
        "p", "ns", [Config(x.resource, x.name, x.group, x.namespace) for x in named], strategy
    )
    return Track(placement, Selection("p", [Group(0, "", list(clusters))], doubt), configs, size)


def orders(states, *tracks, before=None):
    addons = {
        name: addon(state) if isinstance(state, str) else state
        for name, state in zip("abcdefgh", states, strict=False)
    }
    return Planner(NEW, tracks, addons, addons, before or Plan(), True, NOW).orders()


def started(states, *tracks, **options):
    found = orders(states, *tracks, **options)
    return "".join(
        name
        for name, state in zip("abcdefgh", states, strict=False)
        if state in "o-" and not found[name].hold
    )


@pytest.mark.parametrize(
    ("states", "options", "expected"),
    [
        ("oooo", {}, "abcd"),
        ("oooo", {"maxConcurrency": 2}, "ab"),
        ("oooo", {"maxFailures": 0, "size": "25%"}, "a"),
        ("oooP", {"maxConcurrency": 1}, ""),  # One in flight counts, whatever its name.
        ("oooF", {"maxConcurrency": 3}, ""),  # So does a failure.
        ("Fooo", {"maxConcurrency": 2, "maxFailures": 1}, "b"),
        ("Sooo", {"maxConcurrency": 1, "minSuccessTime": "5m"}, ""),
        ("Sooo", {"maxConcurrency": 1, "minSuccessTime": "1m"}, "b"),
        ("Pooo", {"maxConcurrency": 1, "maxFailures": 1, "progressDeadline": "1m"}, "b"),
        ("oooo", {"maxConcurrency": 1, "doubt": Doubt.INCOMPLETE}, ""),
        ("oooo", {"doubt": Doubt.INCOMPLETE}, "abcd"),
        ("oooo", {"doubt": Doubt.OUTDATED}, ""),
        ("oooo", {"configs": {T: ""}}, ""),
        ("oooo", {"minSuccessTime": "soon"}, ""),
    ],
)
def test_who_starts(states, options, expected):
    assert started(states, track("abcd", **options)) == expected


def test_a_cluster_that_a_later_placement_takes_holds_no_slot():
    assert started("Poo", track("abc", maxConcurrency=1), track("a")) == "b"


def test_a_turn_counts_before_its_status_arrives():
    before = Plan(orders={"c": Order(NEW)})
    assert started("ooo", track("abc", maxConcurrency=1), before=before) == "c"


def test_a_doubtful_placement_holds_only_those_that_may_be_its_own():
    edge = NEW | {EDGE: "e"}
    states = [addon("o"), addon((OLD | {EDGE: "e"}, "Completed")), addon("o"), addon("-")]
    for doubt, held in (Doubt.MISSING, "bc"), (Doubt.INCOMPLETE, "bcd"), (None, ""):
        found = orders(states, track("abd"), track("", edge, doubt, [EDGE]))
        assert "".join(sorted(name for name, order in found.items() if order.hold)) == held


def test_a_clusters_own_configs_are_outside_the_rollout():
    current = addon((NEW | {EDGE: "e"}, "Completed"), own=[EDGE])
    found = orders([addon("P"), current], track("ab", NEW | {D: "changed"}, maxConcurrency=1))
    assert not found["b"].hold


def test_a_level_replaces_whole_kinds():
    assert list(overlaid({T: "1", D: "1"}, {EDGE: "2"}).items()) == [(EDGE, "2"), (T, "1")]


@given(st.text("-oPFS", min_size=8, max_size=8), st.integers(1, 8), st.integers(0, 7))
def test_no_more_are_disturbed_than_the_strategy_allows(states, slots, failures):
    starting = len(started(states, track("abcdefgh", maxConcurrency=slots, maxFailures=failures)))
    room = 0 if states.count("F") > failures else max(0, slots - states.count("P") - states.count("F"))
    assert starting == min(room, states.count("o") + states.count("-"))


async def test_the_chain_goes_on_after_errors_until_one_stops_it():
    def raising(error):
        async def reconciler(_):
            raise error

        return reconciler

    chain = map(raising, [MusterError("one"), MusterError("two"), Stop(), MusterError("unreached")])
    with pytest.raises(MusterError, match=r"^one; two$"):
        await run_chain(list(chain), Chain())
