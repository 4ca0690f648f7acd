"""Reads the files of `muster apply --patch`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from muster.api.meta import LabelSelector, Model
from muster.api.release import Patch, PatchTarget
from muster.errors import MusterError
from muster.formats.yaml import load_all
from muster.kube.selectors import parse_selector
from muster.sources.files import read_inputs


def read_patches(paths: Sequence[str]) -> list[Patch]:
    """Each document is a patch, or a list of them."""
    patches: list[Patch] = []
    for source, data in read_inputs(paths):
        for line, document in load_all(data, source):
            try:
                patches += map(_parse_patch, document if isinstance(document, list) else [document])
            except (MusterError, msgspec.ValidationError) as error:
                raise MusterError(f"{source}:{line}: not a patch: {error}") from None
    if paths and not patches:
        raise MusterError(f"no patches in {', '.join(paths)}")
    return patches


def _parse_patch(value: Any) -> Patch:
    """Strict, because a misspelt or empty selector would otherwise match every cluster."""
    _check_keys(value, Patch)
    _check_keys(value.get("target"), PatchTarget)
    for mapping, keys in ((value, ("clusters", "clusterSelector")), (value["target"], ("name", "namespace"))):
        if empty := next((key for key in keys if key in mapping and _is_empty(mapping[key])), None):
            raise MusterError(f"{empty} is empty; leave it out to mean any")
    if isinstance(selector := value.get("clusterSelector"), str):
        value = value | {"clusterSelector": msgspec.to_builtins(parse_selector(selector))}
    elif selector:
        _check_keys(selector, LabelSelector)
    return msgspec.convert(value, Patch)


def _is_empty(value: Any) -> bool:
    return not (any(value.values()) if isinstance(value, dict) else value)


def _check_keys(value: Any, model: type[Model]) -> None:
    keys = [field.encode_name for field in msgspec.structs.fields(model)]
    if not isinstance(value, dict):
        raise MusterError(f"expected a mapping with {', '.join(keys)}")
    if unknown := sorted(value.keys() - set(keys)):
        raise MusterError(f"there is no field {unknown[0]}; use {', '.join(keys)}")
