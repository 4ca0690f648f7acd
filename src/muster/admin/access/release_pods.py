"""Finds a release's pods and events on one cluster, by following the owners of what runs there."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import field as model_field

from muster.admin.releases.record import list_records, list_works
from muster.api.meta import Document, Json, Model, Object, Resource
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.manifests.identity import identity
from muster.manifests.secrets import masked_message
from muster.releases import store
from muster.releases.release_work import ReleaseWork
from muster.runtime.tasks import map_concurrently

Ref = tuple[str, str, str]  # Kind, namespace and name.


class Container(Model):
    name: str
    image: str = ""


class ContainerStatus(Model):
    name: str
    ready: bool = False
    restart_count: int = 0
    state: Json = {}


class PodSpec(Model):
    containers: list[Container] = []
    init_containers: list[Container] = []
    node_name: str = ""


class PodStatus(Model):
    phase: str = ""
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    conditions: list[Json] = []


class Pod(Object):
    spec: PodSpec = model_field(default_factory=PodSpec)
    status: PodStatus = model_field(default_factory=PodStatus)

    @property
    def statuses(self) -> list[ContainerStatus]:
        return [*self.status.init_container_statuses, *self.status.container_statuses]


class Involved(Model):
    kind: str = ""
    namespace: str = ""
    name: str = ""


class Event(Object):
    involved_object: Involved = model_field(default_factory=Involved)
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int | None = None
    last_timestamp: str | None = None
    event_time: str | None = None

    @property
    def time(self) -> str:
        return self.last_timestamp or self.event_time or self.metadata.creation_timestamp or ""

    @property
    def text(self) -> str:
        return masked_message(self.message)


PODS = Resource("", "v1", "pods", "Pod", Pod)
EVENTS = Resource("", "v1", "events", "Event", Event)
_OWNERS = [
    *(
        Resource("apps", "v1", f"{kind.lower()}s", kind, Object)
        for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")
    ),
    *(Resource("batch", "v1", f"{kind.lower()}s", kind, Object) for kind in ("CronJob", "Job")),
]


class Delivered(NamedTuple):
    cluster: str
    works: Sequence[Object]
    render: str  # The stored one that has its hooks, if any.


@dataclass
class Running:
    objects: set[Ref]  # The release's, and all that they own.
    pods: list[Pod] = field(default_factory=list)

    @property
    def namespaces(self) -> list[str]:
        return sorted({namespace for _, namespace, _ in self.objects if namespace})


async def delivered_to(
    hub: Client, name: str, namespace: str, only: Collection[str] | None = None
) -> list[Delivered]:
    works, records = await list_works(hub, name, namespace), await list_records(hub, name, namespace)
    clusters = [
        cluster for cluster in sorted(works.keys() | records.keys()) if only is None or cluster in only
    ]
    if not clusters:
        raise MusterError(
            f"{name} is on {'no cluster' if only is None else 'none of these clusters'}; see `muster get releases`"
        )
    return [
        Delivered(x, works.get(x, ()), records[x].spec.action.render if x in records else "")
        for x in clusters
    ]


async def objects_of(hub: Client, name: str, namespace: str, delivered: Delivered) -> set[Ref]:
    manifests: list[Json] = []
    for work in delivered.works:
        if whole := await hub.find(WORKS.seen_as(Document), work.name, delivered.cluster):
            manifests += (await ReleaseWork.read(hub, whole)).manifests
    if delivered.render:
        with suppress(Forbidden, store.NotStored):
            manifests += (
                (await store.load(hub, name, namespace, delivered.render, store.RENDERS)).open().hooks
            )
    return {identity(manifest)[1:] for manifest in manifests}


async def read_running(cluster: Client, objects: set[Ref]) -> Running:
    running = Running(set(objects))

    async def owners_of_kind(scope: tuple[Resource[Object], str]) -> list[tuple[str, Object]]:
        with suppress(Forbidden):
            return [(scope[0].kind, found) for found in await cluster.list(*scope)]
        return []

    pods = [pod for namespace in running.namespaces for pod in await cluster.list(PODS, namespace)]
    lists = await map_concurrently(
        owners_of_kind, [(kind, x) for x in running.namespaces for kind in _OWNERS], 4
    )
    candidates = [*(entry for found in lists for entry in found), *((PODS.kind, pod) for pod in pods)]
    while (
        owned := {
            (kind, obj.metadata.namespace, obj.name)
            for kind, obj in candidates
            for owner in obj.metadata.owner_references
            if not running.objects.isdisjoint(
                [(owner.kind, obj.metadata.namespace, owner.name), (owner.kind, "", owner.name)]
            )
        }
        - running.objects
    ):
        running.objects |= owned
    running.pods = [pod for pod in pods if (PODS.kind, pod.metadata.namespace, pod.name) in running.objects]
    return running


async def read_events(cluster: Client, running: Running) -> list[Event]:
    """Oldest first. A pod that is gone, as after a rollback, is known by its owner's name."""

    def is_about_release(subject: Involved) -> bool:
        stem, kinds = subject.name.rpartition("-")[0], ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")
        return (subject.kind, subject.namespace, subject.name) in running.objects or (
            subject.kind == PODS.kind
            and any((kind, subject.namespace, stem) in running.objects for kind in kinds)
        )

    events = [event for namespace in running.namespaces for event in await cluster.list(EVENTS, namespace)]
    return sorted(
        (event for event in events if is_about_release(event.involved_object)), key=lambda event: event.time
    )
