"""Hides the values of Secrets, wherever they are embedded or quoted.

Only the fields that are known to be harmless are shown, so a misspelled or misplaced field is hidden too.
"""

import base64
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from muster.api.meta import Json

# Not valid base64, so that a masked object which is applied by mistake is rejected.
MASK = "(hidden)"
# To look for a shorter value in a message would hit ordinary words and counts.
MIN_QUOTED_LENGTH = 4

_HARMLESS = {"apiVersion", "kind", "type", "immutable"}
_HARMLESS_METADATA = {
    *("name", "generateName", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp"),
    *(
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "labels",
        "finalizers",
        "ownerReferences",
        "managedFields",
    ),
}
_HARMLESS_ANNOTATION = re.compile(
    r"fleet\.muster\.dev/.+|(meta\.)?helm\.sh/.+|kubernetes\.io/service-account\.(name|uid)"
)
_MESSAGE_FIELDS = "message", "cause", "failure", "note"
_KEY = re.compile(r"[-\w./]+")
_STRING_DATA = re.compile(r"string[-_ ]?data", re.IGNORECASE)
# In YAML or JSON text, which may itself be quoted.
_SECRET_KIND_TEXT = re.compile(
    r"""kind[\\"']*\s*:[\s\\"']*secret(s|list)?\b|string_?data[\\"']*:""", re.IGNORECASE
)
_DATA_KEY_TEXT = re.compile(r"""\b(string_?)?data[\\"']*\s*:""", re.IGNORECASE)
_ABOUT_SECRET = re.compile(r"\bsecrets?\b|string_?data", re.IGNORECASE)
# Where the API server prints a value of the wrong type, or a whole request.
_SERVER_QUOTE = re.compile(
    r"(expected \w+, got |cannot unmarshal number (?=[-\d])|patch: Invalid value: ).+", re.DOTALL
)


def masked(value: Any) -> Any:
    """A copy of any JSON value, such as a work or a release, that shows no Secret's values. Keys stay."""
    hidden: set[str] = set()
    result = _mask(value, hidden, is_manifest=True)
    if hidden and isinstance(result, dict) and "status" in result:
        result["status"] = _with_clean_messages(result["status"], _spellings(hidden))
    return result


def masked_message(message: str, about: Any = None) -> str:
    """An error's message without the values of Secrets. `about` is the manifest that caused it, if that is known."""
    hidden: set[str] = set()
    _mask(about, hidden, is_manifest=True)
    if hidden or _ABOUT_SECRET.search(message):
        message = _SERVER_QUOTE.sub(rf"\1{MASK}", message)
    return _without(message, _spellings(hidden))


def _mask(value: Any, hidden: set[str], *, is_manifest: bool = False) -> Any:
    """Adds the values that it hides to `hidden`."""
    if isinstance(value, list):
        return [_mask(item, hidden, is_manifest=is_manifest) for item in value]
    if isinstance(value, str):
        return MASK if _embeds_secret(value, hidden) else value
    if not isinstance(value, dict):
        return value
    if names_secret(value) and (is_manifest or not _is_reference(value)):
        return _mask_secret(value, hidden)
    result = {key: _mask_field(key, child, hidden) for key, child in value.items()}
    match value:
        case {"kind": "SecretList", "items": list(items)}:  # Its items name no kind.
            result["items"] = [_mask_secret(item, hidden) for item in items]
        case {"target": dict(target), "merge": patch} if names_secret(target):
            result["merge"] = _mask_secret(patch, hidden)
        case {"resourceMeta": dict(meta), "statusFeedback": {"values": list(values)}} if names_secret(meta):
            field_value = {"fieldValue": {"type": "String", "string": MASK}}
            result["statusFeedback"] = {
                "values": [entry | field_value for entry in values if isinstance(entry, dict)]
            }
    return result


def _mask_field(key: object, value: Any, hidden: set[str]) -> Any:
    if _STRING_DATA.fullmatch(str(key)):  # Only a Secret, or a template for one, has this field.
        return _hide(value, hidden)
    if key in _MESSAGE_FIELDS and isinstance(value, str):
        value = masked_message(value)
    return _mask(value, hidden, is_manifest=key in ("manifests", "items"))


def _mask_secret(secret: Any, hidden: set[str]) -> Any:
    if not isinstance(secret, dict):
        return _hide(secret, hidden)
    found: set[str] = set()

    def mask_metadata(key: str, value: Any) -> Any:
        if key == "annotations" and isinstance(value, dict):
            return {
                name: _mask(text, found) if _HARMLESS_ANNOTATION.fullmatch(str(name)) else _hide(text, found)
                for name, text in value.items()
            }
        return _mask(value, found) if key in _HARMLESS_METADATA else _hide(value, found)

    def mask_part(key: str, value: Any) -> Any:
        if key == "metadata" and isinstance(value, dict):
            return {name: mask_metadata(name, child) for name, child in value.items()}
        return value if key in _HARMLESS and isinstance(value, str | bool) else _hide(value, found)

    result = {key: mask_part(key, value) for key, value in secret.items()}
    metadata = secret["metadata"] if isinstance(secret.get("metadata"), dict) else {}
    # Messages name the object, and a gap there would give away a value that equals the name.
    hidden |= found - {str(metadata.get("name")), str(metadata.get("namespace"))}
    return result


def _hide(value: Any, hidden: set[str]) -> Any:
    if isinstance(value, list):
        return [_hide(item, hidden) for item in value]
    if isinstance(value, dict):
        result = {key: _hide(child, hidden) for key, child in value.items()}
        # YAML reads `{password:hunter2}` as one key.
        malformed = [str(key) for key in value if not _KEY.fullmatch(str(key))]
        hidden.update(malformed)
        return MASK if malformed else result
    if value is None or value == "":
        return value
    hidden.add(str(value))
    return MASK


def names_secret(obj: Json) -> bool:
    kind = obj.get("kind") or obj.get("Kind")
    is_core = "." not in str(obj.get("apiVersion") or obj.get("group") or "")
    return isinstance(kind, str) and _is_secret_kind(kind.strip().lower(), is_core)


@lru_cache(maxsize=256)
def _is_secret_kind(kind: str, is_core: bool) -> bool:
    """No other kind of the core group is close to it, so there a similar name is a typo."""
    return kind == "secret" or (is_core and SequenceMatcher(None, kind[:20], "secret").ratio() >= 0.8)


def _is_reference(obj: Json) -> bool:
    """Whether it only points to a Secret, as a patch's target or an entry in a status does."""
    return not any(str(key).lower().endswith("data") or isinstance(value, dict) for key, value in obj.items())


def _embeds_secret(text: str, hidden: set[str]) -> bool:
    """Whether the text is a document with a Secret in it, as kubectl's last-applied-configuration can be."""
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            document = json.loads(text)
            return bool(_mask(document, hidden) != document)
    return bool(_SECRET_KIND_TEXT.search(text) and _DATA_KEY_TEXT.search(text))


def _spellings(values: Collection[str]) -> list[str]:
    """The forms in which a message can quote the values, longest first."""

    def forms(value: str) -> Iterator[str]:
        yield from (value, value.strip(), json.dumps(value, ensure_ascii=False)[1:-1])
        yield base64.b64encode(value.encode(errors="replace")).decode()
        with suppress(ValueError):
            yield base64.b64decode(value, validate=True).decode().strip()

    found = {form for value in values for form in forms(value) if len(form) >= MIN_QUOTED_LENGTH}
    return sorted(found, key=lambda form: (-len(form), form))


def _without(message: str, spellings: Collection[str]) -> str:
    for spelling in spellings:
        if spelling in message:
            message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", MASK, message)
    return message


def _with_clean_messages(status: Any, spellings: Collection[str]) -> Any:
    if isinstance(status, list):
        return [_with_clean_messages(item, spellings) for item in status]
    if not isinstance(status, dict):
        return status
    return {
        key: _without(value, spellings)
        if key in _MESSAGE_FIELDS and isinstance(value, str)
        else _with_clean_messages(value, spellings)
        for key, value in status.items()
    }
