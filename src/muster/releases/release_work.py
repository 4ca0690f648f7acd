"""Pure: a work of a release as the API server has it."""

from functools import cached_property

from muster.api.meta import Document, Json
from muster.api.reasons import work as reasons
from muster.api.work import WORKS, ManifestWork
from muster.manifests.identity import identity
from muster.releases.stamps import last_stamp, valid_stamp
from muster.releases.write_order import WorkState
from muster.works.reports import applied_objects, current_conditions, deletion_blocker


class ReleaseWork:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.spec: Json = document.json().get("spec") or {}
        self.manifests: list[Json] = [
            each | {"metadata": {"name": ""} | (each.get("metadata") or {})}
            for each in (self.spec.get("workload") or {}).get("manifests") or []
        ]
        self.stamp = last_stamp(document)

    @cached_property
    def work(self) -> ManifestWork:
        return WORKS.decode(self.document.text)

    def has(self, revision: int, digest: str) -> bool:
        stamp = valid_stamp(self.document)
        return stamp is not None and (stamp.revision, stamp.digest) == (revision, digest)

    def held(self, *, current: bool) -> WorkState:
        work, objects = self.work, [identity(each) for each in self.manifests]
        fresh = current_conditions(work)
        applied = applied_objects(work)
        acknowledged = {x for x in objects if x in applied or (x[0], x[1], "", x[3]) in applied}
        blocker = deletion_blocker(work)
        waits = blocker and (work.deleting or blocker.reason == reasons.FINALIZERS_PENDING)
        blocked = blocker.message if blocker and waits else ""
        return WorkState(objects, current, "Applied" in fresh, acknowledged, work.deleting, blocked)
