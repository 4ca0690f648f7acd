"""These tests drive the command as installed from a wheel, outside the checkout."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from muster.install.cluster_rbac import rule
from muster.install.process_rbac import WRITE
from muster.kube import kubeconfig
from muster.kube.client import Client

ROOT = Path(__file__).parents[2]


class Fleet:
    def __init__(self, command, kubectl, folder):
        self.command, self._kubectl, self.folder = command, kubectl, folder
        inherited = {
            key: value for key, value in os.environ.items() if key not in ("KUBECONFIG", "PYTHONPATH")
        }
        self.environment = inherited | {"MUSTER_DIR": str(folder), "HOME": str(folder.parent)}

    def run(self, *arguments, status=0, stdin=""):
        command = [self.command, *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=self.environment, cwd=self.folder.parent
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def start(self, *arguments):
        command = [self.command, *map(str, arguments)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=self.environment
        )

    def apply(self, name, manifests, *arguments, status=0):
        return self.run(
            "apply", name, "-f", "-", *arguments, status=status, stdin="\n".join(map(json.dumps, manifests))
        )

    def kubectl(self, plane, *arguments):
        command = [self._kubectl, f"--kubeconfig={self.kubeconfig(plane)}", *arguments]
        return subprocess.run(
            command, capture_output=True, text=True, check=True, env=self.environment
        ).stdout

    def limit_agent(self, plane):
        """A local agent may write any kind. This leaves it an operator's usual rights, and `custom_kind`."""
        patch = json.dumps({"rules": [rule("*", "widgets", WRITE)]})
        self.kubectl(
            plane, "patch", "clusterrole", "open-cluster-management:muster-work:any-kind", "-p", patch
        )

    def description(self):
        return json.loads((self.folder / "fleet.json").read_text())

    def kubeconfig(self, plane):
        return self.folder / f"{plane}.kubeconfig"

    def client(self, plane):
        return Client(kubeconfig.load([self.kubeconfig(plane)]))

    @property
    def supervisor(self):
        return int((self.folder / "supervisor.lock").read_text())

    def children(self):
        """The supervisor's children, by the names of their logs."""
        found = {}
        for status in Path("/proc").glob("[0-9]*/status"):
            try:
                if f"PPid:\t{self.supervisor}\n" in status.read_text():
                    found[(status.parent / "fd" / "1").readlink().stem] = int(status.parent.name)
            except OSError:  # It has ended meanwhile.
                continue
        return found


@pytest.fixture(scope="session")
def installed(programs, tmp_path_factory, worker_id):
    """A new environment's bin folder, which the processes of one run share."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "installed"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "env/bin/muster").exists():
            build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT]
            subprocess.run(build, check=True)
            subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
            install = [folder / "env/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
            subprocess.run([*install, *folder.glob("*.whl")], check=True)
    return folder / "env" / "bin"


@pytest.fixture(scope="module")
def fleet(installed, kubectl_path, tmp_path_factory):
    """A running fleet of two clusters, for the tests of one module."""
    fleet = Fleet(installed / "muster", kubectl_path, tmp_path_factory.mktemp("e2e") / "my fleet")
    try:
        assert "pods stay Pending" in fleet.run("up", "--detach").stdout
        for plane in ("cluster1", "cluster2"):
            fleet.limit_agent(plane)
        yield fleet
    finally:
        fleet.run("down", "--purge")
