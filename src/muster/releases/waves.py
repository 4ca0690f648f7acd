"""Pure: divides the selected clusters among the waves of a rollout."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster.api.cluster import ManagedCluster
from muster.api.gates import Gate, Window
from muster.api.meta import LabelSelector
from muster.api.release import Rollout, Stage
from muster.api.times import duration
from muster.errors import MusterError
from muster.kube.selectors import matcher
from muster.releases import gates, windows
from muster.releases.cluster_state import ClusterProgress
from muster.rollout.engine import RolloutState
from muster.rollout.policy import CountOrPercent


@dataclass(frozen=True)
class Wave:
    name: str
    stage: int  # Its index among the rollout's stages.
    clusters: Sequence[str]
    soak: float
    max_failures: int
    approval: str  # The stage whose approval it needs, if any.
    test: bool = False
    gates: Sequence[Gate] = ()
    windows: Sequence[Window] = ()


def check(rollout: Rollout) -> None:
    if not duration(rollout.deadline):
        raise MusterError("the deadline must be more than 0")
    for stage in rollout.stages:
        matcher(stage.selector or LabelSelector())
        if any(
            size is not None and not CountOrPercent.read(size, stage.name).amount
            for size in (stage.count, stage.wave_size)
        ):
            raise MusterError(f"the stage {stage.name} has a count or wave size of 0")
    owners: list[Rollout | Stage] = [rollout, *rollout.stages]
    for owner in owners:
        for gate in owner.gates:
            gates.check(gate)
        for window in owner.windows:
            windows.check(window)
    make_waves(rollout, [], {})


def make_waves(
    rollout: Rollout, clusters: Sequence[ManagedCluster], progress: Mapping[str, ClusterProgress]
) -> list[Wave]:
    """Clusters that have the revision keep their places. Those that it would not change come late, and unreachable
    ones last. A stage may be empty."""

    def order(cluster: ManagedCluster) -> tuple[float, bool, bool, str]:
        known = progress.get(cluster.name) or ClusterProgress(RolloutState.NEW)
        sent = math.inf if known.wave is None else known.wave
        return sent, bool(known.blocked), known.wave is None and known.unchanged, cluster.name

    left, waves = sorted(clusters, key=order), []
    for index, stage in enumerate([*rollout.stages, Stage("rest" if rollout.stages else "all")]):
        matches = matcher(stage.selector or LabelSelector())
        members = [cluster for cluster in left if matches(cluster.metadata.labels)][
            : _share(stage.count, len(clusters))
        ]
        taken = {cluster.name for cluster in members}
        left = [cluster for cluster in left if cluster.name not in taken]
        if not members and 0 < index == len(rollout.stages):
            break
        tolerated = rollout.max_failures if stage.max_failures is None else stage.max_failures
        soak, approval = duration(stage.soak or rollout.soak), stage.name if stage.approval else ""
        test = rollout.test if stage.test is None else stage.test
        checks, times = [*rollout.gates, *stage.gates], stage.windows or rollout.windows
        for name, names in _divide(stage, members, len(clusters)):
            waves.append(
                Wave(name, index, names, soak, _share(tolerated, len(names)), approval, test, checks, times)
            )
    return waves


def _divide(stage: Stage, members: Sequence[ManagedCluster], total: int) -> list[tuple[str, list[str]]]:
    by_value: dict[str | None, list[str]] = {}
    for cluster in members:
        by_value.setdefault(cluster.metadata.labels.get(stage.wave_label), []).append(cluster.name)
    size, result = max(_share(stage.wave_size, total), 1), []
    for value in sorted(by_value, key=lambda value: (value is None, value)):
        name, names = stage.name, by_value[value]
        if stage.wave_label:
            name += f" (no {stage.wave_label})" if value is None else f" ({stage.wave_label}={value})"
        for at in range(0, len(names), size):
            result.append((f"{name} {at // size + 1}" if len(names) > size else name, names[at : at + size]))
    return result or [(stage.name, [])]


def _share(value: int | str | None, total: int) -> int:
    """Percentages round up, and no value means all."""
    if value is None:
        return total
    share = CountOrPercent.read(value, "a share of clusters")
    return min(math.ceil(share.amount * total / 100) if share.percent else share.amount, total)
