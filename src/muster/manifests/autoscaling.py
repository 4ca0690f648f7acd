"""Pure: recognizes autoscalers, their targets, and the field in which they set the number of replicas."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from muster.api.meta import Json
from muster.manifests.compare import Location
from muster.manifests.field_sets import fields_of
from muster.manifests.identity import Identity
from muster.manifests.kinds import group_kind
from muster.manifests.ownership import is_person

_HPA = "autoscaling", "HorizontalPodAutoscaler"
_SCALED_OBJECT = "keda.sh", "ScaledObject"
# It scales only for HorizontalPodAutoscalers, and its entry in managedFields outlives them.
_HPA_MANAGER = "kube-controller-manager"


@dataclass(frozen=True, slots=True)
class Autoscaler:
    title: str
    scales_to_zero: bool = True

    def controls(self, current: int, wanted: object) -> bool:
        """An autoscaler that does not scale to zero is switched off there, so the manifest decides."""
        return self.scales_to_zero or (current != 0 and wanted != 0)


def autoscalers_among(objects: Iterable[Json]) -> dict[Identity, Autoscaler]:
    """The autoscalers among manifests or live objects, by their targets."""
    found = {}
    for obj in objects:
        kind, metadata = group_kind(obj), obj["metadata"]
        match obj:
            case {"spec": {"scaleTargetRef": {"name": str(name)} as target} as spec} if kind in (
                _HPA,
                _SCALED_OBJECT,
            ):
                group = str(target.get("apiVersion") or "apps/v1").rpartition("/")[0]
                by_keda = kind == _SCALED_OBJECT or "scaledobject.keda.sh/name" in (
                    metadata.get("labels") or {}
                )
                target_id = (
                    group,
                    str(target.get("kind") or "Deployment"),
                    metadata.get("namespace") or "",
                    name,
                )
                found[target_id] = Autoscaler(
                    f"{obj['kind']} {metadata.get('name')}", by_keda or spec.get("minReplicas") == 0
                )
    return found


def scaling_controller(live: Json) -> Autoscaler | None:
    """The controller that last set the replicas through the scale subresource, if it needs no autoscaler object."""
    managers = (entry.get("manager", "") for entry in _scale_entries(live))
    return next((Autoscaler(name) for name in managers if name != _HPA_MANAGER and not is_person(name)), None)


def replicas_location(live: Json) -> Location:
    """A custom resource can keep its count anywhere. The first write through the scale subresource shows where."""
    paths = sorted(fields_of(_scale_entries(live)), key=len)
    return tuple(step[2:] for step in paths[-1]) if paths else ("spec", "replicas")


def value_at(value: Any, location: Location) -> Any:
    for key in location:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def with_value(value: Any, location: Location, new: Any) -> Any:
    if not location:
        return new
    parent = value if isinstance(value, dict) else {}
    return parent | {location[0]: with_value(parent.get(location[0]), location[1:], new)}


def _scale_entries(live: Json) -> list[Json]:
    return [
        entry for entry in live["metadata"].get("managedFields") or [] if entry.get("subresource") == "scale"
    ]
