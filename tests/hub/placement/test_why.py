"""`muster why`, as a user runs it."""

import asyncio
import sys
from asyncio.subprocess import PIPE

import pytest

from muster.api.placement import PLACEMENTS
from tests.scheduling.specs import add_on, built_in, exact, labelled, taint


@pytest.fixture
def why(hub_plane):
    async def run(*arguments):
        """The exit code, and the lines of both streams with their spacing evened out."""
        command = sys.executable, "-m", "muster", "why", "--kubeconfig", hub_plane.kubeconfig, *arguments
        process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
        output = b"".join(await process.communicate()).decode()
        return process.returncode, [" ".join(line.split()) for line in output.splitlines()]

    return run


async def test_why_agrees_with_the_decisions_and_gives_each_cluster_its_cause(site, why):
    name, (a, b, c, d) = site.namespace, map(site.full, "abcd")
    await site.join("a", "b", env="prod")
    await site.join("c", env="test")
    await site.join("d", env="prod", taints=[taint()])
    await site.score("b", 40)
    policy = exact(built_in("Steady"), built_in("Balance"), add_on(5))
    await site.place(name, numberOfClusters=1, predicates=labelled(env="prod"), prioritizerPolicy=policy)
    await site.settles_on("b", name)

    code, lines = await why(name)
    assert code == 0
    assert lines[0] == f"Placement {name}/{name}: All cluster decisions scheduled"
    assert [line for line in lines if line.startswith(name)] == [
        f"{b} yes 1 400 in decision group 0",
        f"{a} no 2 100 outranked: numberOfClusters is 1",
        f"{c} no - - predicates[0]: label env is 'test', but must be 'prod'",
        f"{d} no - - its taint gpu:NoSelect is not tolerated",
    ]
    code, lines = await why(name, b, "-n", name)
    assert code == 0
    assert lines[-6:] == [
        "Rank: 1",
        "Score: 400",
        "PRIORITIZER SCORE WEIGHT POINTS",
        "Steady 100 1 100",
        "Balance 100 1 100",
        "AddOn/load/free 40 5 200",
    ]
    [decision] = await site.decisions(name)
    assert decision.status.decisions[0].score == 400


async def test_why_names_what_it_cannot_find(idle_site, why):
    site, name = idle_site, idle_site.namespace
    assert await why(name) == (1, [f"muster: there is no Placement {name}; see `muster get placements`"])
    await site.place(name)
    assert await why(name, "nowhere") == (
        1,
        ["muster: there is no cluster nowhere; see `muster get clusters`"],
    )
    twin = await site.hub.create(PLACEMENTS, PLACEMENTS.body(name, "default", spec={}))
    result = await why(name)
    await site.hub.delete(PLACEMENTS, twin)
    assert result == (
        2,
        [f"muster: several namespaces have a Placement {name} (default, {name}); choose one with -n"],
    )
