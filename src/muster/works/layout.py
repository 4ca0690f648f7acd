"""Pure: the names and settings of the works that carry an application."""

from collections.abc import Mapping, Sequence

import msgspec

from muster.api.meta import Json
from muster.api.work import CREATE_ONLY
from muster.manifests.health import health_rules
from muster.manifests.identity import Identity, identity
from muster.manifests.kinds import group_kind

APP_LABEL = "fleet.muster.dev/app"
_PART = ".part"  # An application's name has no dot, so no part has another application's name.
_SERVER_SIDE_APPLY = {
    "type": "ServerSideApply",
    "serverSideApply": {"fieldManager": "work-agent", "force": True},
}

Plurals = Mapping[tuple[str, str], str]  # By group and kind.


def work_name(app: str, number: int) -> str:
    return app if number == 1 else f"{app}{_PART}{number}"


def part_number(app: str, name: str) -> int | None:
    suffix = name.removeprefix(app + _PART)
    number = int(suffix) if suffix.isdecimal() and name != app else 1
    return number if work_name(app, number) == name and number else None


def is_create_only(manifest: Json) -> bool:
    return (manifest["metadata"].get("annotations") or {}).get(CREATE_ONLY) == "true"


def annotated(manifest: Json, annotations: Mapping[str, str]) -> Json:
    metadata = manifest["metadata"]
    return manifest | {
        "metadata": metadata | {"annotations": {**(metadata.get("annotations") or {}), **annotations}}
    }


def create_only_config(object_id: Identity, plurals: Plurals) -> Json:
    return _config(object_id, plurals, {"type": "CreateOnly"})


def manifest_configs(
    manifests: Sequence[Json], plurals: Plurals, *, with_health_rules: bool = False
) -> list[Json]:
    """A work's manifestConfigs. With `with_health_rules`, they include the health checks as condition rules.

    Muster's agent could work from annotations alone, but OCM's needs every setting here.
    """
    result = [
        create_only_config(identity(manifest), plurals) for manifest in manifests if is_create_only(manifest)
    ]
    for kind in dict.fromkeys(map(group_kind, manifests)):
        result.append(_config((*kind, "*", "*"), plurals, _SERVER_SIDE_APPLY))
        if with_health_rules and (rules := health_rules(*kind)):
            result[-1] |= {"conditionRules": msgspec.to_builtins(rules), "feedbackScrapeType": "Watch"}
    return result


def as_stored(manifest: Json) -> Json:
    """The hub drops the empty parts of a manifest's metadata, so comparisons must too."""
    return manifest | {"metadata": {key: value for key, value in manifest["metadata"].items() if value}}


def _config(object_id: Identity, plurals: Plurals, strategy: Json) -> Json:
    group, kind, namespace, name = object_id
    identifier = {"group": group, "resource": plurals[group, kind], "namespace": namespace, "name": name}
    return {"resourceIdentifier": identifier, "updateStrategy": strategy, "feedbackScrapeType": "Poll"}
