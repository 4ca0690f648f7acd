"""Pure: the questions that ask an agent what a revision would do, each small enough for the hub to store."""

from collections.abc import Iterator, Sequence

import msgspec

from muster.api.meta import Json
from muster.api.query import DiffQuestion
from muster.api.release import REPLACE, ReleaseSpec
from muster.api.work import DEFAULT_STRATEGY, WorkSpec
from muster.releases.changes import RevisionChange
from muster.releases.content import Content
from muster.releases.deletion_policy import deletion_settings
from muster.works import layout, split


def diff_questions(change: RevisionChange, content: Content, spec: ReleaseSpec) -> Iterator[DiffQuestion]:
    """The manifests keep their order. The caller adds the names of each cluster's works."""
    plurals = content.plural_by_kind()
    for manifests in _batches(change.manifests):
        configs = layout.manifest_configs(manifests, plurals)
        work, annotations = deletion_settings(
            manifests, configs, spec.deletion, None, plurals, content.made_namespace
        )
        work["workload"] = {"manifests": list(map(layout.as_stored, manifests))}
        annotations |= {DEFAULT_STRATEGY: "ServerSideApply", REPLACE: "true" if spec.replace else None}
        yield DiffQuestion(
            work=msgspec.json.decode(msgspec.json.encode(work), type=WorkSpec),
            annotations={key: value for key, value in annotations.items() if value},
            show_secrets=change.show_secrets,
        )
    for start in range(0, len(change.dropped), split.PART_OBJECTS):
        yield DiffQuestion(dropped=change.dropped[start : start + split.PART_OBJECTS])


def _batches(manifests: Sequence[Json]) -> list[list[Json]]:
    """Each is within the limits of a work."""
    batches: list[list[Json]] = []
    used = 0
    for manifest in manifests:
        size = split.encoded_size(manifest)
        if not batches or used + size > split.PART_BYTES or len(batches[-1]) == split.PART_OBJECTS:
            batches.append([])
            used = 0
        batches[-1].append(manifest)
        used += size
    return batches
