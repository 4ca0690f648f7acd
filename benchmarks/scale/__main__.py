"""Measures one hub with a large fleet of simulated clusters and with a tenth of it, and one agent with many works."""

import argparse
import os
import sys
from dataclasses import asdict

import uvloop

from benchmarks.programs import Muster
from benchmarks.rig import temporary_rig
from benchmarks.scale import agent, hub
from benchmarks.table import markdown
from muster.errors import MusterError
from muster.runtime import logs
from muster.runtime.process import raise_file_limit

# For each figure: its title, its format, and the most that it may be.
HUB_LINES = {
    "peak_mebibytes": ("Peak resident memory", "{:.0f} MiB", 600),
    "rest_writes": ("Writes at rest", "{:.0f}", 0),
    "rest_cores": ("CPU at rest", "{:.2%}", None),
    "start_cpu_seconds": ("CPU for a restart", "{:.1f} s", None),
    "clusters_handled": ("Restart, until clusters and leases are handled", "{:.1f} s", 20),
    "all_handled": ("Restart, until everything is", "{:.1f} s", 90),
    "converged": ("kill -9 of the API server, until all has converged", "{:.1f} s", 120),
    "heartbeat_milliseconds": ("API server's CPU for one heartbeat", "{:.2f} ms", None),
    "staged_seconds": ("A staged release", "{:.1f} s", None),
    "server_mebibytes": ("API server's resident memory at rest", "{:.0f} MiB", None),
    "server_cores": ("API server's CPU at rest", "{:.0%}", None),
}
MAX_GROWTH: dict[str, float] = dict.fromkeys(
    ["peak_mebibytes", "rest_cores", "start_cpu_seconds", "staged_seconds"], 12
)
MAX_GROWTH |= {"heartbeat_milliseconds": 1.3}
SMALLEST = 100  # Each region must have enough clusters for a placement.


async def hub_table(sizes: list[int], rest_seconds: float) -> str:
    results = []
    for size in sizes:
        with temporary_rig(None) as rig:
            results.append(asdict(await hub.measure(rig, size, rest_seconds)))
            print(f"{size} clusters: {results[-1]}", file=sys.stderr)
    lines = []
    for name, (title, form, most) in HUB_LINES.items():
        figures, target = [result[name] for result in results], "" if most is None else form.format(most)
        grown = (
            f"{figures[-1] / figures[0]:.1f}" if name in MAX_GROWTH and len(sizes) > 1 and figures[0] else ""
        )
        lines.append([title, *map(form.format, figures), target, grown, str(MAX_GROWTH.get(name, ""))])
    return markdown(["Hub", *(f"{size:,} clusters" for size in sizes), "Target", "Growth", "Target"], lines)


async def agent_table(works: int) -> str:
    with temporary_rig(Muster()) as rig:
        peaks = await agent.measure(rig, works)
    headings = [
        f"Agent with {works:,} works",
        "Alone",
        f"Among {works * agent.UNRELATED_PER_WORK:,} other objects",
    ]
    return markdown(headings, [["Peak resident memory", *(f"{peak:.0f} MiB" for peak in peaks)]])


async def run() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--clusters", type=int, nargs="*", default=[200, 2000], help="the fleets' sizes")
    parser.add_argument("--works", type=int, default=5000, help="the agent's works; 0 leaves it out")
    parser.add_argument("--rest", type=float, default=hub.REST_SECONDS, help="the seconds at rest")
    options = parser.parse_args()
    if min(options.clusters, default=SMALLEST) < SMALLEST or options.works < 0 or options.rest <= 0:
        parser.error(f"a fleet needs at least {SMALLEST} clusters, and no number may be negative")
    os.environ.setdefault("GOMEMLIMIT", "5GiB")  # Go would let the API server grow to twice what it needs.
    raise_file_limit()
    logs.configure("error")  # Thousands of heartbeats fail while the API server is down.
    if options.clusters:
        print(await hub_table(options.clusters, options.rest), end="\n\n", flush=True)
    if options.works:
        print(await agent_table(options.works))


if __name__ == "__main__":
    try:
        uvloop.run(run())
    except MusterError as error:
        sys.exit(f"error: {error}")
