"""Runs a command in cgroups of its own until standard input closes, then ends it and removes them.

It is a separate process so that a test run which is killed leaves nothing behind either.
"""

import os
import select
import subprocess
import sys
import time
from pathlib import Path


def own_cgroups():
    """This process's folder in each mounted hierarchy."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {frozenset(filter(None, controllers.split(","))): path for _, controllers, path in lines}
    for _, point, kind, options, *_ in map(str.split, Path("/proc/self/mounts").read_text().splitlines()):
        for controllers, path in paths.items():
            if kind == ("cgroup" if controllers else "cgroup2") and controllers <= set(options.split(",")):
                yield Path(point + path)


def make(folder):
    folder.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):  # No process can enter until they are set.
        if (folder / name).exists() and (folder.parent / name).exists():
            (folder / name).write_text((folder.parent / name).read_text())
    if (folder / "cpu.shares").exists():  # By default a whole control plane would weigh as one process.
        (folder / "cpu.shares").write_text("4096")


def remove(folder):
    deadline = time.monotonic() + 60
    while folder.exists():
        try:
            for path, _, _ in os.walk(folder, topdown=False):
                Path(path).rmdir()
        except OSError:  # Its processes are still dying.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def main(name, *command):
    folders = [parent / name for parent in own_cgroups()]

    def enter():
        for folder in folders:
            (folder / "cgroup.procs").write_text("0")

    try:
        for folder in folders:
            make(folder)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, preexec_fn=enter)
        try:
            print(child.pid, flush=True)
            select.select([sys.stdin, os.pidfd_open(child.pid)], [], [])
        finally:
            child.kill()
            child.wait()
    finally:
        for folder in folders:
            remove(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
