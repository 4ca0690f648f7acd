"""An operator under its own RBAC, and a kubelet for API servers that have no nodes."""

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
from muster.cli.operator.commands import check_command
from muster.install.accounts import request_token
from muster.install.objects import DEPLOYMENTS, PODS
from muster.install.operators import operator_manifests
from muster.install.pods import ROLE_LABEL
from muster.install.roles import Account
from muster.install.setup import install_manifests
from muster.kube import kubeconfig
from muster.kube.access import allowed
from muster.kube.errors import Conflict, NotFound
from muster.local.children import Child
from muster.operator.pods import FOLDER
from muster.operator.service import Operator
from muster.operator.settings import OperatorSettings
from muster.operator.site import OWNED
from tests.support.waiting import eventually, reaches

CHARTS = Path(__file__).parents[2] / "charts"
IMAGE = "images.test/muster:1"
ABSENT_IMAGE = "images.test/muster:absent"


async def connect_as(admin, account):
    token, _ = await request_token(admin, account, 3600)
    return replace(admin.transport.connection.anonymous(), token=token)


class Installation:
    """One object of an operator that runs in the test's process."""

    def __init__(self, client, side, background):
        self.client, self.side, self.name, self._background = client, side, side.name, background

    async def start(self, **settings):
        manifests = operator_manifests(self.side, IMAGE)
        await install_manifests(self.client, [each for each in manifests if each["kind"] != DEPLOYMENTS.kind])
        account = Account(self.side.operator, "open-cluster-management")
        await eventually(lambda: allowed(self.client, {"user": account.user}, verb="list", resource="nodes"))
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

    async def reaches(self, type, status="True", reason=None):
        """Returns the condition's message."""

        async def has_status():
            return (await self.client.get(self.side.resource, self.name)).status

        await eventually(has_status)
        obj = await reaches(self.client, self.side.resource, self.name, "", type, status, reason)
        return find(obj.status.conditions, type).message

    async def versions(self, client=None):
        """Of everything that bears the object's label. A Deployment's status does not count."""
        label = f"{self.side.label}={self.name}"
        return {
            f"{kind.kind} {each.key}": each.metadata.generation or each.metadata.resource_version
            for kind in OWNED
            for each in await (client or self.client).list(kind, labels=label)
            if not each.deleting
        }


class Kubelet:
    """Reports Muster's pods ready. Those of the `real` roles it also runs, as processes with the pod's account."""

    def __init__(self, client, folder):
        self.client, self._folder = client, folder
        self.real, self.children = set(), {}
        self.cut_off = False  # Like a node that does not learn that its pods were deleted.
        network = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        self._free = (f"{network}.{last}" for last in itertools.count(1))
        self.next_address = next(self._free)

    def logs(self):
        return "".join(path.read_text() for path in self._folder.glob("*/log"))

    def refusals(self):
        """Of the accounts that operators make. An agent may well ask the hub a moment before it is let in."""
        return re.findall(r".*forbidden: User \W+system:serviceaccount:.*", self.logs())

    async def run(self):
        try:
            while True:
                pods = {pod.name: pod for pod in await self.client.list(PODS, labels=ROLE_LABEL)}
                for name in () if self.cut_off else self.children.keys() - pods.keys():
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
        mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
        for volume in (each for each in spec["volumes"] if "secret" in each):
            folder = root / Path(mounts[volume["name"]]).relative_to(FOLDER)
            folder.mkdir(exist_ok=True)
            for key, value in (
                await self.client.get(SECRETS, volume["secret"]["secretName"], namespace)
            ).data.items():
                (folder / key).write_bytes(value)
        connection = await connect_as(self.client, Account(spec["serviceAccountName"], namespace))
        (root / "account").write_bytes(kubeconfig.render(connection, {"token": connection.token}))
        address, self.next_address = self.next_address, next(self._free)
        words = [
            each.replace(str(FOLDER), str(root)).replace("$(POD_IP)", address) for each in container["args"]
        ]
        command = [sys.executable, "-m", "muster", *words]
        variables = {each["name"]: each["value"] for each in container["env"] if "value" in each}
        self.children[pod.name] = Child(
            pod.name, command, root / "log", variables | {"KUBECONFIG": str(root / "account")}
        )
        self.children[pod.name].start()


async def pod_spec(client, name, namespace):
    return (await client.get(DEPLOYMENTS, name, namespace)).json()["spec"]["template"]["spec"]
