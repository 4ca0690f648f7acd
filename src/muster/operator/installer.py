"""The base of both operators' controllers: installs or removes a hub or an agent, and writes its status.

It watches the ClusterManagers or Klusterlets (the owners), every object with the owner label, the nodes' roles and
the pull secret.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from muster.api.builtin import CRDS, NODES, SECRETS, Secret
from muster.api.cluster import HUB_NAMESPACE
from muster.api.cluster_manager import ClusterManager
from muster.api.conditions import merged
from muster.api.crd import Definition
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Document, Json, Object, ObjectMeta, Resource
from muster.api.operator import APPLIED, DELETING, GROUP, PULL_SECRET, Generation, OperatorStatus
from muster.api.reasons import operator as reasons
from muster.errors import MusterError, TerminalError
from muster.install.location import LOCATION_ANNOTATION, Location, recorded_location
from muster.install.objects import BY_KIND, DEPLOYMENTS
from muster.install.operators import Side
from muster.install.progress import DeploymentProgress
from muster.install.secret_kubeconfig import connection_from_secret
from muster.install.validation import Validation
from muster.kube.client import Client
from muster.kube.errors import Conflict, NotFound
from muster.operator.cluster_applier import (
    OWNED_RESOURCES,
    ClusterApplier,
    Inventory,
    copy_of,
    is_created_by_muster,
)
from muster.operator.context import RESYNC_SECONDS, ReconcileContext
from muster.operator.settings import OperatorSettings
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

REMOTE_RESYNC_SECONDS = 180  # The other cluster of a hosted mode is not watched, so it is polled for drift.
BLOCKED_DELETION_SECONDS = 5  # How often to check whether clusters or works still block a deletion.

Owner = TypeVar("Owner", ClusterManager, Klusterlet)


@dataclass
class _OwnerCache:
    """What is kept between the reconciles of one owner. It only saves requests."""

    applied_digests: dict[tuple[str, str], str] = field(default_factory=dict)
    api_state: object = None  # The state in which the API objects were last installed.
    newer_crds: Sequence[str] = ()


class Installer(Controller, Generic[Owner]):
    """The API objects are those that `muster.install` writes, such as CRDs and policies. They have no owner label."""

    workers = 4
    side: Side

    def __init__(
        self, manager: Manager, settings: OperatorSettings, definitions: Iterable[Definition]
    ) -> None:
        super().__init__()
        self.manager, self.settings = manager, settings
        self.finalizer = f"{GROUP}/{self.side.name}-cleanup"
        self._owner_caches = defaultdict[str, _OwnerCache](_OwnerCache)
        informers, label = manager.informers, self.side.owner_label
        self.owners: Informer[Owner] = informers.of(self.side.resource)
        self.watch(self.owners, when=_all_but_status)
        # An owner that is deleted or moves may free the namespace that another is waiting for.
        self.follow(
            self.owners, self.all_keys, when=lambda owner: owner.metadata.annotations.get(LOCATION_ANNOTATION)
        )
        for resource in OWNED_RESOURCES:
            self.watch(informers.of(resource, label=label), lambda obj: [obj.metadata.labels[label]])
        self._nodes = self.watch(
            informers.of(NODES.seen_as(Object)),
            lambda node: self.all_keys(node) if self._is_control_plane(node) else [],
            when=self._is_control_plane,
        )
        self._pull_secret = self.watch(
            informers.of(BY_KIND[SECRETS.kind], settings.namespace, name=PULL_SECRET), self.all_keys
        )
        self._api_objects: list[tuple[Resource[Any], Collection[str]]] = []
        self.watch_api_objects(CRDS, [definition.versions[0].full_name for definition in definitions])

    @abstractmethod
    async def apply(self, owner: Owner, context: ReconcileContext) -> None:
        """Installs the hub or agent, or repairs its drift."""

    @abstractmethod
    async def remove(self, owner: Owner, context: ReconcileContext) -> None:
        """Cleans up after an owner that is being deleted. Sets `context.removed` when that is finished."""

    @abstractmethod
    async def report_health(self, owner: Owner, context: ReconcileContext) -> None:
        """Adds the conditions that describe what is running. It is called after a failure too."""

    @abstractmethod
    def namespaces_of(self, owner: Owner) -> Collection[str]:
        """The namespaces in which the owner's Secrets can be."""

    def forget(self, name: str) -> None:
        """Drops what is cached for an owner that was deleted."""
        self._owner_caches.pop(name, None)

    async def reconcile(self, key: str) -> float | None:
        owner = self.owners.get(key)
        if owner is None or (owner.deleting and self.finalizer not in owner.metadata.finalizers):
            self.forget(key)
            return None
        digests = self._owner_caches[key].applied_digests
        inventory = Inventory(self.side.owner_label, key, self._labels_to_sync(owner), digests)
        context = ReconcileContext(ClusterApplier(self.manager.client, inventory, self.manager.informers))
        failure = None
        try:
            await (self.remove if owner.deleting else self.apply)(owner, context)
        except Conflict:
            raise
        except MusterError as error:
            failure = error
            context.report(context.failure_type, False, context.failure_reason, str(error))
            if context.failure_type not in (APPLIED, DELETING):
                context.report(APPLIED, False, context.failure_reason, str(error))
        if context.removed:
            await self.owners.remove_finalizers(self.latest(owner), self.finalizer)
            return None
        await self.report_health(owner, context)
        await self._write_status(owner, context)
        # Raising a TerminalError would drop a timer that another step needs, as for a blocked deletion.
        needs_timer = context.requeue_seconds < RESYNC_SECONDS
        if failure and not (isinstance(failure, TerminalError) and needs_timer):
            raise failure
        return context.requeue_seconds

    # For the subclasses.

    def all_keys(self, _: object) -> list[str]:
        return [owner.name for owner in self.owners]

    def latest(self, owner: Owner) -> Owner:
        """The owner including this reconcile's own writes. Raises Conflict if its spec was edited meanwhile."""
        latest = self.owners.get(owner.name)
        if (
            latest is None
            or latest.metadata.uid != owner.metadata.uid
            or latest.metadata.generation != owner.metadata.generation
        ):
            raise Conflict(409, {"message": f"{owner.name} has changed"})
        return latest

    def watch_api_objects(self, resource: Resource[Any], names: Collection[str]) -> None:
        self._api_objects.append((resource, names))
        cache = self.manager.informers.of(resource.seen_as(Object), name=_single_name(names))
        self.follow(cache, lambda obj: self.all_keys(obj) if obj.name in names else [], when=_revision)

    async def api_state(self, cluster: ClusterApplier) -> object:
        """A value that changes whenever one of the API objects does."""
        revisions = {
            obj.metadata.uid: _revision(obj)
            for resource, names in self._api_objects
            for obj in await cluster.list_metadata(resource, _single_name(names))
            if obj.name in names
        }
        return cluster.client.server, revisions

    async def ensure_api(
        self, cluster: ClusterApplier, install: Callable[[], Awaitable[list[str]]], inputs: object = None
    ) -> Sequence[str]:
        """Calls `install` if the API objects or its `inputs` have changed. Both return the names of newer CRDs."""
        cache = self._owner_caches[cluster.inventory.owner]
        state = await self.api_state(cluster), inputs
        if cache.api_state != state:
            cache.newer_crds = await install()
            cache.api_state = state
        for resource, names in self._api_objects:
            for name in names:
                cluster.inventory.add(resource, name, HUB_NAMESPACE if resource.namespaced else "")
        return cache.newer_crds

    def watch_secrets(self, name: str) -> Informer[Secret]:
        """Watches the Secrets with this name, for the owners in whose namespaces they are."""

        def owner_keys(secret: Object) -> list[str]:
            return [
                owner.name for owner in self.owners if secret.metadata.namespace in self.namespaces_of(owner)
            ]

        return self.watch(self.manager.informers.of(SECRETS, name=name), owner_keys)

    def replicas(self, hosted: bool) -> int:
        highly_available = sum(map(self._is_control_plane, self._nodes)) > 1
        return self.settings.replicas or (3 if highly_available and not hosted else 1)

    async def validate_location(
        self,
        owner: Owner,
        context: ReconcileContext,
        validation: Validation,
        location: Location,
        field_path: str,
    ) -> None:
        """Checks the location against what is already installed. `field_path` is what chose the namespace."""
        recorded = recorded_location(owner)
        if recorded and recorded.hosted != location.hosted:
            validation.invalid.append(
                "spec.deployOption.mode: an installation cannot switch to or from a hosted mode; create another"
            )
        for other in self.owners:
            with suppress(MusterError):
                taken = recorded_location(other) if other.name != owner.name else None
                if taken and taken.namespace == location.namespace:
                    validation.invalid.append(f"{field_path}: {location.namespace} is in use by {other.name}")
        running = sorted(
            deployment.name
            for deployment in await context.home.list_labelled(DEPLOYMENTS)
            if not is_created_by_muster(DEPLOYMENTS.kind, deployment)
            and DeploymentProgress.of(deployment).wanted
        )
        if running and validation.passed:
            context.on_failure(reasons.OCM_IS_RUNNING)
            raise TerminalError(f"OCM's {', '.join(running)} must stop first; use `muster migrate`")

    async def record_location(self, owner: Owner, location: Location, *extra_finalizers: str) -> None:
        """Adds the finalizers and the location annotation. Call it before creating anything."""
        latest: Owner = self.latest(owner)
        metadata: ObjectMeta = latest.metadata
        encoded = msgspec.json.encode(location).decode()
        finalizers = list(dict.fromkeys([*metadata.finalizers, self.finalizer, *extra_finalizers]))
        if finalizers != metadata.finalizers or metadata.annotations.get(LOCATION_ANNOTATION) != encoded:
            patch = {"metadata": {"finalizers": finalizers, "annotations": {LOCATION_ANNOTATION: encoded}}}
            await self.owners.update(latest, patch)

    @asynccontextmanager
    async def target_cluster(
        self, context: ReconcileContext, location: Location, secrets: Informer[Secret], secret_name: str
    ) -> AsyncIterator[ClusterApplier]:
        """The cluster that the hub or agent serves: this one or, in a hosted mode, the one in the Secret."""
        if not location.hosted:
            yield context.home
            return
        namespace = location.namespace
        secret = secrets.get(secret_name, namespace) or await secrets.client.find(
            SECRETS, secret_name, namespace
        )
        if secret is None:
            raise TerminalError(
                f"the Secret {namespace}/{secret_name}, with the cluster's kubeconfig, does not exist"
            )
        context.requeue_after(REMOTE_RESYNC_SECONDS)
        async with Client(connection_from_secret(secret)) as client:
            client.transport.write_guard = self.manager.client.transport.write_guard
            # Tests the connection. Unlike /version, this path needs a valid credential.
            await client.get_json("/apis/rbac.authorization.k8s.io")
            yield ClusterApplier(client, context.home.inventory)

    async def copy_pull_secret(self, home: ClusterApplier, namespace: str) -> list[Json]:
        """Returns the pods' imagePullSecrets. If the source is deleted, the copy is pruned."""
        source = self._pull_secret.get(PULL_SECRET, self.settings.namespace)
        if source is None:
            return []
        await home.ensure(copy_of(source, BY_KIND[SECRETS.kind], namespace))
        return [{"name": PULL_SECRET}]

    def cached_deployment(self, name: str, namespace: str) -> Document | None:
        return self.manager.informers.of(DEPLOYMENTS, label=self.side.owner_label).get(name, namespace)

    def _labels_to_sync(self, owner: Owner) -> dict[str, str]:
        labels = owner.metadata.labels if self.settings.sync_labels else {}
        return {
            key: value
            for key, value in labels.items()
            if key != "app" and not key.startswith("open-cluster-management.io")
        }

    def _is_control_plane(self, node: Object) -> bool:
        return any(label in node.metadata.labels for label in self.settings.control_plane_labels)

    async def _write_status(self, owner: Owner, context: ReconcileContext) -> None:
        latest, generation = self.latest(owner), owner.metadata.generation
        old = latest.status or OperatorStatus()
        updates = [replace(condition, observed_generation=generation) for condition in context.conditions]
        status = replace(old, conditions=merged(old.conditions, *updates), observed_generation=generation)
        if context.applied:
            resources = [related for _, related in sorted(context.home.inventory.wanted.items())]
            generations = [
                Generation(**asdict(related), last_generation=deployment.metadata.generation)
                for related in resources
                if related.resource == DEPLOYMENTS.plural
                and (deployment := self.cached_deployment(related.name, related.namespace))
            ]
            status = replace(status, related_resources=resources, generations=generations)
        with suppress(NotFound):
            await self.owners.update_status(replace(latest, status=old), status)


def applied_message(role: str, newer_crds: Sequence[str]) -> str:
    kept = f". These CRDs are from a newer release, and were left unchanged: {', '.join(newer_crds)}"
    return f"The {role}'s objects are applied" + (kept if newer_crds else "")


def _single_name(names: Collection[str]) -> str:
    """The name to select by, if there is just one. Otherwise the whole kind is watched."""
    return next(iter(names)) if len(names) == 1 else ""


def _revision(obj: Object) -> object:
    meta = obj.metadata
    return meta.uid, meta.generation or meta.resource_version, meta.annotations


def _all_but_status(obj: Object) -> object:
    """The generation in the metadata covers the spec."""
    return replace(obj.metadata, resource_version="")
