"""Runs the pods of OCM and of Muster as processes, in a network namespace in which each has an address."""

import asyncio
import ctypes
import itertools
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.programs import MUSTER
from muster.api.builtin import SECRETS
from muster.api.meta import Document, Resource
from muster.install.accounts import request_token
from muster.install.objects import PODS, SERVICES
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.local.children import Child, stop_all
from tests.support.needs import need_root

IMAGE = "images.test/muster:1"
NETWORK = "10.244.0"
SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice", Document)
_CLONE_NEWNET = 0x40000000


@contextmanager
def own_network():
    """For this thread and what it starts. OCM's webhook servers listen on every address."""
    need_root()
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            steps = f"link set lo up\naddress add {NETWORK}.1/24 dev lo\n"
            subprocess.run(["ip", "-batch", "-"], input=steps, text=True, check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


async def route(client, pods, written):
    """Gives Services their endpoints, which Kubernetes does only for pods that have a node."""
    for service in await client.list(SERVICES):
        spec = service.json()["spec"]
        for pod in pods if spec.get("selector") else ():
            whole, (port,) = pod.json(), spec["ports"]
            address = whole["status"].get("podIP")
            if address and spec["selector"].items() <= pod.metadata.labels.items():
                named = {
                    x.get("name"): x["containerPort"] for x in whole["spec"]["containers"][0].get("ports", [])
                }
                ports = [
                    {"name": port.get("name", ""), "port": named.get(port["targetPort"], port["targetPort"])}
                ]
                labels = {"labels": {"kubernetes.io/service-name": service.name}}
                fields = {"addressType": "IPv4", "ports": ports, "endpoints": [{"addresses": [address]}]}
                if written.get(service.key) != fields:
                    await client.apply(
                        SLICES, SLICES.body(service.name, service.metadata.namespace, labels, **fields)
                    )
                    written[service.key] = fields


class Pods:
    """Each runs with its own account and Secrets. One of any other image never starts."""

    def __init__(self, connection, folder, ocm):
        self._client, self._folder, self._ocm = Client(connection), folder, ocm
        self._addresses = (f"{NETWORK}.{last}" for last in itertools.count(2))
        self._running, self._routes, self._all = {}, {}, []

    async def run(self):
        async with self._client:
            await self._run()

    async def _run(self):
        try:
            while True:
                pods = {pod.metadata.uid: pod for pod in await self._client.list(PODS)}
                for uid in self._running.keys() - pods.keys():
                    self._running.pop(uid).send(signal.SIGTERM)
                for uid, pod in pods.items():
                    with suppress(NotFound, Conflict):  # As for a Secret that is not there yet.
                        await self._tend(pod, self._running.get(uid))
                await route(self._client, pods.values(), self._routes)
                await asyncio.sleep(1)
        finally:
            stop_all(self._all, grace_seconds=0)

    async def _tend(self, pod, child):
        spec = pod.json()["spec"]
        status = None
        if child is None and spec["containers"][0]["image"].startswith((IMAGE, "images.test/ocm/")):
            address = await self._start(pod, spec)
            status = {
                "phase": "Running",
                "podIP": address,
                "conditions": [{"type": "Ready", "status": "True"}],
            }
        elif child and not child.alive and spec["restartPolicy"] == "Never":
            status = {"phase": "Succeeded" if child.last_log_line().startswith("muster ") else "Failed"}
        elif child and not child.alive:
            child.start()
        if status:
            await self._client.patch(PODS, pod.name, pod.metadata.namespace, {"status": status}, "status")

    async def _start(self, pod, spec):
        (container,), namespace = spec["containers"], pod.metadata.namespace
        root, mounts = (
            self._folder / pod.name,
            {x["name"]: x["mountPath"] for x in container.get("volumeMounts", [])},
        )
        (root / "tmp").mkdir(parents=True, exist_ok=True)
        for volume in spec.get("volumes", []):
            (folder := root / mounts[volume["name"]].lstrip("/")).mkdir(parents=True, exist_ok=True)
            if "secret" in volume:
                secret = await self._client.get(SECRETS, volume["secret"]["secretName"], namespace)
                for key, value in secret.data.items():
                    (folder / key).write_bytes(value)
        token, _ = await request_token(self._client, Account(spec["serviceAccountName"], namespace), 7200)
        (account := root / "account").write_bytes(
            kubeconfig.render(self._client.transport.connection, {"token": token})
        )
        address = next(self._addresses)
        words = [re.sub("=/", f"={root}/", x).replace("$(POD_IP)", address) for x in container["args"]]
        if container["image"] == IMAGE:
            command = [MUSTER, *words]
        elif words[1] == "webhook-server":
            command = [
                self._ocm.programs / words[0][1:],
                *words[1:],
                "--health-probe-port=0",
                "--metrics-port=0",
            ]
        else:
            place = f"--kubeconfig={account}", f"--namespace={namespace}", f"--listen={address}:8443"
            command = [self._ocm.programs / words[0][1:], *words[1:], *place]
        variables = {item["name"]: item["value"] for item in container.get("env", []) if "value" in item}
        variables |= {"KUBECONFIG": str(account), "TMPDIR": str(root / "tmp"), "POD_NAME": pod.name}
        child = self._running[pod.metadata.uid] = Child(pod.name, command, root / "log", variables)
        self._all.append(child)
        child.start()
        return address
