"""Pure: the patches that make a release's manifests differ by cluster."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from muster.api.meta import Json, LabelSelector, Model
from muster.api.release import Patch, PatchTarget
from muster.errors import MusterError
from muster.kube.selectors import parse_selector
from muster.manifests.identity import identity


def merged(base: Any, patch: Any) -> Any:
    """A JSON merge patch, except that a list of named items is merged by name, and `$patch` is obeyed."""
    if isinstance(patch, dict):
        result = dict(base) if isinstance(base, dict) and patch.get("$patch") != "replace" else {}
        for key, value in patch.items():
            if value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
                result.pop(key, None)
            elif key != "$patch":
                result[key] = merged(result.get(key), value)
        return result
    if not (patch and isinstance(patch, list) and all(isinstance(x, dict) and "name" in x for x in patch)):
        return patch
    # One volume can be mounted at several paths, so mounts go by their path.
    key = "mountPath" if all(isinstance(change.get("mountPath"), str) for change in patch) else "name"
    items = list(base) if isinstance(base, list) and all(isinstance(item, dict) for item in base) else []
    for change in patch:
        if not any(_is_same_item(item, change, key) for item in items):
            items.append({key: change[key]})
        if change.get("$patch") == "delete":
            items = [item for item in items if not _is_same_item(item, change, key)]
        else:
            items = [merged(item, change) if _is_same_item(item, change, key) else item for item in items]
    return items


def _is_same_item(item: Json, change: Json, key: str) -> bool:
    """A port needs no name, so a patch can also give one to a port that has none."""
    if key in item:
        return bool(item[key] == change[key])
    same_port = any(port in item and item[port] == change.get(port) for port in ("containerPort", "port"))
    return same_port and item.get("protocol", "TCP") == change.get("protocol", "TCP")


def is_target(patch: Patch, manifest: Json) -> bool:
    _, kind, namespace, name = identity(manifest)
    target = patch.target
    return target.kind == kind and target.name in ("", name) and target.namespace in ("", namespace)


def check_patch(
    patch: Patch, number: int, manifests: Sequence[Json], *, complete: bool = True
) -> Iterator[Json]:
    """Yields each manifest that it changes, patched. Raises if it cannot work on any cluster.

    Without `complete`, a chart has yet to add its manifests.
    """
    what = f"patch {number}, for {patch.target.kind} {patch.target.name}".rstrip()
    if bool(patch.merge) == patch.remove:
        raise MusterError(f"{what}, needs either merge or remove: true")
    targets = [manifest for manifest in manifests if is_target(patch, manifest)]
    if not targets and complete:
        raise MusterError(f"{what}, matches no object of the release")
    for manifest in targets:
        result = merged(manifest, patch.merge or {})
        try:
            same = (result["apiVersion"], identity(result)) == (manifest["apiVersion"], identity(manifest))
        except (KeyError, TypeError, AttributeError):
            same = False
        if not same:
            raise MusterError(f"{what}, may not change apiVersion, kind, name or namespace")
        if not isinstance(result["metadata"].get("annotations") or {}, dict):
            raise MusterError(f"{what}: metadata.annotations must be a mapping")
        yield result


def parse_patch(value: Any) -> Patch:
    """Strict, because a misspelt or empty selector would otherwise match every cluster."""
    check_keys(value, Patch)
    check_keys(value.get("target"), PatchTarget)
    for mapping, keys in ((value, ("clusters", "clusterSelector")), (value["target"], ("name", "namespace"))):
        if empty := next((key for key in keys if key in mapping and _is_empty(mapping[key])), None):
            raise MusterError(f"{empty} is empty; leave it out to mean any")
    if isinstance(selector := value.get("clusterSelector"), str):
        value = value | {"clusterSelector": msgspec.to_builtins(parse_selector(selector))}
    elif selector:
        check_keys(selector, LabelSelector)
    return msgspec.convert(value, Patch)


def _is_empty(value: Any) -> bool:
    return not (any(value.values()) if isinstance(value, dict) else value)


def check_keys(value: Any, model: type[Model]) -> None:
    keys = [field.encode_name for field in msgspec.structs.fields(model)]
    if not isinstance(value, dict):
        raise MusterError(f"expected a mapping with {', '.join(keys)}")
    if unknown := sorted(value.keys() - set(keys)):
        raise MusterError(f"there is no field {unknown[0]}; use {', '.join(keys)}")
