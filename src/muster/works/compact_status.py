"""Pure: the status of a work with stored content, which leaves out each manifest of which there is nothing to say.

An entry is left out only if it equals the one that readers put in its place. That of an adopted object keeps Adopted.
"""

from collections.abc import Sequence

import msgspec

from muster.api import work as api
from muster.api.conditions import find
from muster.api.meta import Condition, Model
from muster.api.reasons import work as reasons
from muster.api.work import ManifestStatus, ManifestWork, ResourceMeta
from muster.manifests.health import health_rules
from muster.manifests.kinds import guess_resource
from muster.works.reports import current_conditions

APPLIED_MESSAGE, ADOPTED_MESSAGE = "Applied", "Applied to an object that was already there"
EXISTS_MESSAGE = "The object exists"


class _Metadata(Model):
    name: str = ""
    namespace: str | None = None


class _Head(Model):
    api_version: str = ""
    kind: str = ""
    metadata: _Metadata | None = None


_decode_head = msgspec.json.Decoder(_Head).decode


def compacted(work: ManifestWork, entries: Sequence[ManifestStatus]) -> list[ManifestStatus]:
    """`work` has its whole spec."""
    listed = []
    for entry in entries:
        adoption = find(entry.conditions, api.ADOPTED)
        if _gist(entry) != _gist(_implied(work, entry.resource_meta.ordinal, adoption, "")):
            listed.append(entry)
        elif adoption:
            listed.append(ManifestStatus(entry.resource_meta, [adoption]))
    return listed


def all_entries(work: ManifestWork) -> list[ManifestStatus]:
    """`work` has its whole spec. Nothing is implied until Muster's agent has reported on this generation."""
    entries = work.status.resource_status.manifests
    if (report := current_conditions(work).get(api.PROGRESSING)) is None:
        return entries
    listed = {entry.resource_meta.ordinal: entry for entry in entries}

    def entry_for(ordinal: int) -> ManifestStatus:
        if (entry := listed.get(ordinal)) and not is_shortened(entry):
            return entry
        return _implied(work, ordinal, entry.conditions[0] if entry else None, report.last_transition_time)

    return list(map(entry_for, range(len(work.spec.workload.manifests))))


def is_shortened(entry: ManifestStatus) -> bool:
    return [found.type for found in entry.conditions] == [api.ADOPTED]


def _implied(work: ManifestWork, ordinal: int, adoption: Condition | None, time: str) -> ManifestStatus:
    head, generation = _decode_head(work.spec.workload.manifests[ordinal]), work.metadata.generation
    guess, meta = guess_resource(head.api_version, head.kind), head.metadata or _Metadata()
    applied = ADOPTED_MESSAGE if adoption else APPLIED_MESSAGE
    conditions = [
        Condition(api.APPLIED, "True", reasons.MANIFEST_APPLIED, applied, time, generation),
        Condition(api.AVAILABLE, "True", reasons.MANIFEST_AVAILABLE, EXISTS_MESSAGE, time),
        Condition(api.FEEDBACK_SYNCED, "True", reasons.NO_FEEDBACK, "", time),
        *([adoption] if adoption else []),
    ]
    if health_rules(guess.group, guess.kind):
        conditions += [
            Condition(type, "False", reasons.RULE_EVALUATED, "", time, generation)
            for type in (api.DEGRADED, api.PROGRESSING)
        ]
    return ManifestStatus(
        ResourceMeta(
            ordinal, guess.group, guess.version, guess.kind, guess.plural, meta.name, meta.namespace or ""
        ),
        sorted(conditions, key=lambda found: found.type),
    )


def _gist(entry: ManifestStatus) -> object:
    conditions = {(x.type, x.status, x.reason, x.message, x.observed_generation) for x in entry.conditions}
    return entry.resource_meta, entry.status_feedback, conditions
