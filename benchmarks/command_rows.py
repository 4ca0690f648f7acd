"""The rows that time the muster command."""

import json
import os
import statistics
import subprocess
import time

from benchmarks.programs import MUSTER
from benchmarks.rig import Rig, require
from muster.api.cluster import AVAILABLE

LOCAL_CLUSTERS = 2  # What `muster up` starts by default.


async def warm_up(rig: Rig) -> float:
    """Resumes a fleet that has been up before."""
    try:
        _muster(rig, "up", "--detach")
        _muster(rig, "down")
        elapsed, _ = _muster(rig, "up", "--detach")
        clusters = json.loads(_muster(rig, "get", "clusters", "-o", "json")[1])["items"]
    finally:
        _muster(rig, "down")
    conditions = [condition for cluster in clusters for condition in cluster["status"]["conditions"]]
    states = [condition["status"] for condition in conditions if condition["type"] == AVAILABLE]
    require(states == ["True"] * LOCAL_CLUSTERS, "not every cluster is Available")
    return elapsed


async def show_help(rig: Rig) -> float:
    runs = [_muster(rig, "--help") for _ in range(rig.sized(20))]
    require(all(output.startswith("usage: muster") for _, output in runs), "no help was printed")
    return statistics.median(elapsed for elapsed, _ in runs)


def _muster(rig: Rig, *arguments: str) -> tuple[float, str]:
    environment = os.environ | {"MUSTER_DIR": str(rig.folder / "fleet"), "KUBECONFIG": ""}
    began = time.perf_counter()
    done = subprocess.run([MUSTER, *arguments], env=environment, capture_output=True, text=True)
    require(done.returncode == 0, f"muster {arguments[0]} failed: {done.stderr.strip()}")
    return time.perf_counter() - began, done.stdout
