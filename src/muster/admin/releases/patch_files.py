"""Reads the files of `muster apply --patch`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from muster.admin.releases.targets import parse_selector
from muster.api.release import Patch, PatchTarget
from muster.errors import MusterError
from muster.formats.yaml import load_all
from muster.sources.files import read_inputs

_KEYS = {
    model: [each.encode_name for each in msgspec.structs.fields(model)] for model in (Patch, PatchTarget)
} | {dict: ["matchLabels", "matchExpressions"]}


def read_patches(paths: Sequence[str]) -> list[Patch]:
    """Each document is a patch, or a list of them."""
    patches: list[Patch] = []
    for source, data in read_inputs(paths):
        for line, document in load_all(data, source):
            try:
                patches += map(_patch, document if isinstance(document, list) else [document])
            except (MusterError, msgspec.ValidationError) as error:
                raise MusterError(f"{source}:{line}: not a patch: {error}") from None
    if paths and not patches:
        raise MusterError(f"no patches in {', '.join(paths)}")
    return patches


def _patch(value: Any) -> Patch:
    """A misspelt or empty selector must not be taken for every cluster."""
    _check_keys(value, Patch)
    _check_keys(value.get("target"), PatchTarget)
    for holder, keys in ((value, ("clusters", "clusterSelector")), (value["target"], ("name", "namespace"))):
        if empty := next((key for key in keys if key in holder and _is_empty(holder[key])), None):
            raise MusterError(f"{empty} is empty; leave it out to mean any")
    if isinstance(selector := value.get("clusterSelector"), str):
        value = value | {"clusterSelector": msgspec.to_builtins(parse_selector(selector))}
    elif selector:
        _check_keys(selector, dict)
    return msgspec.convert(value, Patch)


def _is_empty(value: Any) -> bool:
    return not (any(value.values()) if isinstance(value, dict) else value)


def _check_keys(value: Any, model: Any) -> None:
    keys = _KEYS[model]
    if not isinstance(value, dict):
        raise MusterError(f"expected a mapping with {', '.join(keys)}")
    if unknown := sorted(value.keys() - set(keys)):
        raise MusterError(f"there is no field {unknown[0]}; use {', '.join(keys)}")
