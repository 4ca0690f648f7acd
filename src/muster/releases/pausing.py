"""Pure: the change that makes an agent keep its hands off a work's objects, and the one that ends that."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.api.meta import Json, Object
from muster.api.release import PAUSED, WORK_PAUSED
from muster.api.work import APPLIED, WorkSummary
from muster.releases.release_work import ReleaseWork
from muster.releases.stamps import valid_stamp
from muster.works import layout, reports
from muster.works.writer import WorkChange


def is_paused(work: Object) -> bool:
    return work.metadata.annotations.get(PAUSED) == "true"


def hides_changes(work: WorkSummary) -> bool:
    """Whether a report may be about older objects: OCM's agent calls a paused work applied without updating any."""
    return is_paused(work) and not reports.is_from_muster_agent(work)


def pause_change(old: ReleaseWork, now: float, *, paused: bool) -> WorkChange:
    """OCM's agent knows no pause. The nearest thing is CreateOnly, under which it only creates what is missing."""
    present: Sequence[Json] = old.spec.get("manifestConfigs") or []
    wildcards = [
        layout.create_only_config((*kind, "*", "*"), old.plurals)
        for kind in sorted({x[:2] for x in old.objects})
    ]
    configs = [config for config in present if not _pauses(config)]
    if paused and not reports.is_from_muster_agent(old.work):
        configs = wildcards + configs
    spec = None if configs == present else old.spec | {"manifestConfigs": configs}
    if (stamp := valid_stamp(old.document)) and not paused:
        stamp = replace(stamp, resumed=now)
    return WorkChange(spec, annotations={PAUSED: "true" if paused else None}, stamp=stamp)


def has_stopped(work: WorkSummary) -> bool:
    """Whether the agent has seen the pause."""
    conditions = reports.current_conditions(work)
    by_strategy = APPLIED in conditions and not reports.is_from_muster_agent(work)
    return work.deleting or (is_paused(work) and (WORK_PAUSED in conditions or by_strategy))


def _pauses(config: Json) -> bool:
    strategy = config.get("updateStrategy") or {}
    return config["resourceIdentifier"].get("name") == "*" and strategy.get("type") == "CreateOnly"
