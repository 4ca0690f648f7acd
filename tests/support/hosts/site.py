"""A hub and blank hosts on one bridge, driven through an installed `muster` alone."""

import base64
import json
import os
import subprocess
import sys
from contextlib import contextmanager

from muster.sources.programs import KUBERNETES, cache_folder
from tests.support.hosts import cluster, images, packages
from tests.support.hosts.lab import Lab, wait_for
from tests.support.nats import require_nats
from tests.support.needs import need_root

# What the agent, systemd and Python leave by themselves.
_IGNORED_PATHS = ("var/log/journal", "var/log/muster-node", "var/lib/systemd", "var/lib/muster-node/tasks")


class Site:
    def __init__(self, lab, command, folder):
        self.lab, self.command, self.folder = lab, command, folder
        self.files = folder / "shared"  # Hosts see it too.
        inherited = {
            key: value for key, value in os.environ.items() if key not in ("KUBECONFIG", "PYTHONPATH")
        }
        self.environment = inherited | {"MUSTER_DIR": str(folder / "fleet"), "HOME": str(folder)}
        self.environment["XDG_CACHE_HOME"] = str(cache_folder().parent)

    def muster(self, *arguments, status=0, stdin=""):
        """On the hub's machine. Returns all that it prints."""
        options = {"check": False, "stdin": stdin, "env": self.environment, "timeout": 2400}
        done = self.lab.hub.run(self.command, *arguments, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        print(
            f"$ muster {' '.join(map(str, arguments))[:150]}\n{(done.stdout + done.stderr)[:3000]}",
            flush=True,
        )
        return done.stdout + (done.stderr if status else "")

    def get(self, *what):
        done = self.lab.hub.run(self.command, "get", *what, "-o", "json", env=self.environment)
        return json.loads(done.stdout)

    def operations(self):
        made = self.get("operations")["items"]
        return sorted(
            made,
            key=lambda operation: (operation["metadata"]["creationTimestamp"], operation["metadata"]["name"]),
        )

    def nodes(self, *names, containerd=cluster.CONTAINERD, options=()):
        """New hosts, enrolled and Ready. All they have of a cluster is a user's own containerd settings."""
        token = self.lab.hub.run(self.command, "node", "token", env=self.environment).stdout
        hosts = [self.lab.host(name) for name in names]
        for host in hosts:
            host.write("/etc/containerd/config.toml", containerd)
            host.run(
                self.command, "node", "join", "-", "--name", host.name, "--timeout=2m", *options, stdin=token
            )
        for name in names:
            self.await_node(name)
        return hosts

    def package_agent(self):
        """Fetches what the self-contained agent is made of, which the hub's network namespace could not."""
        path = self.folder / "agent.tar.gz"
        subprocess.run(
            [self.command, "node", "package", "-o", path, "--arch", images.ARCHITECTURE],
            env=self.environment,
            check=True,
        )
        return path

    def await_node(self, name, status="True"):
        def reached():
            conditions = self.get("fleetnode", name).get("status", {}).get("conditions", [])
            ready = [condition["status"] for condition in conditions if condition["type"] == "Ready"]
            return ready == [status]

        wait_for(reached, f"the node {name}")

    def bundle(self, version=KUBERNETES, *archives, containerd=None):
        """The options that name a bundle of that version."""
        path = self.files / f"kubernetes-{version}.tar"
        contents = [
            "--binary",
            *cluster.binaries(version, containerd),
            "--cni-plugin",
            *cluster.cni_plugins(),
        ]
        contents += ["--image-archive", *images.archives(version), *archives]
        printed = self.muster("node", "bundle", "--offline", "--version", version, "-o", path, *contents)
        return ["--bundle", path, "--sha256", printed.split()[0]]

    def spec_option(self, name, ignored=(), **spec):
        """The option that gives a cluster the settings that test hosts need."""
        kubeadm = {
            "clusterConfiguration": cluster.CLUSTER,
            "kubeletConfiguration": cluster.KUBELET,
            "kubeProxyConfiguration": cluster.KUBE_PROXY,
            "patches": cluster.PATCHES,
            "ignorePreflightErrors": ignored,
        }
        spec = {"kubeadm": kubeadm, "imageRepository": images.REPOSITORY} | spec
        body = {
            "apiVersion": "fleet.muster.dev/v1alpha1",
            "kind": "KubeadmCluster",
            "metadata": {"name": name},
        }
        path = self.folder / f"{name}.json"
        path.write_text(json.dumps(body | {"spec": spec}))
        return ["-f", path]

    def kubectl(self, kubeconfig, *arguments):
        command = [packages.kubernetes() / "kubectl", f"--kubeconfig={kubeconfig}", *arguments]
        return self.lab.hub.run(*command, env=self.environment).stdout

    def on_hub(self, *arguments):
        return self.kubectl(self.folder / "fleet/hub.kubeconfig", *arguments)

    def edit(self, name, spec):
        self.on_hub("patch", "kubeadmcluster", name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def secret_values(self, namespace, *keys):
        """The longest word of each matching value. In a kubeconfig, that is a key or certificate."""
        secrets = json.loads(self.on_hub("get", "secrets", "-n", namespace, "-o", "json"))["items"]
        values = [secret["data"][key] for secret in secrets for key in keys if key in secret.get("data", {})]
        return [max(base64.b64decode(value).decode().split(), key=len) for value in values]

    def print_diagnostics(self):
        for operation in self.operations()[-1:]:
            logs = ["operation", "logs", operation["metadata"]["name"]]
            print(self.lab.hub.run(self.command, *logs, env=self.environment, check=False).stdout[-12000:])
        for host in self.lab.hosts:
            print(f"--- {host.name}\n{host.journal(40) if host.pid else 'is down'}")
        print((self.folder / "fleet/logs/hub.log").read_text()[-4000:])


@contextmanager
def running_site(installed, folder, bare=False):
    """`installed` is the bin folder of an environment. Unless they are `bare`, the hosts get it with its Python."""
    need_root()
    require_nats()
    (folder / "shared").mkdir()
    with Lab(folder, [] if bare else [installed.parent, sys.base_prefix, folder / "shared"]) as lab:
        site = Site(lab, installed / "muster", folder)
        try:
            site.muster(
                "up", "--detach", "--clusters=0", "--listen=0.0.0.0", f"--advertise={lab.hub.address}"
            )
            try:
                yield site
            except BaseException:
                site.print_diagnostics()
                raise
        finally:
            site.muster("down", "--purge")
            for path in site.files.rglob("*.tar"):
                path.unlink()


def assert_clean(host, blank, ignoring="\0"):
    now = state_of(host)
    now["files"] = sorted(
        {
            *(file for file in now["files"] if ignoring not in file),
            *(file for file in blank["files"] if ignoring in file),
        }
    )
    for part in blank:
        assert now[part] == blank[part], f"{host.name}'s {part}: {sorted({*now[part]} ^ {*blank[part]})[:30]}"


def state_of(host):
    """All that a cluster could leave behind."""
    folders = [host.root / name for name in ("etc", "opt", "root", "var")] + [
        host.folder / "local",
        host.folder / "upper",
    ]
    paths = {path for folder in folders for path in folder.rglob("*")}
    ignored = [host.root / name for name in _IGNORED_PATHS]
    mounts = host.run("cat", "/proc/1/mountinfo").stdout.splitlines()
    rules = host.run("iptables-save").stdout.splitlines()
    return {
        "files": sorted(
            str(path.relative_to(host.folder)) for path in paths if not any(map(path.is_relative_to, ignored))
        ),
        "containerd": host.path("/etc/containerd/config.toml").read_text(),
        "hosts": host.path("/etc/hosts").read_text(),
        "processes": sorted(set(host.run("ps", "-e", "-o", "comm=").stdout.split())),
        "mounts": sorted(line.split()[4] for line in mounts if not line.split()[4].startswith("/run/netns")),
        "links": [
            line.split()[1].partition("@")[0] for line in host.run("ip", "-o", "link").stdout.splitlines()
        ],
        "namespaces": host.run("ip", "netns").stdout,
        "routes": host.run("ip", "route").stdout,
        "rules": [line for line in rules if line.startswith("-A") or " - [" in line],
    }
