"""Pure: tells from a CRD whether a controller will report on its objects.

The status subresource alone proves nothing, because generators add it to kinds whose status stays empty. What counts
is a printer column on the status, `conditions` or `observedGeneration` in its schema, or a default status.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from muster.api.meta import Json
from muster.manifests.kinds import group_kind

READINESS_TYPES = "Ready", "Available"
NO_REPORT = "its controller has not reported on it yet"

# Patterns for the groups and kinds that work without a status, whatever their CRDs suggest.
_STATUS_OPTIONAL = {
    # Istio writes a status only if that is turned on.
    "networking.istio.io": ["*"],
    "security.istio.io": ["*"],
    "telemetry.istio.io": ["*"],
    "extensions.istio.io": ["*"],
    # Configuration that the Prometheus operator only reads, unless a feature gate is on.
    "monitoring.coreos.com": ["*Monitor", "Probe", "PrometheusRule", "ScrapeConfig", "AlertmanagerConfig"],
    # Whether policies get a status depends on Cilium's version and settings.
    "cilium.io": ["*Policy"],
    # These get one when something first uses them.
    "*.crossplane.io": ["*ProviderConfig"],
    "*.upbound.io": ["*ProviderConfig"],
}
_STATUS_PATH = re.compile(r"\.status\b")
_CONDITION_PATH = re.compile(r"""\.status\.conditions\[\?\(@\.type\s*==\s*["'](\w+)["']""")


@dataclass(frozen=True, slots=True)
class ExpectedStatus:
    default: Any = None  # The status that the API server gives an object on which nothing has reported.
    condition: str = ""  # The readiness condition that the CRD shows in a column.

    def missing_from(self, obj: Json) -> str:
        """What is still awaited of an object that has no readiness condition. Empty if nothing is."""
        status = obj.get("status")
        if not status or status == self.default:
            return NO_REPORT
        return f"it has no {self.condition} condition yet" if self.condition else ""


def expected_status(crd: Json, version: str) -> ExpectedStatus | None:
    """None if nothing in the CRD says that objects of this version get a status."""
    served: Json = next((entry for entry in crd["spec"]["versions"] if entry["name"] == version), {})
    schema = served.get("schema", {}).get("openAPIV3Schema", {}).get("properties", {}).get("status", {})
    paths = [column["jsonPath"] for column in served.get("additionalPrinterColumns", [])]
    default = _default_of(schema)
    has_report_fields = bool({"conditions", "observedGeneration"} & schema.get("properties", {}).keys())
    if not (default or has_report_fields or any(map(_STATUS_PATH.match, paths))):
        return None
    shown = {found[1] for path in paths if (found := _CONDITION_PATH.match(path))}
    return ExpectedStatus(default, next((name for name in READINESS_TYPES if name in shown), ""))


def may_stay_without_status(obj: Json) -> bool:
    """Whether this is one of the well-known exceptions to what a CRD says."""
    group, kind = group_kind(obj)
    match group, kind, obj:
        # Flux reconciles only the other types.
        case "source.toolkit.fluxcd.io", "HelmRepository", {"spec": {"type": "oci"}}:
            return True
    return any(
        fnmatchcase(group, groups) and any(fnmatchcase(kind, pattern) for pattern in kinds)
        for groups, kinds in _STATUS_OPTIONAL.items()
    )


def _default_of(schema: Json) -> Any:
    """The API server goes on to default the fields of a default."""
    default = schema.get("default")
    if not isinstance(default, dict):
        return default
    fields = schema.get("properties", {})
    return {name: _default_of(field) for name, field in fields.items() if "default" in field} | default
