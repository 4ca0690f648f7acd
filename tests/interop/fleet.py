"""A hub and a managed cluster whose processes may be Muster's or OCM's, driven as a user would."""

import asyncio
import os
import subprocess
from contextlib import contextmanager

from benchmarks.programs import MUSTER
from muster.api.builtin import NAMESPACES, SIGNING_REQUESTS
from muster.api.cluster import AGENT_NAMESPACE, AVAILABLE, CLUSTER_LABEL, CLUSTERS, SET_BINDINGS
from muster.api.placement import PLACEMENTS
from muster.api.replicaset import REPLICA_SETS
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from muster.local.children import stop_all
from muster.local.files import write_private
from muster.runtime.tasks import gather_all
from tests.support.objects import CONFIG_MAPS
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import eventually, reaches, unique


class Fleet:
    def __init__(self, etcd, folder, ocm):
        self._etcd, self.folder, self._ocm = etcd, folder, ocm
        self._planes, self._children = [], []
        self.clusters, self.agents = {}, {}

    async def start_hub(self, programs):
        self.hub = await self.plane(programs.install, hub=True)
        self.run_hub(programs)
        token = self.muster("token", "-o", "kubeconfig")
        self.bootstrap = write_private(self.folder / "bootstrap.kubeconfig", token.encode())

    def run_hub(self, programs):
        self.hub_programs = [self.start(child) for child in programs.hub(self.folder, self.hub.kubeconfig)]

    async def add_cluster(self, name):
        self.clusters[name] = await self.plane(lambda client: install_cluster(client, AGENT_NAMESPACE))

    def start_agent(self, programs, name):
        agent = programs.agent(self.folder / name, name, self.clusters[name].kubeconfig, self.bootstrap)
        self.agents[name] = self.start(agent)

    async def join(self, programs, name):
        """Starts an agent and accepts it with clusteradm. Returns once its cluster is Available."""
        self.start_agent(programs, name)
        async with Client(self.hub.connection) as hub:
            await eventually(lambda: hub.list(SIGNING_REQUESTS, labels=f"{CLUSTER_LABEL}={name}"))
            await eventually(lambda: hub.find(CLUSTERS, name))
            self.clusteradm("accept", "--clusters", name)
            await reaches(hub, CLUSTERS, name, "", AVAILABLE, timeout=120)

    def muster(self, *arguments, input=None):
        return self._run([MUSTER, *arguments], input)

    def clusteradm(self, *arguments):
        return self._run([self._ocm.programs / "clusteradm", *arguments])

    def client(self, name):
        return Client(self.clusters[name].connection)

    def stop(self):
        stop_all(self._children, grace_seconds=0)
        for plane in self._planes:
            stop_plane(plane)

    async def plane(self, prepare, **options):
        plane = await start_plane(self._etcd, unique("interop"), prepare, **options)
        self._planes.append(plane)
        return plane

    def start(self, child):
        self._children.append(child)
        child.start()
        return child

    def _run(self, command, input=None):
        # clusteradm keeps a discovery cache under the home folder.
        environment = os.environ | {"KUBECONFIG": str(self.hub.kubeconfig), "HOME": str(self.folder)}
        done = subprocess.run(command, input=input, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def running(etcd, folder, ocm, hub, agent, names):
    """A fleet with these clusters joined."""
    fleet = Fleet(etcd, folder, ocm)

    async def start():
        await gather_all(fleet.start_hub(hub), *map(fleet.add_cluster, names))
        await gather_all(*(fleet.join(agent, name) for name in names))

    try:
        asyncio.run(start())
        yield fleet
    finally:
        fleet.stop()


async def replica_set(hub, manifests, strategy):
    """Creates a replica set for every cluster, in a namespace of its own."""
    name = unique("rollout")
    await hub.create(NAMESPACES, NAMESPACES.body(name))
    await hub.create(SET_BINDINGS, SET_BINDINGS.body("global", name, spec={"clusterSet": "global"}))
    await hub.create(PLACEMENTS, PLACEMENTS.body("everywhere", name, spec={}))
    spec = {
        "placementRefs": [{"name": "everywhere", "rolloutStrategy": strategy}],
        "manifestWorkTemplate": {"workload": {"manifests": manifests}},
    }
    return await hub.create(REPLICA_SETS, REPLICA_SETS.body(name, name, spec=spec))


async def change_template(hub, made, manifests):
    patch = {"spec": {"manifestWorkTemplate": {"workload": {"manifests": manifests}}}}
    await hub.patch(REPLICA_SETS, made.name, made.metadata.namespace, patch)


async def holds(cluster, name, namespace, **data):
    """Waits until a ConfigMap has exactly this data, and returns it as JSON."""

    async def check():
        live = (await cluster.get(CONFIG_MAPS, name, namespace)).json()
        assert live.get("data") == data
        return live

    return await eventually(check)


def managers(live):
    return {(entry["manager"], entry["operation"]) for entry in live["metadata"]["managedFields"]}
