"""Writes a running fleet as files that a source can sync. Syncing them changes nothing on any cluster."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from muster.admin.releases.previous import read_previous
from muster.api import addon
from muster.api.cluster import BUILT_IN_SETS, SET_BINDINGS, SETS
from muster.api.meta import Document, Json, Resource
from muster.api.release import RELEASE_LABEL, RELEASE_NAMESPACE, RELEASES, Patch, Release
from muster.api.release_source import ValuesSource
from muster.api.source import SOURCES, Source, syncing_source
from muster.api.team import TEAM_LABEL, TEAMS
from muster.errors import MusterError
from muster.formats import yaml
from muster.kube.client import Client
from muster.releases import definitions, store
from muster.releases.chart_inputs import ChartValues
from muster.releases.content import Content
from muster.releases.settings import SettingsFile, load_settings
from muster.releases.withheld import inline_parts, with_secrets
from muster.sources import sops
from muster.sources.tree import joined

DEFINITIONS, APPLICATIONS = "fleet", "apps"
_BOOKKEEPING = re.compile(
    r"fleet\.muster\.dev/(sync|synced-by|fetch-requested|approved|deletion-approved|removal-confirmed"
    r"|prune-now|skip-windows|awaits-builds)|kubectl\.kubernetes\.io/.*"
)


@dataclass
class Export:
    files: dict[str, bytes] = field(default_factory=dict)
    secret: dict[str, bool] = field(
        default_factory=dict
    )  # By path: whether only the data of Secrets is secret.
    definitions: int = 0
    left_out: list[str] = field(default_factory=list)

    def add(self, path: str, document: Any, *, is_secret: bool = False) -> str:
        self.files[path] = yaml.dump(document).encode()
        if is_secret or _has_secret(document):
            self.secret[path] = not is_secret
        return path

    async def encrypt(self, recipients: Sequence[str]) -> None:
        for path, only_data in self.secret.items():
            self.files[path] = await sops.encrypt(self.files[path], recipients, only_data=only_data)


async def export_fleet(hub: Client, source: Source, prefix: str) -> Export:
    """`source` is the one that is to sync the files, from below `prefix`. It need not exist yet."""
    export, namespace = Export(), source.metadata.namespace
    kinds = [kind for kind in definitions.kinds_for(source) if kind not in definitions.OWN_NAMESPACE_KINDS]
    found = {
        kind: await hub.list(kind.seen_as(Document), definitions.scope_of(source, kind)) for kind in kinds
    }
    teams = {team.name for team in found.get(TEAMS, ())}
    placed = {
        x.name
        for x in found.get(addon.MANAGEMENT_ADDONS, ())
        if x.json().get("spec", {}).get("installStrategy", {}).get("type") == "Placements"
    }
    for kind, obj in [(resource, obj) for resource in kinds for obj in found[resource]]:
        where, owner = obj.metadata.namespace, syncing_source(obj)
        if obj.deleting or _is_made_by_hub(kind, obj, placed) or (kind is SOURCES and obj.key == source.key):
            continue
        if (
            where in teams
            or (kind is RELEASES and where != namespace)
            or owner not in (None, (source.name, namespace))
        ):
            export.left_out.append(definitions.describe((kind.kind, where, obj.name)))
            continue
        body = _definition(kind, obj, namespace)
        if kind is RELEASES:
            body["spec"] |= await _export_content(hub, export, RELEASES.decode(obj.text), source.name, prefix)
            body["spec"] = {
                key: value for key, value in body["spec"].items() if value not in (None, "", [], False)
            }
        folder = where if where != namespace else ""
        export.add(joined(prefix, DEFINITIONS, kind.plural, folder, f"{obj.name}.yaml"), body)
        export.definitions += 1
    return export


def _is_made_by_hub(kind: Resource[Any], obj: Document, placed_addons: set[str]) -> bool:
    meta = obj.metadata
    if kind is addon.ADDONS:
        return obj.name in placed_addons
    is_built_in = obj.name in BUILT_IN_SETS and (
        kind is SETS
        or (kind is SET_BINDINGS and obj.name == "global" and meta.namespace == RELEASE_NAMESPACE)
    )
    return bool(is_built_in or meta.owner_references or {RELEASE_LABEL, TEAM_LABEL} & meta.labels.keys())


def _definition(kind: Resource[Any], obj: Document, own_namespace: str) -> Json:
    meta = obj.metadata
    kept = {
        name: found
        for name, entries in (("labels", meta.labels), ("annotations", meta.annotations))
        if (found := {key: value for key, value in entries.items() if not _BOOKKEEPING.fullmatch(key)})
    }
    namespace = meta.namespace if meta.namespace != own_namespace else ""
    return kind.body(
        obj.name, namespace, kept, **definitions.defined_fields(obj.json() | {"kind": kind.kind})
    )


async def _export_content(hub: Client, export: Export, release: Release, source: str, prefix: str) -> Json:
    """Adds the release's files, and returns the fields of its spec that name them."""
    spec, folder = await with_secrets(hub, release), joined(prefix, APPLICATIONS, release.name)
    if spec.manifests:
        return inline_parts(spec) if release.spec.withheld_digests else {}
    if spec.is_built:
        if spec.stored_settings and not (
            spec.source and spec.source.name == source and not spec.settings_file
        ):
            return {
                "patches": inline_parts(spec)["patches"]
            }  # They stay on the hub, as it cannot read files from this source.
        settings = await load_settings(hub, release)
        fields = _export_settings(export, folder, settings.values, settings.patches)
        own = msgspec.to_builtins({"values": spec.values, "patches": spec.patches})
        return fields | {key: [*own[key], *fields.get(key, ())] for key in own} | {"storedSettings": ""}
    previous = await read_previous(hub, release.name, release.metadata.namespace)
    if (content := await store.find_content(hub, release, previous.digest)) is None:
        raise MusterError(f"the stored content of {release.name} is lost; apply it again")
    objects = [
        body
        for body in content.manifests
        if (body["kind"], body["metadata"]["name"]) != ("Namespace", content.made_namespace)
    ]
    if content.chart and objects:
        raise MusterError(
            f"{release.name} has both a chart and manifests, and a source gives one; make them two releases"
        )
    ref: Json = {"name": source, "path": f"{folder}/{'chart' if content.chart else 'manifests'}"}
    for number, body in enumerate(objects, 1):
        name = re.sub(r"[^\w.-]", "_", f"{body['kind']}-{body['metadata']['name']}".lower())[:200]
        export.add(f"{ref['path']}/{number:0{len(str(len(objects)))}}-{name}.yaml", body)
    if content.chart:
        export.files |= {f"{ref['path']}/{path}": data for path, data in content.chart.files.items()}
        ref |= {"skipSchemaValidation": True} if content.chart.skip_schema_validation else {}
    namespace = content.namespace or content.made_namespace or previous.inputs.namespace
    fields = _export_settings(export, folder, _values_of(content, previous.inputs.values), content.patches)
    return fields | {
        "source": ref,
        "defaultNamespace": namespace,
        "createNamespace": bool(content.made_namespace),
    }


def _values_of(content: Content, given: ChartValues | None) -> ChartValues:
    """As they are stored, but with the names of the objects that some came from."""
    if not content.chart:
        return ChartValues()
    stored = content.chart.values
    named = given.files if given and len(given.files) == len(stored.files) else [None] * len(stored.files)
    files = [
        name if name and name.origin else msgspec.structs.replace(file, origin="")
        for file, name in zip(stored.files, named, strict=True)
    ]
    return msgspec.structs.replace(stored, files=files)


def _export_settings(export: Export, folder: str, values: ChartValues, patches: list[Patch]) -> Json:
    entries = []
    for number, file in enumerate(values.files, 1):
        entry, name = (
            ValuesSource(clusters=file.clusters, cluster_selector=file.selector),
            file.name.partition("/")[2],
        )
        if file.origin:
            entry.secret, entry.config_map = (name, "") if file.origin == "secret" else ("", name)
        else:
            entry.file = f"{folder}/values-{number}.yaml"
            export.files[entry.file] = file.data or b"{}\n"
            export.secret |= {entry.file: False} if file.data else {}
        entries.append(entry)
    are_secret = any(patch.target.kind == "Secret" for patch in patches)
    try:
        texts = {file.name: (file.data or b"").decode() for file in values.file_settings}
    except UnicodeDecodeError:
        raise MusterError(f"a --set-file for {folder} is not text, so it cannot be exported") from None
    fields: Json = msgspec.to_builtins({"values": entries, "patches": [] if are_secret else patches})
    if rest := msgspec.to_builtins(
        SettingsFile(values.settings, values.string_settings, texts, patches if are_secret else [])
    ):
        fields["settingsFile"] = export.add(f"{folder}/settings.yaml", rest, is_secret=True)
    return fields


def _has_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return (value.get("kind") == "Secret" and bool(value.get("data") or value.get("stringData"))) or any(
            map(_has_secret, value.values())
        )
    return isinstance(value, list) and any(map(_has_secret, value))
