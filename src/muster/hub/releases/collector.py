"""Deletes stored revisions that no release names, as an interrupted `muster apply` leaves behind.

Watches those Secrets' metadata in the default release namespace, the only one whose Secrets every hub may read.
"""

from muster import clock
from muster.api.builtin import SECRETS
from muster.api.meta import Object
from muster.api.release import RELEASE_LABEL, RELEASE_NAMESPACE, RELEASES, Release
from muster.kube.absence import find_strictly
from muster.releases import store
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager


class ContentCollector(Controller):
    name = "release-content"
    workers = 1

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client = hub.client
        secrets = hub.informers.of(SECRETS.seen_as(Object), RELEASE_NAMESPACE, label=RELEASE_LABEL)
        self._by_release = self.watch(secrets, _release_name).index("release", _release_name)
        self._releases = self.watch(
            hub.informers.of(RELEASES), lambda release: [release.name], when=lambda _: None
        )

    async def reconcile(self, key: str) -> float | None:
        needed = _needed(self._releases.get(key, RELEASE_NAMESPACE))
        times = [
            store.stored_at(x)
            for x in self._by_release[key]
            if _is_content(x) and store.digest_in(x) not in needed
        ]
        if not times:
            return None
        cutoff = clock.now() - store.UPLOAD_SECONDS
        if min(times) > cutoff:
            return min(times) - cutoff
        needed = _needed(await find_strictly(self._client, RELEASES, key, RELEASE_NAMESPACE))
        await store.discard(
            self._client,
            key,
            RELEASE_NAMESPACE,
            lambda digest, stored: digest not in needed and stored <= cutoff,
        )
        return None


def _needed(release: Release | None) -> set[str]:
    return store.digests_of(release) if release else set()


def _is_content(secret: Object) -> bool:
    return store.STORED_AT in secret.metadata.annotations


def _release_name(secret: Object) -> list[str]:
    return [secret.metadata.labels[RELEASE_LABEL]]
