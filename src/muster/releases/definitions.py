"""Pure: the definitions in a source's folder, what they may be, and what becomes of an object that one defines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from muster.api import addon, addon_config
from muster.api.builtin import SECRETS
from muster.api.cluster import SET_BINDINGS, SETS
from muster.api.meta import Document, Json, Model, Object, Resource
from muster.api.notifier import NOTIFIERS
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASE_NAMESPACE, RELEASES, ReleaseSpec
from muster.api.source import SOURCES, SYNC_STAMP, SYNCED_BY, Source
from muster.api.team import TEAMS
from muster.errors import MusterError
from muster.install.objects import CONFIG_MAPS
from muster.manifests.compare import digest
from muster.manifests.manifest import Manifest
from muster.releases import build_request, dependencies, health_rules, targets, waves
from muster.releases.content import PackedContent
from muster.releases.drops import large_drop
from muster.releases.withheld import without_secrets
from muster.text import listed

# In the order in which they are written. They are deleted in reverse.
FLEET_KINDS: list[Resource[Any]] = [
    SETS,
    TEAMS,
    SET_BINDINGS,
    addon_config.TEMPLATES,
    addon_config.DEPLOYMENT_CONFIGS,
    addon.MANAGEMENT_ADDONS,
    addon.ADDONS,
]
OWN_NAMESPACE_KINDS: list[Resource[Any]] = [SECRETS, CONFIG_MAPS]
NAMESPACE_KINDS: list[Resource[Any]] = [*OWN_NAMESPACE_KINDS, SOURCES, NOTIFIERS, PLACEMENTS, RELEASES]
MAX_UNAPPROVED_DELETIONS = 10

# What the hub and the commands for incidents set. A sync leaves these alone, unless the definition has them.
_RELEASE_OPERATED = (
    "content attempt paused pausedClusters rebuild approvedContent deleteAttempt"
    " replace noHooks noHooksClusters"
)
_OPERATED = {
    RELEASES.kind: _RELEASE_OPERATED.split(),
    SOURCES.kind: ["paused"],
}
_NOT_DEFINED = "apiVersion", "kind", "metadata", "status"

Key = tuple[str, str, str]  # Kind, namespace and name.


class SyncStamp(Model):
    owner: str = ""  # See `owner_mark`.
    definition: str = ""  # A hash of it.
    result: str = ""  # A hash of the fields that it gave, with the server's defaults.
    operated: list[str] = []  # Those fields that it has set itself,
    labels: list[str] = []  # and likewise.
    annotations: list[str] = []


@dataclass(frozen=True)
class Definition:
    resource: Resource[Document]
    written: Json  # As the file has it.
    origin: str

    @cached_property
    def _without_secrets(self) -> tuple[Json, PackedContent | None]:
        if self.resource.kind != RELEASES.kind:
            return self.written, None
        spec, packed = without_secrets(self.written.get("spec") or {})
        return self.written | {"spec": spec}, packed

    @property
    def body(self) -> Json:
        return self._without_secrets[0]

    @property
    def withheld(self) -> PackedContent | None:
        """It must be stored before the body is written."""
        return self._without_secrets[1]

    @property
    def key(self) -> Key:
        return self.resource.kind, self.body["metadata"].get("namespace", ""), self.body["metadata"]["name"]

    @cached_property
    def digest(self) -> str:
        return digest(self.body)

    @cached_property
    def release_spec(self) -> ReleaseSpec:
        return msgspec.json.decode(msgspec.json.encode(self.written.get("spec") or {}), type=ReleaseSpec)


def kinds_for(source: Source) -> list[Resource[Any]]:
    return (
        [*FLEET_KINDS, *NAMESPACE_KINDS]
        if source.metadata.namespace == RELEASE_NAMESPACE
        else NAMESPACE_KINDS
    )


def scope_of(source: Source, resource: Resource[Any]) -> str:
    """The one namespace in which the source may define such objects. Empty means any."""
    is_confined = source.metadata.namespace != RELEASE_NAMESPACE or resource in OWN_NAMESPACE_KINDS
    return source.metadata.namespace if is_confined else ""


def describe(key: Key) -> str:
    kind, namespace, name = key
    return f"{kind} {name}" + (f" in {namespace}" if namespace not in ("", RELEASE_NAMESPACE) else "")


def parse_definitions(manifests: Sequence[Manifest], source: Source) -> list[Definition]:
    """In the order in which to write them. It raises if any is beyond the rights of the source's namespace."""
    kinds, found = kinds_for(source), dict[Key, Definition]()
    for manifest in manifests:
        try:
            definition = _parse(manifest, source)
        except (MusterError, msgspec.ValidationError) as error:
            raise MusterError(f"{manifest.origin}: {error}") from None
        if (earlier := found.setdefault(definition.key, definition)) is not definition:
            raise MusterError(
                f"{manifest.origin}: {describe(definition.key)} is also defined at {earlier.origin}"
            )
    specs = {key: definition.release_spec for key, definition in found.items() if key[0] == RELEASES.kind}
    order = [key for kind in kinds for key in found if key[0] == kind.kind != RELEASES.kind]
    for namespace in sorted({key[1] for key in specs}):
        own = {name: spec for (_, where, name), spec in specs.items() if where == namespace}
        order += [(RELEASES.kind, namespace, name) for name in dependencies.in_order(own, own.get)]
    return [found[key] for key in order]


def _parse(manifest: Manifest, source: Source) -> Definition:
    body, kinds = manifest.body, kinds_for(source)
    group, _, version = body["apiVersion"].rpartition("/")
    resource = next((x for x in kinds if (x.group, x.kind) == (group, body["kind"])), None)
    if resource is None:
        allowed = ", ".join(kind.kind for kind in reversed(kinds))
        raise MusterError(
            f"a source in {source.metadata.namespace} defines no {body['kind']}, only: {allowed}"
        )
    if version != resource.version:
        raise MusterError(f"write a {resource.kind} with the apiVersion {resource.api_version}")
    metadata = {
        key: body["metadata"][key] for key in ("name", "labels", "annotations") if body["metadata"].get(key)
    }
    if resource.namespaced:
        metadata["namespace"] = body["metadata"].get("namespace") or source.metadata.namespace
        if scope_of(source, resource) not in ("", metadata["namespace"]):
            raise MusterError(f"this source defines a {resource.kind} only in {source.metadata.namespace}")
    fields = {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}
    definition = Definition(resource.seen_as(Document), fields, manifest.origin)
    if resource is RELEASES:
        spec = definition.release_spec
        if not (spec.is_built or spec.manifests) or spec.content:
            raise MusterError(
                "a Release here needs a source, a release to follow or manifests, and no content"
            )
        targets.check(spec.targets)
        waves.check(spec.rollout)
        health_rules.check(spec.health_rules)
        build_request.check(spec)
    return definition


def owner_mark(source: Source, key: Key) -> str:
    """A label can be copied or forged. This shows that this very source has written this very object."""
    return digest(source.metadata.uid, key)


def stamp_of(obj: Object) -> SyncStamp:
    try:
        return msgspec.json.decode(obj.metadata.annotations.get(SYNC_STAMP, "{}"), type=SyncStamp)
    except msgspec.DecodeError:
        return SyncStamp()


def is_as_defined(definition: Definition, live: Document, source: Source) -> bool:
    """A release with its manifests in the definition stays rolled back until that changes."""
    stamp, body = stamp_of(live), live.json()
    if (stamp.definition, live.metadata.labels.get(SYNCED_BY)) != (definition.digest, source.sync_label):
        return False
    spec, wanted = body.get("spec", {}), definition.body.get("spec", {})
    if body["kind"] == RELEASES.kind and "manifests" in wanted and "restores" in spec.get("content", {}):
        return True
    is_owned = stamp.owner == owner_mark(source, definition.key)
    return (
        is_owned
        and stamp.result == digest(defined_fields(body))
        and all(spec.get(key) == wanted[key] for key in stamp.operated)
    )


def defined_fields(body: Json) -> Json:
    fields = {key: value for key, value in body.items() if key not in _NOT_DEFINED}
    if operated := _OPERATED.get(body["kind"]):
        fields["spec"] = {key: value for key, value in fields.get("spec", {}).items() if key not in operated}
    return fields


def desired_body(definition: Definition, live: Document | None, source: Source) -> Json:
    """The whole object. Fields that the definition lacks go, also if someone else has set them."""
    old, stamp, body = live.json() if live else {}, stamp_of(live) if live else SyncStamp(), definition.body
    metadata = old.get("metadata", {}) | body["metadata"]
    for field in "labels", "annotations":
        others = {
            key: value
            for key, value in old.get("metadata", {}).get(field, {}).items()
            if key not in getattr(stamp, field)
        }
        metadata[field] = others | body["metadata"].get(field, {})
    metadata["labels"][SYNCED_BY] = source.sync_label
    kept = {
        key: value
        for key, value in old.get("spec", {}).items()
        if key in _OPERATED.get(body["kind"], ()) and key not in stamp.operated
        if key != "content" or not body["spec"].get("manifests")
    }
    return body | {"metadata": metadata} | ({"spec": kept | body.get("spec", {})} if kept else {})


def stamped(desired: Json, definition: Definition, source: Source, result: Json) -> Json:
    """`result` is what a dry run has made of the desired object."""
    body = definition.body
    stamp = SyncStamp(
        owner_mark(source, definition.key),
        definition.digest,
        digest(defined_fields(result)),
        [key for key in _OPERATED.get(body["kind"], ()) if key in body.get("spec", {})],
        *(sorted(body["metadata"].get(field, ())) for field in ("labels", "annotations")),
    )
    annotations = desired["metadata"]["annotations"] | {SYNC_STAMP: msgspec.json.encode(stamp).decode()}
    return desired | {"metadata": desired["metadata"] | {"annotations": annotations}}


def doubtful_deletion(owned: Iterable[Key], defined: Mapping[Key, object]) -> str:
    """Names the objects that are gone from the folder, if they are so many that it may be a mistake."""
    before = set(owned)
    gone = sorted(before - defined.keys())
    releases = {key for key in before if key[0] == RELEASES.kind}
    is_large = large_drop(before, defined.keys()) or large_drop(releases, defined.keys())
    loses_last = releases and releases.isdisjoint(defined)
    if gone and (is_large or loses_last or not defined or len(gone) > MAX_UNAPPROVED_DELETIONS):
        return listed(map(describe, gone))
    return ""
