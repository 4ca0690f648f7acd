"""A hub's node controllers, a real NATS server, and machines whose agents run in this process or in their own."""

import sys

from muster.admin.nodes import operations, tokens
from muster.api.node import FLEET_NODES, READY
from muster.api.operation import OPERATIONS, Step, new_operation
from muster.bus.keys import Key
from muster.bus.link import Login, NatsLink
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.hub.task_outputs import secret_outputs
from muster.install.accounts import connect_hub
from muster.local.children import Child
from muster.node import joining
from muster.node.agent import NodeAgent
from muster.node.identity import load_identity, route
from tests.support.waiting import eventually, reaches, unique


def shell(name, machines, script, **fields):
    parameters = {"command": ["sh", "-c", script], **fields.pop("parameters", {})}
    return Step(name, "exec", [machine.name for machine in machines], parameters=parameters, **fields)


def noop(name, machines, **fields):
    return Step(name, "noop", [machine.name for machine in machines], **fields)


class Gate:
    """Holds a command on a node until the test opens it, and counts how often one got there."""

    def __init__(self, folder):
        self._file, self._visits = folder / unique("gate"), folder / unique("visits")
        self.script = f"echo $$ >> {self._visits}; until [ -e {self._file} ]; do sleep 0.02; done"

    @property
    def visitors(self):
        return [int(pid) for pid in self._visits.read_text().split()] if self._visits.exists() else []

    def reached(self, times=1):
        return eventually(lambda: len(self.visitors) >= times)

    def open(self):
        self._file.touch()


class Machine:
    def __init__(self, site, name):
        self.site, self.name = site, name
        self.folder = site.folder / unique("machine")
        self.file, self.hosts = self.folder / "node.yaml", self.folder / "hosts"
        command = [sys.executable, "-m", "muster", "node", "agent", "--config", self.file]
        self.process = Child(name, command, self.folder / "agent.log")
        self.config = self._task = None

    async def join(self, token=None, timeout=60, force=False, **settings):
        token = token or await self.site.token()
        defaults = {
            "agentID": self.name,
            "stateDir": str(self.folder / "state"),
            "hostsFile": str(self.hosts),
        }
        defaults |= {"allowExec": True, "killGracePeriod": "300ms"}
        self.config = await joining.join(token, self.file, defaults | settings, timeout=timeout, force=force)
        return self

    async def start(self, process=False):
        if process:
            self.process.start()
        else:
            self._task = self.site.background.start(NodeAgent(self.config).run())
        await self.reaches("True")
        return self

    async def stop(self):
        await self.site.background.stop(self._task)

    def reaches(self, status, reason=None):
        return reaches(self.site.hub, FLEET_NODES, self.name, "", READY, status, reason)

    @property
    def key(self):
        return Key(load_identity(self.config.state_dir).seed)

    def link(self, handlers=None):
        """A connection with this node's credentials."""
        identity = load_identity(self.config.state_dir)
        return NatsLink(route(self.config, identity.ca), Login(self.key, identity.jwt), handlers)


class NodeTestbed:
    def __init__(self, hub, plane, background, folder):
        self.hub, self.plane, self.background, self.folder = hub, plane, background, folder
        self.nats = self._task = self._connection = None
        self.machines, self.children = [], []

    async def start_hub(self, **settings):
        """Runs the node controllers with the RBAC that the hub has in a pod."""
        self._connection = self._connection or await connect_hub(self.hub)
        settings = HubSettings(controllers=("nodes",), leader_election=False, **settings)
        self._task = self.background.start(Hub(self._connection, settings).run())

    async def stop_hub(self):
        await self.background.stop(self._task)

    def hub_process(self, *arguments):
        command = [sys.executable, "-m", "muster", "hub", f"--kubeconfig={self.plane.kubeconfig}"]
        command += ["--controllers=nodes", "--no-leader-election", *arguments]
        self.children.append(Child("hub", command, self.folder / "hub.log"))
        self.children[-1].start()
        return self.children[-1]

    def admits_nodes(self):
        """Waits for the hub to push the nodes' account to NATS. Until then, a login takes two seconds to fail."""
        return eventually(lambda: len(list(self.folder.glob("pki/nats/accounts/*.jwt"))) == 2)

    async def token(self, seconds=86400, **limits):
        return (await tokens.new_token(self.hub, seconds, **limits))[0]

    def machine(self, name=None):
        self.machines.append(Machine(self, name or unique("n")))
        return self.machines[-1]

    async def node(self, process=False, **settings):
        return await (await self.machine().join(**settings)).start(process)

    async def begin(self, *steps, target=None, **spec):
        name = unique("op")
        return await self.hub.create(OPERATIONS, new_operation(name, target or name, steps, **spec))

    async def until(self, operation, holds):
        async def check():
            found = await self.hub.get(OPERATIONS, operation.name)
            assert holds(found), found.status
            return found

        return await eventually(check)

    async def ends(self, operation, phase="Succeeded"):
        found = await self.until(operation, lambda current: current.ended)
        assert found.phase == phase, found.status
        return found

    async def run(self, *steps, phase="Succeeded", **spec):
        return await self.ends(await self.begin(*steps, **spec), phase)

    async def attempts(self, operation):
        """Each task's step, node, and reason or phase, ordered by attempt."""
        tasks = sorted(await operations.tasks_of(self.hub, operation), key=lambda task: task.spec.attempt)
        return [(task.spec.step, task.spec.node, task.status.reason or task.phase) for task in tasks]

    async def outputs(self, operation, step):
        """By node, for those on which the step has succeeded. Secret outputs are included."""
        return {
            task.spec.node: task.status.outputs | await secret_outputs(self.hub, task)
            for task in await operations.tasks_of(self.hub, operation)
            if task.spec.step == step and task.phase == "Succeeded"
        }

    async def clean_up(self):
        """Leaves the shared hub without nodes, whether or not its controllers are running."""
        for child in [*self.children, *(machine.process for machine in self.machines)]:
            child.kill()
        for resource in (OPERATIONS, FLEET_NODES):
            for obj in await self.hub.list(resource):
                await self.hub.patch(resource, obj.name, "", {"metadata": {"finalizers": None}})
                await self.hub.delete(resource, obj)
