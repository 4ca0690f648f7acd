"""Measures Muster, a bare client and, if OCM_BIN is set, OCM, each on fresh servers."""

import argparse
import asyncio
import math
import statistics
import sys
from itertools import product
from pathlib import Path

import uvloop

from benchmarks import network
from benchmarks.chart import draw
from benchmarks.programs import Muster, Ocm, Programs
from benchmarks.rig import Rig, temporary_rig
from benchmarks.rows import LIMIT, MUSTER, OCM, ROWS, SIDES, SUITES, Row, Suite
from benchmarks.table import render, requests, spell
from benchmarks.webhooks import OcmWithWebhooks
from muster.errors import MusterError, UsageError
from muster.sources.programs import programs_folder

ROW_SECONDS = 900


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--side", action="append", choices=SIDES, help="measure only this; repeatable")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    parser.add_argument(
        "--runs", type=int, default=3, help="report the median and range of so many (default: 3)"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the results there, as SVG")
    parser.add_argument("--no-webhooks", action="store_true", help="let OCM's writes pass no admission")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if not 0 < options.scale < math.inf or options.runs < 1:
        parser.error("--scale and --runs must be positive")
    return options


def choose_sides(named: list[str] | None, webhooks: bool = False) -> dict[str, Programs | None]:
    sides: dict[str, Programs | None] = {MUSTER: Muster(), LIMIT: None}
    if ocm := Ocm.from_environment():
        sides[OCM] = with_webhooks(ocm) if webhooks and OCM in (named or SIDES) else ocm
    elif named is None:
        print("OCM_BIN is not set, so OCM is left out.", file=sys.stderr)
    elif OCM in named:
        raise UsageError("--side ocm needs OCM_BIN, a folder that holds OCM's programs")
    return {side: programs for side, programs in sides.items() if side in (named or SIDES)}


def with_webhooks(ocm: Ocm) -> Ocm:
    programs_folder()  # Nothing can be fetched from inside.
    if network.enter_private():
        return OcmWithWebhooks(ocm.programs)
    print(f"`{' '.join(network.UNSHARE)}` fails here, so OCM runs without its webhooks.", file=sys.stderr)
    return ocm


async def measure(
    suite: Suite, rows: list[Row], side: str, programs: Programs | None, scale: float
) -> dict[tuple[str, str], float]:
    """The figures, by row and by side or by its `requests` key."""
    figures = {}
    with temporary_rig(programs, scale) as rig:
        async with suite.servers(rig):
            await rig.settle()
            for row in rows:
                try:
                    async with asyncio.timeout(ROW_SECONDS * max(1, scale)):
                        figures |= await measure_row(rig, row, side)
                except Exception as error:
                    error.add_note(f"{row.name}, {side}")
                    raise
    return figures


async def measure_row(rig: Rig, row: Row, side: str) -> dict[tuple[str, str], float]:
    served = await rig.requests() if row.objects else 0
    before, processes = rig.cpu_seconds(), rig.process_ids()
    figures = {(row.name, side): await row.measure(rig)}
    used = [f"{part} CPU {now - before[part]:.1f} s" for part, now in rig.cpu_seconds().items()]
    used = used if processes == rig.process_ids() else []  # A restarted process counts from nothing.
    print(f"{row.name}, {side}: {spell(row, figures[row.name, side])}", *used, sep="; ", file=sys.stderr)
    await rig.settle()  # Requests that follow the end of the timing count too.
    if row.objects:
        figures[row.name, requests(side)] = (await rig.requests() - served) / rig.sized(row.objects)
    return figures


async def run(options: argparse.Namespace) -> str:
    names, sides = options.rows or list(ROWS), choose_sides(options.side, not options.no_webhooks)
    samples: dict[str, dict[str, list[float]]] = {name: {} for name in ROWS}
    for number, suite in product(range(options.runs), SUITES):
        # The machine's speed drifts, which must not favour one side.
        for side, programs in list(sides.items())[:: -1 if number % 2 else 1]:
            if rows := suite.needed(names, side):
                for (name, key), figure in (
                    await measure(suite, rows, side, programs, options.scale)
                ).items():
                    samples[name].setdefault(key, []).append(figure)
    asked = [row for row in ROWS.values() if row.name in names]
    if options.chart:
        options.chart.write_text(
            draw(
                asked,
                {name: {k: statistics.median(v) for k, v in row.items()} for name, row in samples.items()},
            )
        )
    return render(asked, samples, judge=options.scale == 1)  # The targets are for the full sizes.


if __name__ == "__main__":
    try:
        print(uvloop.run(run(parse())))
    except MusterError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
