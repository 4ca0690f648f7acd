"""Which clusters an add-on's rollout updates next, and how the steps of its reconcile handle errors."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.addon_templates.configs import DEPLOYMENT_CONFIG_KIND, TEMPLATE_KIND, ConfigRef, with_overrides
from muster.api.addon import AddOnSpec, AddOnStatus, Config, InstallPlacement, ManagedClusterAddOn
from muster.api.meta import Condition, ObjectMeta
from muster.api.rollout import RolloutStrategy
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.hub.addons.management import ChainState, StopChain, run_chain
from muster.hub.addons.rollout import AddOnRolloutPlanner, Assignment, Assignments, PlacementRollout
from muster.hub.addons.status import with_configs, with_progress
from muster.rollout.engine import RolloutGroup
from muster.scheduling.selection import PlacementSelection, SelectionProblem

T, D, EDGE = (
    ConfigRef(*TEMPLATE_KIND, "", "t"),
    ConfigRef(*DEPLOYMENT_CONFIG_KIND, "ns", "d"),
    ConfigRef(*DEPLOYMENT_CONFIG_KIND, "ns", "edge"),
)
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
        progressing = Condition("Progressing", "False", state[1], "", timestamp(NOW - 100))
        status = with_progress(with_configs(status, state[0], lambda _: 1), progressing)
    return ManagedClusterAddOn(
        ObjectMeta(),
        AddOnSpec([Config(ref.resource, ref.name, ref.group, ref.namespace) for ref in own]),
        status,
    )


def rollout(clusters, configs=NEW, doubt=None, named=(), size="100%", **limits):
    strategy = msgspec.convert(
        {"type": "Progressive", "progressive": limits} if limits else {}, RolloutStrategy
    )
    placement = InstallPlacement(
        "p", "ns", [Config(ref.resource, ref.name, ref.group, ref.namespace) for ref in named], strategy
    )
    return PlacementRollout(
        placement, PlacementSelection("p", [RolloutGroup(0, "", list(clusters))], doubt), configs, size
    )


def assign(states, *rollouts, before=None):
    addons = {
        name: addon(state) if isinstance(state, str) else state
        for name, state in zip("abcdefgh", states, strict=False)
    }
    return AddOnRolloutPlanner(NEW, rollouts, addons, addons, before or Assignments(), True, NOW).assign()


def started(states, *rollouts, **options):
    found = assign(states, *rollouts, **options)
    return "".join(
        name
        for name, state in zip("abcdefgh", states, strict=False)
        if state in "o-" and not found[name].blocker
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
        ("oooo", {"maxConcurrency": 1, "doubt": SelectionProblem.INCOMPLETE}, ""),
        ("oooo", {"doubt": SelectionProblem.INCOMPLETE}, "abcd"),
        ("oooo", {"doubt": SelectionProblem.OUTDATED}, ""),
        ("oooo", {"configs": {T: ""}}, ""),
        ("oooo", {"minSuccessTime": "soon"}, ""),
    ],
)
def test_which_clusters_start(states, options, expected):
    assert started(states, rollout("abcd", **options)) == expected


def test_a_cluster_of_a_later_placement_uses_no_slot():
    assert started("Poo", rollout("abc", maxConcurrency=1), rollout("a")) == "b"


def test_a_started_cluster_uses_a_slot_before_its_status_shows_it():
    before = Assignments(by_cluster={"c": Assignment(NEW)})
    assert started("ooo", rollout("abc", maxConcurrency=1), before=before) == "c"


def test_an_unsettled_placement_blocks_only_the_clusters_that_it_may_configure():
    edge = NEW | {EDGE: "e"}
    states = [addon("o"), addon((OLD | {EDGE: "e"}, "Completed")), addon("o"), addon("-")]
    for doubt, blocked in (SelectionProblem.MISSING, "bc"), (SelectionProblem.INCOMPLETE, "bcd"), (None, ""):
        found = assign(states, rollout("abd"), rollout("", edge, doubt, [EDGE]))
        assert "".join(sorted(name for name, assignment in found.items() if assignment.blocker)) == blocked


def test_a_clusters_own_configs_are_outside_the_rollout():
    current = addon((NEW | {EDGE: "e"}, "Completed"), own=[EDGE])
    found = assign([addon("P"), current], rollout("ab", NEW | {D: "changed"}, maxConcurrency=1))
    assert not found["b"].blocker


def test_an_override_replaces_every_config_of_its_kind():
    assert list(with_overrides({T: "1", D: "1"}, {EDGE: "2"}).items()) == [(EDGE, "2"), (T, "1")]


@given(st.text("-oPFS", min_size=8, max_size=8), st.integers(1, 8), st.integers(0, 7))
def test_no_more_clusters_start_than_the_strategy_allows(states, slots, failures):
    starting = len(started(states, rollout("abcdefgh", maxConcurrency=slots, maxFailures=failures)))
    room = 0 if states.count("F") > failures else max(0, slots - states.count("P") - states.count("F"))
    assert starting == min(room, states.count("o") + states.count("-"))


async def test_the_chain_continues_after_errors_until_a_step_stops_it():
    def raising(error):
        async def step(_):
            raise error

        return step

    chain = map(raising, [MusterError("one"), MusterError("two"), StopChain(), MusterError("unreached")])
    with pytest.raises(MusterError, match=r"^one; two$"):
        await run_chain(list(chain), ChainState())
