"""Long runs of the model test."""

import argparse
import logging
import os
import shutil
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import uvloop

from muster.clock import using
from muster.local.children import stop_all
from muster.local.controlplane import Etcd
from muster.local.ports import free_port
from muster.sources.programs import programs_folder
from tests.model.trial import STEPS_PER_RELEASE, trial
from tests.model.weakened import SAFEGUARDS
from tests.support.clock import MovableClock

ROUNDS_PER_LINE = 4


async def run_all(options, etcd, folder):
    async with trial(etcd, folder, options.seed, options.releases) as run:
        started, batch = time.monotonic(), ROUNDS_PER_LINE * STEPS_PER_RELEASE * options.releases
        while (done := run.steps.counts.total()) < options.steps:
            await run.run(min(done + batch, options.steps))
            print(f"{run.steps.counts.total()} steps in {time.monotonic() - started:.0f} s", flush=True)
    print(f"No violation in {options.steps} steps: {dict(run.steps.counts.most_common())}")
    print(f"Refused, and not counted: {dict(run.steps.refused.most_common())}")
    print(f"Seen at the quiet points: {dict(sorted(run.reached.items()))}")


def main(options):
    folder, port = Path(tempfile.mkdtemp(prefix="muster-model-")), free_port()
    print(f"Seed {options.seed}. After a failure, the logs stay in {folder}", flush=True)
    os.environ |= {"GOGC": "400", "GOMEMLIMIT": "1GiB"}  # Go's servers then spend less on collecting garbage.
    etcd = Etcd(programs_folder(), folder, port, free_port([port]))
    etcd.child.start()
    try:
        with using(MovableClock()), SAFEGUARDS.get(options.without, nullcontext)():
            uvloop.run(run_all(options, etcd, folder))
    finally:
        stop_all([etcd.child], grace_seconds=0)
        shutil.rmtree(folder / "etcd", ignore_errors=True)
    shutil.rmtree(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.model", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=2000, help="(default: 2000)")
    parser.add_argument("--releases", type=int, default=10, help="how many run side by side (default: 10)")
    parser.add_argument("--without", choices=SAFEGUARDS, help="take this safeguard out")
    logging.disable(logging.WARNING)  # The failures that the steps cause on purpose.
    # uvloop logs this for a TLS connection that a restart has cut.
    logging.getLogger("asyncio").addFilter(lambda record: "error on SSL protocol" not in record.getMessage())
    main(parser.parse_args())
