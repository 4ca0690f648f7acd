"""Runs any version of `muster` on a local fleet, through nothing but its command line and kubectl."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.cache import cached
from tests.support.needs import need

ROOT = Path(__file__).parents[2]
CHECKOUT_SOURCE = ROOT / "src"


def source_at(commit):
    """The `src` folder of a commit of this repository."""
    need(shutil.which("git"), "git, to take an earlier version from the history")
    git = ["git", "-C", ROOT]
    found = subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True, text=True)
    if found.returncode != 0:
        pytest.skip(
            f"this checkout lacks the commit {commit[:7]}, as a shallow clone or a source archive does"
            f" ({found.stderr.strip()})"
        )

    def extract(folder):
        archive = subprocess.run([*git, "archive", commit, "src"], stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

    return cached(f"source-{commit}", extract) / "src"


class Fleet:
    """The local fleet in `folder`, run by the version of Muster in `source`."""

    def __init__(self, source, folder, kubectl_path):
        self.source, self.folder, self._kubectl_path = source, folder, kubectl_path
        # PYTHONPATH goes before the installed package, and the fleet's processes inherit it.
        own = {"PYTHONPATH": str(source), "MUSTER_DIR": str(folder), "HOME": str(folder.parent)}
        own["PATH"] = f"{Path(os.environ['MUSTER_HELM']).parent}:{os.environ['PATH']}"
        self._environment = os.environ | own
        self._environment.pop("KUBECONFIG", None)

    @contextmanager
    def running(self, *up_flags, purge):
        try:
            self.muster("up", "--detach", *up_flags)
            yield self
        finally:
            self.muster("down", *(["--purge"] if purge else []))

    def muster(self, *arguments, manifests=(), status=0):
        """`manifests` go to standard input, for `-f -`."""
        self._run([sys.executable, "-m", "muster", *arguments], manifests, status)

    def kubectl(self, server, *arguments, manifests=()):
        kubeconfig = self.folder / f"{server}.kubeconfig"
        return self._run([self._kubectl_path, "--kubeconfig", kubeconfig, *arguments], manifests, 0)

    def get(self, server, *arguments, manifests=()):
        return json.loads(self.kubectl(server, "get", *arguments, "-o", "json", manifests=manifests))

    def _run(self, command, manifests, status):
        done = subprocess.run(
            list(map(str, command)),
            input="\n".join(map(json.dumps, manifests)),
            capture_output=True,
            text=True,
            env=self._environment,
            cwd=self.folder.parent,
        )
        assert done.returncode == status, f"{done.args}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def process_sources(self):
        """The subcommand and source folder of the supervisor, and of each `muster` that it has started."""
        supervisor = (self.folder / "supervisor.lock").read_text().strip()
        processes = [Path("/proc", supervisor)]
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(OSError):  # The process has ended.
                if f"PPid:\t{supervisor}\n" in status.read_text():
                    processes.append(status.parent)
        found = []
        for process in processes:
            python, *arguments = _fields(process / "cmdline")
            if arguments[:2] == ["-m", "muster"]:
                found.append((arguments[2], _imported_source(python, process)))
        return sorted(found)


def _imported_source(python, process):
    """Where Python finds the package, given the environment and working directory of a process."""
    environment = dict(variable.split("=", 1) for variable in _fields(process / "environ"))
    command = [python, "-c", "import muster; print(muster.__file__)"]
    package_file = subprocess.check_output(command, env=environment, cwd=process / "cwd", text=True)
    return Path(package_file.strip()).parents[1]


def _fields(proc_file):
    return os.fsdecode(proc_file.read_bytes()).rstrip("\0").split("\0")
