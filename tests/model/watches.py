"""Follows every object on the clusters, and the hub's releases, works and lists of kept objects."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from muster.agent.work.work_cache import WorkCache, is_unread
from muster.api.builtin import NAMESPACES
from muster.api.kept import KEPT
from muster.api.meta import Object
from muster.api.release import PRUNE_NOW, RELEASES
from muster.runtime.informer import Informer
from muster.works import piece_reader
from tests.model.versions import CLAIMS, VERSION_LABEL, WIDGETS, title, version_in
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS

FOREIGN_LABEL = "goes-with"  # On a claim that no release made: the UID of its owner or Namespace.


@dataclass(frozen=True)
class Seen:
    cluster: str
    title: str
    uid: str
    version: int  # 0 if it is the same in every version.
    deleting: bool
    is_claim: bool
    goes_with: str


class Watches:
    def __init__(self, world, models):
        self._models = models
        self.objects = defaultdict(dict)  # By application and cluster, and then by title.
        self.releases, self.kept = (Informer(world.hub, kind) for kind in (RELEASES, KEPT))
        self.works = WorkCache(world.hub, "", partial(piece_reader.fetch, world.hub))
        self.kept.listen(self._kept_changed)
        self.releases.listen(self._release_changed)
        self._informers = [self.releases, self.works, self.kept]
        for cluster, client in world.clusters.items():
            for kind in (CONFIG_MAPS, DEPLOYMENTS, WIDGETS, CLAIMS, NAMESPACES):
                self._informers.append(Informer(client, kind.seen_as(Object)))
                self._informers[-1].listen(partial(self._changed, cluster, kind.kind))

    async def start(self, background):
        self.works.listen(lambda _, new: new and is_unread(new) and background.start(self.works.read(new)))
        for informer in self._informers:
            background.start(informer.run())
        for informer in self._informers:
            await informer.synced.wait()

    def _changed(self, cluster, kind, old, new):
        meta = (new or old).metadata
        model = self._models.get((meta.namespace or meta.name).partition("-")[0])
        if model is None or (kind, meta.name) == (NAMESPACES.kind, model.name):
            return
        name, present = title(kind, meta.namespace, meta.name), self.objects[model.name, cluster]
        before = present.pop(name, None)
        if before and not before.deleting and (not new or new.deleting or meta.uid != before.uid):
            model.saw_deleted(before)
        if new:
            version, parent = int(meta.labels.get(VERSION_LABEL, 0)), meta.labels.get(FOREIGN_LABEL, "")
            present[name] = Seen(cluster, name, meta.uid, version, new.deleting, kind == CLAIMS.kind, parent)
            if not before or (before.uid, before.version) != (meta.uid, version):
                model.saw_written(present[name])

    def _release_changed(self, _, release):
        """`muster prune` names the revision that it means, and the hub removes that request once it is done."""
        for revision in release.status.history if release else ():
            if release.metadata.annotations.get(PRUNE_NOW) == str(revision.number):
                model = self._models[release.name]
                model.pruned_at_once.add(version_in(model, revision.source))

    def _kept_changed(self, _old, new):
        if new:
            self._models[app_of(new)].listed_uids.update(kept.uid for kept in new.spec.objects)


def app_of(work):
    return work.name.partition(".")[0]
