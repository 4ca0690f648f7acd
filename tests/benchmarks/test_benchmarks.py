"""The benchmarks still run. No figure is judged."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks.chart import draw
from benchmarks.rows import LIMIT, MUSTER, OCM, ROWS, SUITES
from benchmarks.table import render, requests


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
def test_a_tiny_run_measures_every_row_of_muster(pytestconfig):
    unscaled = "up", "hub-kill", "agent-kill"
    names = [name for name in ROWS if name not in unscaled]
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--side",
        "muster",
        "--scale",
        "0.01",
        "--runs",
        "1",
        *names,
    ]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    cells = [line.split("|") for line in done.stdout.splitlines()[2:]]
    assert [row[1].strip() for row in cells if row[2].strip()] == names


@pytest.mark.parametrize(
    ("asked", "side", "run"),
    [
        (["deliver"], MUSTER, ["deliver"]),
        (["replace"], MUSTER, ["accept", "place", "replace"]),
        (["fan-out"], LIMIT, ["accept", "place", "fan-out"]),
        (["replace"], LIMIT, []),
        (["help"], MUSTER, ["help"]),
        (["help"], OCM, []),
    ],
)
def test_a_row_brings_along_the_rows_that_it_stands_on(asked, side, run):
    assert [row.name for suite in SUITES for row in suite.needed(asked, side)] == run


@pytest.mark.parametrize(
    ("name", "figures", "line"),
    [
        (
            "burst",
            {MUSTER: [10], LIMIT: [8], OCM: [20]},
            "10.0 s | 8.0 s | 20.0 s | 1.25 | 0.50 | yes | 0.6 | yes",
        ),
        (
            "burst",
            {MUSTER: [14], LIMIT: [8], OCM: [20]},
            "14.0 s | 8.0 s | 20.0 s | 1.75 | 0.70 | yes | 0.6 | no",
        ),
        ("burst", {MUSTER: [10], LIMIT: [8]}, "10.0 s | 8.0 s |  | 1.25 |  |  | 0.6 | "),
        ("help", {MUSTER: [0.4]}, "400.0 ms |  |  |  |  |  | 0.3 s | no"),
        (
            "burst",
            {MUSTER: [5, 12, 6], OCM: [10, 15, 20]},
            "6.0 s (5.0 s to 12.0 s) |  | 15.0 s (10.0 s to 20.0 s) |  | 0.50 (0.30 to 0.80) | no | 0.6 | in 2 of 3",
        ),
    ],
)
def test_the_table_judges_only_what_was_measured(name, figures, line):
    assert render([ROWS[name]], {name: figures}, judge=True).splitlines()[2] == f"| {name} | {line} |  |"


def test_requests_are_shown_by_side_and_the_chart_is_to_scale():
    figures = {"burst": {MUSTER: 5, OCM: 20, requests(MUSTER): 8, requests(OCM): 12.5}, "help": {MUSTER: 0.1}}
    rows = [ROWS["burst"], ROWS["help"]]
    runs = {name: {key: [figure] for key, figure in row.items()} for name, row in figures.items()}
    assert render(rows, runs, judge=True).splitlines()[2].endswith("| 8.0 / - / 12.5 |")
    _, theirs, ours, _ = (
        float(x.get("width")) for x in ElementTree.fromstring(draw(rows, figures)).findall("{*}rect")
    )
    assert ours == theirs / 4
