"""The functions that Open Cluster Management adds to CEL."""

import json
from typing import Any, NoReturn

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.values import STEP_COST, Frame, Library, Metered, short_repr


def _has_conditions(value: Any) -> bool:
    conditions = value.get("conditions") if isinstance(value, dict) else None
    return isinstance(conditions, list) and bool(conditions)


def _scores(frame: Frame, cluster: dict[str, Any], name: str) -> list[dict[str, Any]]:
    scores = frame.scores(name) if frame.scores else None
    if scores is None:
        raise EvaluationError(f"the cluster has no AddOnPlacementScore named {short_repr(name)}")
    frame.charge(STEP_COST * (len(scores) + 1))
    return [dict(score) for score in scores]


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(constant)


def _parse_json(frame: Frame, text: str) -> Any:
    frame.charge(10 * STEP_COST + len(text))
    try:
        return json.loads(text, parse_int=float, parse_constant=_reject_constant)
    except (ValueError, RecursionError):
        raise EvaluationError(f"{short_repr(text)} is not valid JSON") from None


WORK: Library = {"hasConditions(dyn) bool": _has_conditions}
PLACEMENT: Library = {
    "map<string,dyn>.scores(string) list<dyn>": Metered(_scores),
    "string.parseJSON() dyn": Metered(_parse_json),
}
