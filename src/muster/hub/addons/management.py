"""Reconciles each ClusterManagementAddOn: which clusters have it, and when each gets a new configuration.

It watches those, their configs, their Placements and decisions, whether clusters are accepted, and the part of each
ManagedClusterAddOn that a rollout depends on. `InstallationController` does the work on each single cluster.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from muster import clock
from muster.addon_templates import configs
from muster.addon_templates.configs import ConfigHashes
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
from muster.hub.addons.config_cache import ConfigCache
from muster.hub.addons.installer import AddOnInstaller, AddOnsByCluster
from muster.hub.addons.management_status import current_progression, management_status
from muster.hub.addons.rollout import (
    AddOnRolloutPlanner,
    Assignment,
    AssignmentCache,
    Assignments,
    PlacementRollout,
)
from muster.hub.decisions import SelectionReader
from muster.hub.pacing import GATHER_SECONDS_PER_WORK, MAX_TIMER_SECONDS
from muster.kube.errors import Conflict
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling.selection import PlacementId, placement_id


class StopChain(Exception):
    """Raised by a step to end the chain without an error."""


@dataclass
class ChainState:
    errors: list[MusterError] = field(default_factory=list)

    @property
    def error_message(self) -> str:
        """Conflicts are routine, and are left out."""
        return "; ".join(str(error) for error in self.errors if not isinstance(error, Conflict))


StateT = TypeVar("StateT", bound=ChainState)


async def run_chain(steps: Sequence[Callable[[StateT], Awaitable[None]]], state: StateT) -> None:
    """Runs the steps in order. A failure does not stop the later steps, and all failures are raised as one."""
    for step in steps:
        try:
            await step(state)
        except StopChain:
            break
        except MusterError as error:
            state.errors.append(error)
    if state.errors:
        only_conflicts = all(isinstance(error, Conflict) for error in state.errors)
        raise state.errors[0] if only_conflicts else MusterError(state.error_message)


@dataclass(kw_only=True)
class _ReconcileState(ChainState):
    management: ClusterManagementAddOn
    defaults: ConfigHashes = field(default_factory=dict)
    rollouts: list[PlacementRollout] = field(default_factory=list)


class ManagementController(Controller):
    name = "addon-management"

    def __init__(
        self, hub: Manager, store: ConfigCache, assignments: AssignmentCache, grace_seconds: float
    ) -> None:
        super().__init__()
        self._store, self._assignments = store, assignments
        self._managements = self.watch(hub.informers.of(MANAGEMENT_ADDONS), when=_management_inputs)
        by_config = self._managements.index("config", configs.all_refs)
        self._by_placement = self._managements.index("placement", _placement_ids)
        store.notify(self, lambda ref: [management.name for management in by_config[ref]])
        addons = self.needs(hub.informers.of(ADDONS))
        self._addons_by_name = addons.index("name", lambda addon: [addon.name])
        self._addons_by_cluster = addons.by_namespace()
        addons.listen(self._addon_changed)
        self._placements, self._decisions = hub.informers.of(PLACEMENTS), SelectionReader(hub)
        self._decisions.wake(self, self._keys_for_placement)
        self.watch(
            hub.informers.of(CLUSTERS), self._keys_for_cluster, when=lambda cluster: cluster.takes_work
        )
        self._installer = AddOnInstaller(hub, self._decisions, grace_seconds)
        self._steps = (
            self._skip_unmanaged,
            self._resolve_configs,
            self._install,
            self._roll_out,
            self._uninstall,
            self._write_status,
        )

    async def reconcile(self, key: str) -> None:
        if management := self._managements.get(key):
            await run_chain(self._steps, _ReconcileState(management=management))
        else:
            self._forget(key)

    async def _skip_unmanaged(self, state: _ReconcileState) -> None:
        if state.management.manages_itself or state.management.deleting:
            self._forget(state.management.name)
            raise StopChain

    async def _resolve_configs(self, state: _ReconcileState) -> None:
        management = state.management
        reported = configs.desired_hashes(management.status.defaultconfig_references)
        state.defaults = self._store.hashes(
            configs.default_refs(management), reported, templated=management.has_template
        )
        state.rollouts = [
            self._rollout(management, placement, state.defaults) for placement in management.placements or []
        ]

    async def _install(self, state: _ReconcileState) -> None:
        await self._installer.install(state.management, state.rollouts, self._installed(state))

    async def _roll_out(self, state: _ReconcileState) -> None:
        management, addons = state.management, self._installed(state)
        assignments, defaults = (
            Assignments(management.metadata.uid),
            configs.with_overrides(state.defaults, {}),
        )
        if management.placements is None:
            assignments.default = Assignment(defaults)
        else:
            accepted = set(filter(self._installer.accepted_cluster, addons))
            previous = self._assignments.get(management)
            planner = AddOnRolloutPlanner(
                defaults, state.rollouts, addons, accepted, previous, management.has_template, clock.now()
            )
            assignments.by_cluster = planner.assign()
        previous_default = self._assignments.get(management).default
        if assignments.default != previous_default or any(rollout.step.start for rollout in state.rollouts):
            await self._require_current(management)
        self._assignments.publish(management, assignments, addons)
        for rollout in state.rollouts:
            self._requeue(state, rollout.step.recheck)

    async def _require_current(self, management: ClusterManagementAddOn) -> None:
        """A config's watch can be ahead of this one, and its change must not roll out by a replaced strategy."""
        live = await self._managements.client.find(MANAGEMENT_ADDONS, management.name)
        if live is None or live.spec_version != management.spec_version:
            raise StopChain  # The watch brings the edit.

    async def _uninstall(self, state: _ReconcileState) -> None:
        delay = await self._installer.uninstall(state.management, state.rollouts, self._installed(state))
        self._requeue(state, delay)

    async def _write_status(self, state: _ReconcileState) -> None:
        status = management_status(state.management, state.defaults, state.rollouts, state.error_message)
        await self._managements.update_status(state.management, status)

    def _rollout(
        self, management: ClusterManagementAddOn, entry: InstallPlacement, defaults: ConfigHashes
    ) -> PlacementRollout:
        wanted = configs.with_overrides(defaults, dict.fromkeys(configs.refs_of(entry.configs), ""))
        reported = configs.desired_hashes(current_progression(management, entry).config_references)
        reported |= {ref: hash for ref, hash in defaults.items() if hash}
        placement = self._placements.get(entry.name, entry.namespace)
        return PlacementRollout(
            entry,
            self._decisions.of(entry.name, entry.namespace),
            self._store.hashes(wanted, reported, templated=management.has_template),
            placement.spec.decision_strategy.group_strategy.clusters_per_decision_group if placement else 0,
        )

    def _installed(self, state: _ReconcileState) -> AddOnsByCluster:
        return {addon.metadata.namespace: addon for addon in self._addons_by_name[state.management.name]}

    def _requeue(self, state: _ReconcileState, seconds: float | None) -> None:
        if seconds is not None:
            self.queue.add_after(state.management.name, min(seconds, MAX_TIMER_SECONDS))

    def _forget(self, name: str) -> None:
        self._assignments.forget(name)
        self._installer.forget(name)

    def _keys_for_placement(self, placement: PlacementId) -> list[str]:
        return [management.name for management in self._by_placement[placement]]

    def _keys_for_cluster(self, cluster: ManagedCluster) -> list[str]:
        placements = self._decisions.placements_selecting(cluster.name)
        selecting = [key for placement in placements for key in self._keys_for_placement(placement)]
        return selecting + [addon.name for addon in self._addons_by_cluster[cluster.name]]

    def _addon_changed(self, old: ManagedClusterAddOn | None, new: ManagedClusterAddOn | None) -> None:
        """Changes to health, credentials and the like concern only one cluster, and queue nothing here."""
        addon = new or old
        management = self._managements.get(addon.name) if addon else None
        if management and management.placements is not None and _rollout_inputs(old) != _rollout_inputs(new):
            clusters = len(self._assignments.get(management).by_cluster)
            self.queue.add_after(management.name, clusters * GATHER_SECONDS_PER_WORK)


def _rollout_inputs(addon: ManagedClusterAddOn | None) -> object:
    if addon is None:
        return None
    entries, progressing = addon.status.config_references, find(addon.status.conditions, PROGRESSING)
    transition = (progressing.reason, progressing.last_transition_time) if progressing and entries else None
    return addon.metadata.uid, addon.deleting, addon.spec.configs, entries, transition


def _management_inputs(management: ClusterManagementAddOn) -> object:
    """The hashes in the status are inputs too, because an add-on's own manager may write them."""
    meta, status = management.metadata, management.status
    hashes = [
        configs.desired_hashes(progression.config_references) for progression in status.install_progressions
    ]
    return meta.uid, meta.generation, management.manages_itself, status.defaultconfig_references, hashes


def _placement_ids(management: ClusterManagementAddOn) -> list[PlacementId]:
    return [placement_id(placement.name, placement.namespace) for placement in management.placements or []]
