"""Long runs of the fault test, or with --churn of edits alone while the processes' sizes are followed."""

import argparse
import logging
import shutil
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import uvloop

from benchmarks.metrics import total
from benchmarks.table import markdown
from muster.sources.programs import programs_folder
from tests.faults.trial import trial

ROUND = 25
CHURN_ROUND_SECONDS = 30
# For each gauge: its unit, and by how much it may rise besides 5%.
GAUGES = {"process_resident_memory_bytes": (2**20, 1), "muster_tasks": (1, 5), "process_open_fds": (1, 5)}


async def strike(run, faults):
    while (done := run.faults.counts.total()) < faults:
        await run.round(min(ROUND, faults - done))
        print(
            f"{time.strftime('%X')} {run.faults.counts.total()} faults, {run.edits.count} edits", flush=True
        )


async def churn(run, minutes):
    samples, end = defaultdict(list), time.monotonic() + 60 * minutes
    while time.monotonic() < end:
        await run.round(seconds=CHURN_ROUND_SECONDS)
        for process, port in run.world.health.items():
            text = await port.get("/metrics")
            for gauge, (unit, _) in GAUGES.items():
                samples[process, gauge].append(total(text, gauge) / unit)
    lines = []
    for (process, gauge), values in samples.items():
        size = max(1, len(values) // 4)
        early, late = statistics.median(values[size : 2 * size] or values), statistics.median(values[-size:])
        flat = late <= early * 1.05 + GAUGES[gauge][1]
        lines.append([process, gauge, f"{early:.1f}", f"{late:.1f}", "yes" if flat else "no"])
    print(markdown(["Process", "Gauge", "Second quarter", "Last quarter", "Flat"], lines))
    assert all(line[-1] == "yes" for line in lines), "something grows"


async def run_all(options, programs):
    counts, edits = Counter(), 0
    for seed in options.seeds or ([1] if options.churn else [1, 2, 3, 4]):
        folder = Path(tempfile.mkdtemp(prefix="muster-faults-"))
        print(f"Seed {seed}. After a failure, the logs stay in {folder}", flush=True)
        async with trial(programs, folder, seed) as run:
            await (churn(run, options.churn) if options.churn else strike(run, options.faults))
        counts, edits = counts + run.faults.counts, edits + run.edits.count
        shutil.rmtree(folder)
    print(
        f"Nothing was lost, recreated or leaked in {edits} edits and {counts.total()} faults: {dict(counts)}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", help="a run for each (default: 1 to 4; with --churn, 1)"
    )
    parser.add_argument("--faults", type=int, default=250, help="for each seed (default: 250)")
    parser.add_argument("--churn", type=float, metavar="MINUTES")
    logging.disable(logging.WARNING)  # This process's own retries.
    uvloop.run(run_all(parser.parse_args(), programs_folder()))
