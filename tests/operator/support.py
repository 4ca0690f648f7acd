"""Runs an operator under its own RBAC, and a minimal kubelet for API servers that have no nodes."""

import asyncio
import itertools
import re
import secrets
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from muster.api.builtin import SECRETS
from muster.api.conditions import find
from muster.cli.service.command_check import check_command
from muster.install.accounts import request_token
from muster.install.hub_setup import install_manifests
from muster.install.objects import DEPLOYMENTS, PODS
from muster.install.operators import operator_manifests
from muster.install.pods import ROLE_LABEL
from muster.install.process_rbac import Account
from muster.install.workload import MOUNT_ROOT
from muster.kube import kubeconfig
from muster.kube.access import subject_is_allowed
from muster.kube.errors import Conflict, NotFound
from muster.local.children import Child
from muster.operator.cluster_applier import OWNED_RESOURCES
from muster.operator.service import Operator
from muster.operator.settings import OperatorSettings
from tests.support.waiting import eventually, reaches

CHARTS = Path(__file__).parents[2] / "charts"
IMAGE = "images.test/muster:1"
ABSENT_IMAGE = "images.test/muster:absent"


async def connect_as(admin, account):
    token, _ = await request_token(admin, account, 3600)
    return replace(admin.transport.connection.anonymous(), token=token)


class Installation:
    """A ClusterManager or Klusterlet, and its operator, which runs in the test's process."""

    def __init__(self, client, side, background):
        self.client, self.side, self.name, self._background = client, side, side.name, background

    async def start(self, **settings):
        manifests = operator_manifests(self.side, IMAGE)
        await install_manifests(
            self.client, [manifest for manifest in manifests if manifest["kind"] != DEPLOYMENTS.kind]
        )
        account = Account(self.side.operator_name, "open-cluster-management")
        await eventually(
            lambda: subject_is_allowed(self.client, {"user": account.user}, verb="list", resource="nodes")
        )
        settings = OperatorSettings(
            image=IMAGE, check_command=check_command, leader_election=False, **settings
        )
        operator = Operator(await connect_as(self.client, account), self.side, settings)
        self._task = self._background.start(operator.run())
        return self

    async def stop(self):
        await self._background.stop(self._task)

    async def create(self, annotations=None, **spec):
        body = self.side.resource.body(self.name, "", {"annotations": annotations or {}}, spec=spec)
        return await self.client.create(self.side.resource, body)

    async def edit(self, annotations=None, **spec):
        patch = {"metadata": {"annotations": annotations or {}}, "spec": spec}
        await self.client.patch(self.side.resource, self.name, "", patch)

    async def delete(self):
        await self.client.delete(self.side.resource, await self.client.get(self.side.resource, self.name))

    async def deleted(self, clock):
        """Waits for the deletion. The clock skips the pauses between the operator's checks of what blocks it."""

        async def absent():
            return await self.client.find(self.side.resource, self.name) is None

        await clock.advance_until(absent, step=0.5)

    async def reaches(self, type, status="True", reason=None):
        """Waits for a condition, and returns its message."""
        obj = await reaches(self.client, self.side.resource, self.name, "", type, status, reason)
        return find(obj.status.conditions, type).message

    async def versions(self, client=None):
        """The versions of all objects with the owner label. A Deployment's status does not count."""
        label = f"{self.side.owner_label}={self.name}"
        return {
            f"{kind.kind} {obj.key}": obj.metadata.generation or obj.metadata.resource_version
            for kind in OWNED_RESOURCES
            for obj in await (client or self.client).list(kind, labels=label)
            if not obj.deleting
        }


class Kubelet:
    """Reports Muster's pods as ready. It runs those of the `real` roles as processes, with the pod's account."""

    def __init__(self, client, folder):
        self.client, self._folder = client, folder
        self.real, self.children = set(), {}
        self.partitioned = False  # Like a node that does not learn that its pods were deleted.
        network = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        self._free = (f"{network}.{last}" for last in itertools.count(1))
        self.next_address = next(self._free)

    def logs(self):
        return "".join(path.read_text() for path in self._folder.glob("*/log"))

    def denials(self):
        """The RBAC denials of service accounts. An agent's certificate may be denied just before it is accepted."""
        return re.findall(r".*forbidden: User \W+system:serviceaccount:.*", self.logs())

    async def run(self):
        try:
            while True:
                pods = {pod.name: pod for pod in await self.client.list(PODS, labels=ROLE_LABEL)}
                for name in () if self.partitioned else self.children.keys() - pods.keys():
                    self.children.pop(name).kill()
                for pod in pods.values():
                    if "conditions" not in pod.json()["status"] and not pod.deleting:
                        with suppress(NotFound, Conflict):  # As for a Secret that is not there yet.
                            await self._start(pod)
                await asyncio.sleep(0.1)
        finally:
            for child in self.children.values():
                child.kill()
            print(self.logs())

    async def _start(self, pod):
        spec = pod.json()["spec"]
        (container,) = spec["containers"]
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        if container["image"] == ABSENT_IMAGE:
            waiting = {"state": {"waiting": {"reason": "ErrImageNeverPull", "message": "no such image"}}}
            state = {
                "name": container["name"],
                "image": ABSENT_IMAGE,
                "imageID": "",
                "restartCount": 0,
                **waiting,
            }
            status = {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [state]}
        elif pod.metadata.labels[ROLE_LABEL] in self.real and pod.name not in self.children:
            await self._execute(pod, spec, container)
        await self.client.patch(PODS, pod.name, pod.metadata.namespace, {"status": status}, "status")

    async def _execute(self, pod, spec, container):
        root, namespace = self._folder / pod.name, pod.metadata.namespace
        root.mkdir(parents=True, exist_ok=True)
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        for volume in (volume for volume in spec["volumes"] if "secret" in volume):
            folder = root / Path(mounts[volume["name"]]).relative_to(MOUNT_ROOT)
            folder.mkdir(exist_ok=True)
            for key, value in (
                await self.client.get(SECRETS, volume["secret"]["secretName"], namespace)
            ).data.items():
                (folder / key).write_bytes(value)
        connection = await connect_as(self.client, Account(spec["serviceAccountName"], namespace))
        (root / "account").write_bytes(kubeconfig.render(connection, {"token": connection.token}))
        address, self.next_address = self.next_address, next(self._free)
        arguments = [
            argument.replace(str(MOUNT_ROOT), str(root)).replace("$(POD_IP)", address)
            for argument in container["args"]
        ]
        command = [sys.executable, "-m", "muster", *arguments]
        variables = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
        self.children[pod.name] = Child(
            pod.name, command, root / "log", variables | {"KUBECONFIG": str(root / "account")}
        )
        self.children[pod.name].start()


async def pod_spec(client, name, namespace):
    return (await client.get(DEPLOYMENTS, name, namespace)).json()["spec"]["template"]["spec"]
