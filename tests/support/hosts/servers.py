"""Where nodes download from: a real registry and a web server, both on loopback."""

import hashlib
import json
import socket
import subprocess
import tarfile
import threading
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from muster.local.ports import free_port
from tests.support import debian
from tests.support.hosts.lab import wait_for


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder):
    """Yields its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def publish(folder, programs, plugins):
    """Lays programs out as their projects' releases do. Returns the paths that `packages.downloads` needs."""
    by_name = {program.name: program for program in programs}
    folder.mkdir(exist_ok=True)

    def sums(name, file, alone=False):
        digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
        (folder / file).write_text(digest if alone else f"{digest}  {name}\n")

    for name in ("kubeadm", "kubelet", "kubectl", "runc"):
        (folder / name).symlink_to(by_name.pop(name))
        sums(name, "runc.sha256sum" if name == "runc" else f"{name}.sha256", alone=name != "runc")
    for name, files, suffix in (("containerd", by_name.values(), "sha256sum"), ("cni", plugins, "sha256")):
        with tarfile.open(folder / f"{name}.tgz", "w:gz", compresslevel=0) as tar:
            for file in files:
                tar.add(file, f"bin/{file.name}")
        sums(f"{name}.tgz", f"{name}.tgz.{suffix}")
    return {"kubernetes": "{name}", "runc": "runc", "containerd": "containerd.tgz", "cniPlugins": "cni.tgz"}


@contextmanager
def registry(folder, **more):
    """Yields its port. `more` are further sections of its configuration."""
    port = free_port()
    folder.mkdir()
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}} | more
    (folder / "config.yml").write_text(json.dumps(settings | {"http": {"addr": f"127.0.0.1:{port}"}}))
    command = [debian.program("docker-registry", "docker-registry"), "serve", folder / "config.yml"]

    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            wait_for(answers, "the registry")
            yield port
        finally:
            server.kill()


def push(port, archive, path):
    """The archive's image goes under that path, with its last name and its tag. CoreDNS has a folder, as upstream."""
    with tarfile.open(archive) as tar:
        entry = json.load(tar.extractfile("index.json"))["manifests"][0]
        name, _, tag = entry["annotations"]["io.containerd.image.name"].rpartition("/")[2].partition(":")
        base = f"http://127.0.0.1:{port}/v2/{path}/{'coredns/' if name == 'coredns' else ''}{name}"

        def blob(part):
            return tar.extractfile(f"blobs/{part['digest'].replace(':', '/')}").read()

        manifest = json.loads(blob(entry))
        for part in (manifest["config"], *manifest["layers"]):
            upload = _send("POST", f"{base}/blobs/uploads/")["Location"]
            _send("PUT", f"{upload}&digest={part['digest']}", blob(part))
        _send("PUT", f"{base}/manifests/{tag}", blob(entry), entry["mediaType"])


def _send(method, url, body=None, kind="application/octet-stream"):
    with urllib.request.urlopen(
        urllib.request.Request(url, body, {"Content-Type": kind}, method=method)
    ) as answer:
        return answer.headers


@contextmanager
def http_proxy(folder, namespace, login):
    """A real proxy in that network namespace. Yields its URL; its log is the folder's proxy.log."""
    user, password = login.split(":")
    settings = [
        f"Listen {namespace.address}",
        "Port 3128",
        f"BasicAuth {user} {password}",
        "LogLevel Connect",
    ]
    (folder / "proxy.conf").write_text("\n".join([*settings, f'LogFile "{folder}/proxy.log"', ""]))
    command = [
        *namespace.enter,
        debian.program("tinyproxy-bin", "tinyproxy"),
        "-d",
        "-c",
        folder / "proxy.conf",
    ]
    with subprocess.Popen(command) as server:
        try:
            wait_for(lambda: ":3128" in namespace.run("ss", "-ltn").stdout, "the proxy")
            yield f"http://{login}@{namespace.address}:3128"
        finally:
            server.kill()
