"""Pure: a work of a release as the API server has it."""

from functools import cached_property

from muster.api.meta import Document, Json
from muster.api.work import WORKS, ManifestWork
from muster.hub.releases.moves import Held
from muster.hub.releases.stamps import last_stamp, valid_stamp
from muster.hub.releases.verdicts import identity_of
from muster.hub.replicasets.health import is_fresh, reported
from muster.manifests.split import identity


class Part:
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

    def held(self, *, current: bool) -> Held:
        work, objects = self.work, [identity(each) for each in self.manifests]
        fresh = reported(work)
        applied = {
            identity_of(manifest.resource_meta)
            for manifest in work.status.resource_status.manifests
            if any(
                x.type == "Applied" and x.status == "True" and is_fresh(x, work) for x in manifest.conditions
            )
        }
        # An agent reports no namespace for a kind that has none, whatever the manifest says.
        acknowledged = {x for x in objects if x in applied or (x[0], x[1], "", x[3]) in applied}
        said = fresh.get("Deleting" if work.deleting else "Pruning")
        cause = said.message if said else ""
        blocked = cause if "finalizers" in cause or (": " in cause and work.deleting) else ""
        return Held(objects, current, "Applied" in fresh, acknowledged, work.deleting, blocked)
