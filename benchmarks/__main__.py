"""Measures Muster, a bare client and, if OCM_BIN is set, OCM, each on fresh servers."""

import argparse
import asyncio
import math
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks.programs import Muster, Ocm, Programs
from benchmarks.rig import NotDone, Rig
from benchmarks.rows import LIMIT, MUSTER, OCM, ROWS, SIDES, SUITES, Row, Suite
from benchmarks.table import render, spell
from muster.errors import MusterError, UsageError

ROW_SECONDS = 900


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--side", action="append", choices=SIDES, help="measure only this; repeatable")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    parser.add_argument("--runs", type=int, default=1, help="report the mean of so many (default: 1)")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if not 0 < options.scale < math.inf or options.runs < 1:
        parser.error("--scale and --runs must be positive")
    return options


def choose_sides(named: list[str] | None) -> dict[str, Programs | None]:
    sides: dict[str, Programs | None] = {MUSTER: Muster(), LIMIT: None}
    if ocm := Ocm.from_environment():
        sides[OCM] = ocm
    elif named is None:
        print("OCM_BIN is not set, so OCM is left out.", file=sys.stderr)
    elif OCM in named:
        raise UsageError("--side ocm needs OCM_BIN, a folder that holds OCM's programs")
    return {side: programs for side, programs in sides.items() if side in (named or SIDES)}


async def measure(
    suite: Suite, rows: list[Row], side: str, programs: Programs | None, scale: float
) -> dict[str, float]:
    rig = Rig(Path(tempfile.mkdtemp(prefix="muster-bench-")), programs, scale)
    figures, step = {}, "start"
    try:
        async with suite.servers(rig):
            for row in rows:
                step = row.name
                async with asyncio.timeout(ROW_SECONDS * max(1, scale)):
                    await rig.settle()
                    before = rig.cpu_seconds()
                    figures[step] = await row.measure(rig)
                used = [f"{part} CPU {now - before[part]:.1f} s" for part, now in rig.cpu_seconds().items()]
                print(f"{step}, {side}: {spell(row, figures[step])}", *used, sep="; ", file=sys.stderr)
    except (MusterError, TimeoutError, AssertionError) as error:
        cause = str(error) or "not done in time"
        raise NotDone(f"{step}, {side}: {cause}\nThe logs are in {rig.folder}") from None
    shutil.rmtree(rig.folder)
    return figures


async def run(options: argparse.Namespace) -> str:
    names, sides = options.rows or list(ROWS), choose_sides(options.side)
    samples: dict[str, dict[str, list[float]]] = {name: {} for name in ROWS}
    for suite in SUITES * options.runs:
        for side, programs in sides.items():
            if rows := suite.needed(names, side):
                for name, figure in (await measure(suite, rows, side, programs, options.scale)).items():
                    samples[name].setdefault(side, []).append(figure)
    means = {
        name: {side: statistics.mean(each) for side, each in row.items()} for name, row in samples.items()
    }
    # The targets are for the full sizes.
    return render([row for row in ROWS.values() if row.name in names], means, judge=options.scale == 1)


if __name__ == "__main__":
    try:
        print(uvloop.run(run(parse())))
    except MusterError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
