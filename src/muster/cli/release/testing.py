"""test."""

from muster.cli.cluster_results import ClusterResults
from muster.cli.options import Commands, command, option, seconds
from muster.cli.output import say
from muster.cli.release.flags import ClusterOptions, ReleaseOptions
from muster.text import counted


def register(commands: Commands) -> None:
    command(commands, "test", run_tests, "muster test shop\nmuster test shop -l env=staging")


class TestOptions(ClusterOptions, ReleaseOptions):
    timeout: float | None = option(
        "--timeout",
        type=seconds,
        metavar="TIME",
        help="how long each test may take (default: the release's deadline)",
    )


async def run_tests(options: TestOptions) -> None:
    """Run a release's test hooks on its clusters, and exit with 1 if one fails.

    The result changes nothing in the release. To make a rollout depend on the tests, use `apply --test`.
    """
    from muster.admin.cluster_selection import selected_names
    from muster.admin.releases import chart_tests, control
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        release = await control.get(hub, options.name, options.release_namespace)
        tests = await chart_tests.find_tests(
            hub, release, await selected_names(hub, options.clusters, options.selector)
        )
        if not tests:
            return say(f"{release.name} has no tests.")
        say(f"Testing {release.name} on {counted(len(tests), 'cluster')}")
        tally = ClusterResults(len(tests), "passed")
        await chart_tests.run_tests(hub, release, tests, options.timeout, tally.add)
    tally.conclude(f"the tests of {release.name} fail on")
