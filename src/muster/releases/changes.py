"""Pure: what a revision would do to each object on a cluster, and the lines that `muster diff` prints for that."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from muster.api.builtin import CRDS, NAMESPACES, SERVICE_ACCOUNTS
from muster.api.conditions import find, is_true
from muster.api.meta import Json
from muster.api.query import ChangeAction, DiffAnswer, DroppedObject, ObjectChange
from muster.api.reasons import work as reasons
from muster.api.release import ORPHANS_CHECKED
from muster.api.work import ADOPTED, KEEP_ADOPTED
from muster.manifests.identity import Identity, identity, title
from muster.manifests.kinds import group_kind, resources_defined_by
from muster.releases.diff import changed_fields, new_fields
from muster.releases.release_work import ReleaseWork
from muster.works import orphaning, reports, sealing
from muster.works.layout import as_stored, is_create_only

# Why a dropped object stays.
ADOPTED_CAUSE = "it was adopted"
POLICY_CAUSE = "a keep policy covers it"
DATA_CAUSE = "it is data"
IN_USE_CAUSE = "it holds objects of the release"

_VOLUMES = ("", "PersistentVolumeClaim"), ("", "PersistentVolume")
_MARKS = {"Delete": "-", "Keep": "=", "Unknown": "?", "Replace": "~", "Update": "~", "Create": "+"}


def change_of(object_id: Identity, action: ChangeAction, **details: Any) -> ObjectChange:
    group, kind, namespace, name = object_id
    return ObjectChange(action, kind, name, group, namespace, **details)


class RevisionChange:
    """The step from the manifests in a cluster's works to those of a revision."""

    def __init__(
        self,
        works: Sequence[ReleaseWork],
        manifests: Sequence[Json],
        *,
        show_secrets: bool,
        hooks: Sequence[Json] = (),
        mac_key: bytes = b"",
    ) -> None:
        """`works` are in the order of their numbers: of an object that is moving, the later copy counts."""
        self.manifests, self.show_secrets, self._mac_key = manifests, show_secrets, mac_key
        self._sent = {identity(manifest): manifest for work in works for manifest in work.manifests}
        self._creations: dict[Identity, ObjectChange] = {}
        self._crd_of = {
            (resource.group, resource.kind): identity(manifest)
            for manifest in [*self._sent.values(), *manifests]
            for resource in resources_defined_by([manifest]).values()
        }
        wanted = set(map(identity, manifests))
        containers = {_namespace_of(object_id) for object_id in wanted}
        containers |= {crd for object_id in wanted if (crd := self._crd_of.get(object_id[:2]))}
        names = {(group, kind, name) for group, kind, _, name in wanted}
        self.dropped = [
            DroppedObject(
                kind,
                name,
                group,
                namespace,
                in_use=(group, kind, namespace, name) in containers,
                moved=(group, kind, name) in names,
            )
            for group, kind, namespace, name in sorted(self._sent.keys() - wanted - set(map(identity, hooks)))
        ]

    def from_answer(self, answer: DiffAnswer) -> list[ObjectChange]:
        """Completes an agent's answer with what a dry run cannot show."""
        actions = {change.identity: change.action for change in answer.manifests}
        changes = []
        for manifest, change in zip(self.manifests, answer.manifests, strict=True):
            if change.action == "Create" or _awaits_new_object(manifest, change, actions):
                changes.append(self._created(change.identity, manifest))
            elif change.action == "Fail" and (crd := self._crd_of.get(group_kind(manifest))):
                changes.append(self._after_its_crd(manifest, change, actions.get(crd)))
            else:
                changes.append(change)
        return changes + answer.dropped + answer.claims

    def from_works(self, works: Sequence[ReleaseWork]) -> list[ObjectChange]:
        """For a cluster that gives no answer. `works` are its own, since their status tells what stays."""
        holders = {object_id: work for work in works for object_id in work.objects}
        fates = [
            _fate(dropped, holders[dropped.identity])
            for dropped in self.dropped
            if dropped.identity in holders
        ]
        return [*self._comparisons, *fates]

    @cached_property
    def _comparisons(self) -> list[ObjectChange]:
        return list(map(self._compared, self.manifests))

    def _after_its_crd(self, manifest: Json, failure: ObjectChange, crd_action: str | None) -> ObjectChange:
        """The dry run saw the CRD as it is, and the apply would see it as the revision has it."""
        if crd_action == "Create":
            return self._created(failure.identity, manifest)
        if crd_action == "Update" and failure.reason in (reasons.KIND_NOT_SERVED, reasons.REJECTED):
            return replace(self._compared(manifest), message="not checked, because its CRD changes too")
        return failure

    def _created(self, object_id: Identity, manifest: Json) -> ObjectChange:
        if object_id not in self._creations:  # Writing YAML is slow, and many clusters may need the same.
            fields = new_fields(_comparable(manifest), show_secrets=self.show_secrets)
            self._creations[object_id] = change_of(object_id, "Create", fields=fields)
        return self._creations[object_id]

    def _compared(self, manifest: Json) -> ObjectChange:
        object_id = identity(manifest)
        if (sent := self._sent.get(object_id)) is None:
            return self._created(object_id, manifest)
        if sealing.envelope_of(sent) and not is_create_only(manifest):
            return self._compared_with_sealed(sent, manifest)
        fields = changed_fields(_comparable(sent), _comparable(manifest), show_secrets=self.show_secrets)
        if not fields or is_create_only(manifest):
            return change_of(object_id, "None")
        return change_of(object_id, "Update", fields=fields)

    def _compared_with_sealed(self, sent: Json, manifest: Json) -> ObjectChange:
        if sealing.mac_of(sent, self._mac_key) == sealing.mac_of(manifest, self._mac_key):
            return change_of(identity(manifest), "None")
        before, after = (_comparable(sealing.outline(side)) for side in (sent, manifest))
        fields = changed_fields(before, after, show_secrets=False)
        message = "it is sealed, and " + ("changes" if self._mac_key or fields else "may change")
        return change_of(identity(manifest), "Update", fields=fields, message=message)


def diff_lines(changes: Iterable[ObjectChange]) -> tuple[str, ...]:
    """Data comes first, then whatever else is deleted or let go of. Failures are not among the lines."""

    def rank(change: ObjectChange) -> tuple[object, ...]:
        deleted, leaving = change.action in ("Delete", "Replace"), change.action in ("Keep", "Unknown")
        return not change.data, not deleted, not leaving, change.identity[1:]

    lines = []
    for change in sorted((change for change in changes if change.action in _MARKS), key=rank):
        lines += [_heading(change), *(f"    {line}" for line in change.fields)]
    return tuple(lines)


def _heading(change: ObjectChange) -> str:
    heading = f"{_MARKS[change.action]} {title(change.identity)}"
    match change.action:
        case "Keep":
            return f"{heading} stays: {change.message}"
        case "Delete":
            return f"{heading} (WITH ITS DATA)" if change.data else heading
        case "Replace":
            return f"{heading} (deleted {'WITH ITS DATA ' * change.data}and recreated)"
    return f"{heading} ({change.message})" if change.message else heading


def is_volume(object_id: Identity) -> bool:
    return object_id[:2] in _VOLUMES


def _namespace_of(object_id: Identity) -> Identity:
    return "", NAMESPACES.kind, "", object_id[2]


def _awaits_new_object(manifest: Json, change: ObjectChange, actions: dict[Identity, ChangeAction]) -> bool:
    """Whether the dry run failed only for lack of an object that the revision creates first."""
    if change.reason == reasons.SERVICE_ACCOUNT_MISSING:
        account = (manifest.get("spec") or {}).get("serviceAccountName", "")
        return actions.get(("", SERVICE_ACCOUNTS.kind, change.namespace, account)) == "Create"
    missing = change.reason == reasons.NAMESPACE_MISSING
    return missing and actions.get(_namespace_of(change.identity)) == "Create"


def _fate(dropped: DroppedObject, work: ReleaseWork) -> ObjectChange:
    """What the work's settings and last report say about an object that leaves it."""
    group, kind, namespace, name = object_id = dropped.identity
    rule, data = orphaning.Rule(group, work.plurals[group, kind], namespace, name), is_volume(object_id)
    option, status = work.work.spec.delete_option, work.work.status
    fallback = rule in orphaning.fallbacks_of(work.document)

    def kept(cause: str) -> ObjectChange:
        return change_of(object_id, "Keep", data=data, message=cause)

    if object_id in work.absent:
        return change_of(object_id, "None")
    if orphaning.orphans_all(option) or (rule in orphaning.rules_in(option) and not fallback):
        return kept(POLICY_CAUSE)
    if work.document.metadata.annotations.get(KEEP_ADOPTED) == "true" and any(
        reports.identity_of(entry.resource_meta) == object_id and is_true(entry.conditions, ADOPTED)
        for entry in status.resource_status.manifests
    ):
        return kept(ADOPTED_CAUSE)
    if not fallback:
        return change_of(object_id, "Delete", data=data)
    if data:
        return kept(DATA_CAUSE)
    if status.conditions and find(status.conditions, ORPHANS_CHECKED) is None:
        return kept("it may hold data, which this cluster's agent cannot check")
    if dropped.in_use:
        return kept(IN_USE_CAUSE)
    container = (group, kind) in (("", NAMESPACES.kind), (CRDS.group, CRDS.kind))
    holds = "data or others' objects" if container else "data"
    return change_of(object_id, "Unknown", message=f"deleted, unless it holds {holds}")


def _comparable(manifest: Json) -> Json:
    return as_stored(_without_nulls(manifest))


def _without_nulls(value: Any) -> Any:
    """The hub keeps a manifest's nulls when it creates a work, and drops them when it patches one."""
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
