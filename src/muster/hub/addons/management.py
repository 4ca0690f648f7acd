"""Decides for each ClusterManagementAddOn where it is installed, and whose turn it is to be configured.

It watches those, their configs, their placements and decisions, whether clusters take work, and the part of each
ManagedClusterAddOn that a rollout depends on. What then happens on one cluster is up to `Installations`.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from muster import clock
from muster.api.addon import (
    ADDONS,
    MANAGEMENT_ADDONS,
    PROGRESSING,
    ClusterManagementAddOn,
    InstallPlacement,
    ManagedClusterAddOn,
)
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.conditions import find
from muster.api.placement import PLACEMENTS
from muster.errors import MusterError
from muster.hub.addons import configs
from muster.hub.addons.configs import Revisions, Store
from muster.hub.addons.install import Installer
from muster.hub.addons.plan import Order, Plan, Planner, Plans, Track
from muster.hub.addons.progressions import progression_of, status_of
from muster.hub.decisions import Decisions
from muster.kube.errors import Conflict
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling.selection import PlacementId, placement_id

# A rollout looks at every cluster, so reports are gathered for longer the more there are: 1 s for 5,000.
GATHER_SECONDS_PER_CLUSTER = 0.0002
MAX_TIMER_SECONDS = 3600  # Soak times and deadlines go by the wall clock, which can be set.


class Stop(Exception):
    """Raised by a reconciler to end the chain without an error."""


@dataclass
class Chain:
    errors: list[MusterError] = field(default_factory=list)

    @property
    def trouble(self) -> str:
        """A lost race is not worth telling."""
        return "; ".join(str(error) for error in self.errors if not isinstance(error, Conflict))


State = TypeVar("State", bound=Chain)


async def run_chain(reconcilers: Sequence[Callable[[State], Awaitable[None]]], state: State) -> None:
    """Runs them in order. A failure does not hold up those after it, and all failures are raised as one."""
    for reconciler in reconcilers:
        try:
            await reconciler(state)
        except Stop:
            break
        except MusterError as error:
            state.errors.append(error)
    if state.errors:
        raise MusterError(state.trouble) if state.trouble else state.errors[0]


@dataclass(kw_only=True)
class _Pass(Chain):
    management: ClusterManagementAddOn
    defaults: Revisions = field(default_factory=dict)
    tracks: list[Track] = field(default_factory=list)


class Management(Controller):
    name = "addon-management"

    def __init__(self, hub: Manager, store: Store, plans: Plans, grace: float) -> None:
        super().__init__()
        self._store, self._plans = store, plans
        self._managements = self.watch(hub.informers.of(MANAGEMENT_ADDONS), when=_intent)
        by_config = self._managements.index("config", configs.named_by)
        self._by_placement = self._managements.index("placement", _placements)
        store.wake(self, lambda ref: [each.name for each in by_config[ref]])
        addons = self.needs(hub.informers.of(ADDONS))
        self._by_name, self._by_cluster = addons.index("name", lambda x: [x.name]), addons.by_namespace()
        addons.listen(self._addon_changed)
        self._placements, self._decisions = hub.informers.of(PLACEMENTS), Decisions(hub)
        self._decisions.wake(self, self._following)
        self.watch(hub.informers.of(CLUSTERS), self._reaching, when=lambda cluster: cluster.takes_work)
        self._installer = Installer(hub, self._decisions, grace)
        self._chain = (
            self._filter,
            self._resolve,
            self._install,
            self._roll_out,
            self._uninstall,
            self._report,
        )

    async def reconcile(self, key: str) -> None:
        if management := self._managements.get(key):
            await run_chain(self._chain, _Pass(management=management))
        else:
            self._forget(key)

    async def _filter(self, state: _Pass) -> None:
        if state.management.manages_itself or state.management.deleting:
            self._forget(state.management.name)
            raise Stop

    async def _resolve(self, state: _Pass) -> None:
        management = state.management
        written = configs.recorded(management.status.defaultconfig_references)
        state.defaults = self._store.hashed(
            configs.defaults(management), written, by_hub=management.has_template
        )
        state.tracks = [self._track(management, each, state.defaults) for each in management.placements or []]

    async def _install(self, state: _Pass) -> None:
        await self._installer.install(state.management, state.tracks, self._installed(state))

    async def _roll_out(self, state: _Pass) -> None:
        management, addons = state.management, self._installed(state)
        plan, defaults = Plan(management.metadata.uid), configs.overlaid(state.defaults, {})
        if management.placements is None:
            plan.otherwise = Order(defaults)
        else:
            able, before = set(filter(self._installer.able, addons)), self._plans.of(management)
            planner = Planner(
                defaults, state.tracks, addons, able, before, management.has_template, clock.now()
            )
            plan.orders = planner.orders()
        self._plans.publish(management, plan, addons)
        for track in state.tracks:
            self._again(state, track.step.recheck)

    async def _uninstall(self, state: _Pass) -> None:
        self._again(
            state, await self._installer.uninstall(state.management, state.tracks, self._installed(state))
        )

    async def _report(self, state: _Pass) -> None:
        status = status_of(state.management, state.defaults, state.tracks, state.trouble)
        await self._managements.update_status(state.management, status)

    def _track(
        self, management: ClusterManagementAddOn, named: InstallPlacement, defaults: Revisions
    ) -> Track:
        wanted = configs.overlaid(defaults, dict.fromkeys(configs.refs(named.configs), ""))
        written = configs.recorded(progression_of(management, named).config_references)
        known = written | {ref: hash for ref, hash in defaults.items() if hash}
        placement = self._placements.get(named.name, named.namespace)
        return Track(
            named,
            self._decisions.of(named.name, named.namespace),
            self._store.hashed(wanted, known, by_hub=management.has_template),
            placement.spec.decision_strategy.group_strategy.clusters_per_decision_group if placement else 0,
        )

    def _installed(self, state: _Pass) -> dict[str, ManagedClusterAddOn]:
        return {each.metadata.namespace: each for each in self._by_name[state.management.name]}

    def _again(self, state: _Pass, seconds: float | None) -> None:
        if seconds is not None:
            self.queue.add_after(state.management.name, min(seconds, MAX_TIMER_SECONDS))

    def _forget(self, name: str) -> None:
        self._plans.forget(name)
        self._installer.forget(name)

    def _following(self, placement: PlacementId) -> list[str]:
        return [each.name for each in self._by_placement[placement]]

    def _reaching(self, cluster: ManagedCluster) -> list[str]:
        choosing = [key for each in self._decisions.choosing(cluster.name) for key in self._following(each)]
        return choosing + [each.name for each in self._by_cluster[cluster.name]]

    def _addon_changed(self, old: ManagedClusterAddOn | None, new: ManagedClusterAddOn | None) -> None:
        """Health, credentials and the like concern one cluster alone, and never start a pass here."""
        addon = new or old
        management = self._managements.get(addon.name) if addon else None
        if management and management.placements is not None and _standing(old) != _standing(new):
            size = len(self._plans.of(management).orders)
            self.queue.add_after(management.name, size * GATHER_SECONDS_PER_CLUSTER)


def _standing(addon: ManagedClusterAddOn | None) -> object:
    if addon is None:
        return None
    entries, reported = addon.status.config_references, find(addon.status.conditions, PROGRESSING)
    moved = (reported.reason, reported.last_transition_time) if reported and entries else None
    return addon.metadata.uid, addon.deleting, addon.spec.configs, entries, moved


def _intent(management: ClusterManagementAddOn) -> object:
    """The status counts for its hashes, which an add-on's own manager may write."""
    meta, status = management.metadata, management.status
    hashes = [configs.recorded(each.config_references) for each in status.install_progressions]
    return meta.uid, meta.generation, management.manages_itself, status.defaultconfig_references, hashes


def _placements(management: ClusterManagementAddOn) -> list[PlacementId]:
    return [placement_id(each.name, each.namespace) for each in management.placements or []]
