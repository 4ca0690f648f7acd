"""Pure: reads the values that a manifest's feedback rules ask for from its live object."""

import json
from collections.abc import Sequence
from typing import Any

from muster.api.meta import Json
from muster.api.work import FeedbackPath, FeedbackRule, FeedbackValue, FieldValue
from muster.errors import MusterError
from muster.formats.jsonpath import JsonPathError, compile_path

MAX_RAW_BYTES = 1024

_WELL_KNOWN = {
    "apps/v1 Deployment": {
        "ReadyReplicas": ".status.readyReplicas",
        "Replicas": ".status.replicas",
        "AvailableReplicas": ".status.availableReplicas",
    },
    "apps/v1 DaemonSet": {
        "NumberReady": ".status.numberReady",
        "DesiredNumberScheduled": ".status.desiredNumberScheduled",
        "NumberAvailable": ".status.numberAvailable",
    },
    "batch/v1 Job": {
        "JobComplete": '.status.conditions[?(@.type=="Complete")].status',
        "JobSucceeded": ".status.succeeded",
    },
    "v1 Pod": {
        "PodReady": '.status.conditions[?(@.type=="Ready")].status',
        "PodPhase": ".status.phase",
    },
}


class _FeedbackError(MusterError):
    """A value that cannot be reported."""


def read_feedback(obj: Json, rules: Sequence[FeedbackRule]) -> tuple[list[FeedbackValue], list[str]]:
    """The values in rule order, and a message for each that failed. An absent or null field gives neither."""
    values: dict[str, FieldValue] = {}
    errors: list[str] = []
    for rule in rules:
        paths = rule.json_paths
        if rule.type == "WellKnownStatus":
            kind = f"{obj.get('apiVersion')} {obj.get('kind')}"
            paths = [FeedbackPath(name, path) for name, path in _WELL_KNOWN.get(kind, {}).items()]
            if not paths:
                errors.append(f"{kind} has no well-known status; use a JSONPaths rule")
        for path in paths:
            try:
                value = _read(obj, path)
            except (JsonPathError, _FeedbackError) as error:
                errors.append(f"{path.name}: {error}")
                continue
            # The hub rejects a whole status in which a name repeats.
            if value is not None and values.setdefault(path.name, value) != value:
                errors.append(f"{path.name}: an earlier rule reports another value under this name")
    return [FeedbackValue(name, value) for name, value in values.items()], errors


def _read(obj: Json, path: FeedbackPath) -> FieldValue | None:
    version = str(obj.get("apiVersion")).rpartition("/")[2]
    if path.version and path.version != version:
        raise _FeedbackError(f"the path is for version {path.version}, but the object is {version}")
    matches = compile_path(path.path).find(obj)
    if not matches:
        return None
    match matches[0] if len(matches) == 1 else matches:
        case None:
            return None
        case bool(value):
            return FieldValue("Boolean", boolean=value)
        case int(value) if -(2**63) <= value < 2**63:
            return FieldValue("Integer", integer=value)
        case str(value):
            return FieldValue("String", string=value)
        case value:
            return FieldValue("JsonRaw", json_raw=_raw(value))


def _raw(value: Any) -> str:
    # Encoded piece by piece: overlapping matches can add up to far more than the object.
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    text = ""
    for piece in encoder.iterencode(value):
        text += piece
        if len(text.encode()) > MAX_RAW_BYTES:
            raise _FeedbackError(
                f"the value is over the limit of {MAX_RAW_BYTES} bytes of JSON; narrow the path"
            )
    return text
