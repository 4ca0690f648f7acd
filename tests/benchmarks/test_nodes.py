import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.usefixtures("programs")
def test_a_tiny_run_measures_every_line(pytestconfig):
    command = [sys.executable, "-m", "benchmarks.nodes", "--trips=2", "--nodes=3", "--rest=1"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split("|")[2].strip()[0].isdigit() for line in done.stdout.splitlines()[2:]] == [True] * 8
