"""Hides the values of Secrets, wherever in an object they are embedded."""

from typing import Any

# Not valid base64, so that a masked object which is applied by mistake is rejected.
MASK = "(hidden)"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def masked(value: Any) -> Any:
    """A copy of any JSON value, such as a work or a release, that shows no Secret's values. Keys stay."""
    if isinstance(value, list):
        return [masked(item) for item in value]
    if not isinstance(value, dict):
        return value
    result = {key: masked(child) for key, child in value.items()}
    match result:
        case {"kind": "Secret"}:
            result = _without_values(result)
        case {"target": {"kind": "Secret"}, "merge": dict(patch)}:
            result["merge"] = _without_values(patch)
        case {"resourceMeta": {"kind": "Secret"}, "statusFeedback": {"values": list(values)}}:
            hidden = {"fieldValue": {"type": "String", "string": MASK}}
            result["statusFeedback"] = {
                "values": [entry | hidden for entry in values if isinstance(entry, dict)]
            }
    # kubectl keeps a copy of the whole object in this annotation.
    if isinstance(copy := result.get(_LAST_APPLIED), str) and '"Secret"' in copy:
        result[_LAST_APPLIED] = MASK
    return result


def _without_values(secret: dict[str, Any]) -> dict[str, Any]:
    def hide(values: Any) -> Any:
        if isinstance(values, dict):
            return {key: value and MASK for key, value in values.items()}
        return values and MASK

    return secret | {part: hide(secret[part]) for part in ("data", "stringData") if part in secret}
