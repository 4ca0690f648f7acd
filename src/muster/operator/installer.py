"""The pass that both operators make over an object: keep it installed or remove it, then say how things stand.

Besides the object, it watches everything with the operator's label, the nodes' roles and the pull secret.
"""

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from muster.api.builtin import CRDS, NODES, SECRETS, Secret
from muster.api.cluster import HUB_NAMESPACE
from muster.api.cluster_manager import ClusterManager
from muster.api.conditions import condition, merged
from muster.api.crd import Definition
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Condition, Document, Json, Object, Resource
from muster.api.operator import APPLIED, GROUP, PULL_SECRET, REMOVING, Generation, OperatorStatus
from muster.errors import MusterError
from muster.install.objects import BY_KIND, DEPLOYMENTS
from muster.install.operators import Side
from muster.install.progress import Progress
from muster.kube.client import Client
from muster.kube.errors import ConfigError, Conflict, NotFound
from muster.operator.hosting import connection_in
from muster.operator.place import INSTALLED, Installed, installed
from muster.operator.review import Review
from muster.operator.settings import OperatorSettings
from muster.operator.site import OWNED, Ledger, Site, is_ours
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager

REMOTE_SECONDS = 180  # Another cluster is not watched, so its drift is found by looking this often.
MAX_SECONDS = 3600  # Timers do not follow the wall clock, by which certificates and tokens expire.

Owner = TypeVar("Owner", ClusterManager, Klusterlet)


@dataclass
class Pass:
    """What one pass has found so far."""

    home: Site
    conditions: list[Condition] = field(default_factory=list)
    failure: tuple[str, str] = APPLIED, "ApplyFailed"  # The condition and reason for an error at this stage.
    complete: bool = False
    removed: bool = False
    delay: float = MAX_SECONDS

    def stage(self, reason: str, type: str = APPLIED) -> None:
        self.failure = type, reason

    def report(self, type: str, holds: bool, reason: str, message: str) -> None:
        self.conditions.append(condition(type, holds, reason, message))

    def again(self, seconds: float) -> None:
        self.delay = min(self.delay, max(seconds, 0.2))

    def wait(self, reason: str, message: str, seconds: float) -> None:
        self.report(REMOVING, False, reason, message)
        self.again(seconds)

    async def stop(self, role: str) -> bool:
        """Whether the pods have gone."""
        if pod := await self.home.stop(role):
            self.wait("PodsRemain", f"Waiting for the pod {pod} to end", 1)
        return not pod


class Installer(Controller, Generic[Owner]):
    workers = 4
    side: Side

    def __init__(
        self, manager: Manager, settings: OperatorSettings, definitions: Iterable[Definition]
    ) -> None:
        super().__init__()
        self.manager, self.settings = manager, settings
        self.finalizer = f"{GROUP}/{self.side.name}-cleanup"
        self._memories: dict[str, dict[Any, Any]] = {}
        informers, label = manager.informers, self.side.label
        self.objects: Informer[Owner] = informers.of(self.side.resource)
        self.watch(self.objects, when=_intent)
        # One that goes or moves may free the place that another is waiting for.
        self.follow(self.objects, self.everyone, when=lambda obj: obj.metadata.annotations.get(INSTALLED))
        for resource in OWNED:
            self.watch(informers.of(resource, label=label), lambda obj: [obj.metadata.labels[label]])
        self._nodes = self.watch(
            informers.of(NODES.seen_as(Object)),
            lambda node: self.everyone(node) if self._is_control_plane(node) else [],
            when=self._is_control_plane,
        )
        self._pull_secret = self.watch(
            informers.of(BY_KIND[SECRETS.kind], settings.namespace, name=PULL_SECRET), self.everyone
        )
        self._guarded: list[tuple[Resource[Any], Collection[str]]] = []
        self.guard(CRDS, [each.versions[0].full_name for each in definitions])

    @abstractmethod
    async def maintain(self, obj: Owner, run: Pass) -> None: ...

    @abstractmethod
    async def remove(self, obj: Owner, run: Pass) -> None: ...

    @abstractmethod
    async def observe(self, obj: Owner, run: Pass) -> None:
        """Reports on what runs. It is called after a failure too."""

    async def reconcile(self, key: str) -> float | None:
        obj = self.objects.get(key)
        if obj is None or (obj.deleting and self.finalizer not in obj.metadata.finalizers):
            self._memories.pop(key, None)
            return None
        ledger = Ledger(self.side.label, key, self.labels_from(obj), self._memories.setdefault(key, {}))
        run, failure = Pass(Site(self.manager.client, ledger, self.manager.informers)), None
        try:
            await (self.remove if obj.deleting else self.maintain)(obj, run)
        except Conflict:
            raise
        except MusterError as error:
            failure = error
            type, reason = run.failure
            run.report(type, False, reason, str(error))
            if type not in (APPLIED, REMOVING):
                run.report(APPLIED, False, reason, str(error))
        if run.removed:
            await self.objects.remove_finalizers(self.current(obj), self.finalizer)
            return None
        await self.observe(obj, run)
        await self._write_status(obj, run)
        if failure:
            raise failure
        return run.delay

    # For the subclasses.

    def everyone(self, _: object) -> list[str]:
        return [obj.name for obj in self.objects]

    def current(self, obj: Owner) -> Owner:
        """The object with this pass's own writes in it. Anyone else's edit ends the pass."""
        now = self.objects.get(obj.name)
        if now is None or (now.metadata.uid, now.metadata.generation) != (
            obj.metadata.uid,
            obj.metadata.generation,
        ):
            raise Conflict(409, {"message": f"{obj.name} has changed"})
        return now

    def labels_from(self, obj: Owner) -> dict[str, str]:
        labels = obj.metadata.labels if self.settings.sync_labels else {}
        return {
            k: v for k, v in labels.items() if k != "app" and not k.startswith("open-cluster-management.io")
        }

    def guard(self, resource: Resource[Any], names: Collection[str]) -> None:
        """Watches objects that `install` writes, which bear no label of ours."""
        self._guarded.append((resource, names))
        cache = self.manager.informers.of(resource.seen_as(Object), name=_only(names))
        self.follow(cache, lambda obj: self.everyone(obj) if obj.name in names else [], when=_revision)

    async def guarded_state(self, site: Site) -> object:
        """While this stays the same, there is no need to install them again."""
        found = [(x, names) for kind, names in self._guarded for x in await site.heads(kind, _only(names))]
        return site.client.server, {x.metadata.uid: _revision(x) for x, names in found if x.name in names}

    def note_guarded(self, site: Site) -> None:
        for resource, names in self._guarded:
            for name in names:
                site.ledger.note(resource, name, HUB_NAMESPACE if resource.namespaced else "")

    def secrets_named(self, name: str) -> Informer[Secret]:
        """Watches the Secrets of this name, in the namespaces where objects run."""

        def users(secret: Object) -> list[str]:
            return [x.name for x in self.objects if secret.metadata.namespace in self.namespaces_of(x)]

        return self.watch(self.manager.informers.of(SECRETS, name=name), users)

    @abstractmethod
    def namespaces_of(self, obj: Owner) -> Collection[str]: ...

    def replicas(self, hosted: bool) -> int:
        several = sum(map(self._is_control_plane, self._nodes)) > 1
        return self.settings.replicas or (3 if several and not hosted else 1)

    async def check_place(self, obj: Owner, run: Pass, review: Review, place: Installed, field: str) -> None:
        """Adds the findings that depend on what is there already. `field` is the one that chose the namespace."""
        before = installed(obj)
        if before and before.hosted != place.hosted:
            review.invalid.append(
                "spec.deployOption.mode: an installation cannot become hosted, or stop being so; make another"
            )
        for other in self.objects:
            with suppress(MusterError):
                if (
                    other.name != obj.name
                    and (taken := installed(other))
                    and taken.namespace == place.namespace
                ):
                    review.invalid.append(f"{field}: {place.namespace} is in use by {other.name}")
        deployments = await run.home.labelled(DEPLOYMENTS)
        running = [x.name for x in deployments if not is_ours(DEPLOYMENTS.kind, x) and Progress.of(x).wanted]
        if running and review.passed:
            run.stage("OcmIsRunning")
            raise MusterError(
                f"OCM's {', '.join(sorted(running))} must stop first; `muster migrate` moves over"
            )

    async def claim(self, obj: Owner, place: Installed, *finalizers: str) -> None:
        """Comes before anything is made."""
        now: Owner = self.current(obj)
        record = msgspec.json.encode(place).decode()
        wanted = list(dict.fromkeys([*now.metadata.finalizers, self.finalizer, *finalizers]))
        if wanted != now.metadata.finalizers or now.metadata.annotations.get(INSTALLED) != record:
            await self.objects.update(
                now, {"metadata": {"finalizers": wanted, "annotations": {INSTALLED: record}}}
            )

    @asynccontextmanager
    async def target(
        self, run: Pass, place: Installed, secrets: Informer[Secret], name: str
    ) -> AsyncIterator[Site]:
        """The cluster that the object is about: this one, or in the hosted modes the one in that Secret."""
        if not place.hosted:
            yield run.home
            return
        secret = secrets.get(name, place.namespace) or await secrets.client.find(
            SECRETS, name, place.namespace
        )
        if secret is None:
            raise ConfigError(
                f"the Secret {place.namespace}/{name}, with the cluster's kubeconfig, does not exist"
            )
        run.again(REMOTE_SECONDS)
        async with Client(connection_in(secret)) as client:
            client.transport.write_guard = self.manager.client.transport.write_guard
            # Unlike /version, this needs a credential.
            await client.get_json("/apis/rbac.authorization.k8s.io")
            yield Site(client, run.home.ledger)

    async def copy_pull_secret(self, home: Site, namespace: str) -> list[Json]:
        """Returns the pods' imagePullSecrets. Without a source, pruning takes the copy away."""
        source = self._pull_secret.get(PULL_SECRET, self.settings.namespace)
        if source is None:
            return []
        await home.ensure(copy_of(source, BY_KIND[SECRETS.kind], namespace))
        return [{"name": PULL_SECRET}]

    def deployment(self, name: str, namespace: str) -> Document | None:
        return self.manager.informers.of(DEPLOYMENTS, label=self.side.label).get(name, namespace)

    def _is_control_plane(self, node: Object) -> bool:
        return any(label in node.metadata.labels for label in self.settings.control_plane_labels)

    async def _write_status(self, obj: Owner, run: Pass) -> None:
        now, generation = self.current(obj), obj.metadata.generation
        before = now.status or OperatorStatus()
        news = [replace(each, observed_generation=generation) for each in run.conditions]
        status = replace(before, conditions=merged(before.conditions, *news), observed_generation=generation)
        if run.complete:
            resources = [each for _, each in sorted(run.home.ledger.wanted.items())]
            generations = [
                Generation(**asdict(each), last_generation=live.metadata.generation)
                for each in resources
                if each.resource == DEPLOYMENTS.plural
                and (live := self.deployment(each.name, each.namespace))
            ]
            status = replace(status, related_resources=resources, generations=generations)
        with suppress(NotFound):
            await self.objects.update_status(replace(now, status=before), status)


def copy_of(source: Document, resource: Resource[Document], namespace: str) -> Json:
    content = {key: value for key, value in source.json().items() if key in ("type", "data", "binaryData")}
    return resource.body(source.name, namespace, **content)


def applied_message(what: str, newer_crds: Sequence[str]) -> str:
    kept = f". These CRDs are from a newer release, and were left so: {', '.join(newer_crds)}"
    return f"The {what}'s objects are applied" + (kept if newer_crds else "")


def _only(names: Collection[str]) -> str:
    return next(iter(names)) if len(names) == 1 else ""


def _revision(obj: Object) -> object:
    meta = obj.metadata
    return meta.uid, meta.generation or meta.resource_version, meta.annotations


def _intent(obj: Object) -> object:
    return replace(obj.metadata, resource_version="")
