"""Why what a source or a followed release offers is not shipped."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.api.reasons import release as release_reasons
from muster.api.reasons import source as reasons
from muster.api.release import Release
from muster.api.release_source import Origin
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.manifests.identity import identity
from muster.releases import store
from muster.releases.drops import large_drop
from muster.releases.variants import Variants


class Held(MusterError):
    def __init__(self, message: str, reason: str, approval: str = "") -> None:
        super().__init__(message, reason=reason)
        self.approval = approval


@contextmanager
def building(origin: Origin | None) -> Iterator[None]:
    """Names the commit in a failure."""
    try:
        yield
    except KubeError:
        raise
    except MusterError as error:
        at = f" from {origin.short_id}" if origin else ""
        raise Held(f"it cannot be built{at}: {error}", reasons.BUILD_FAILED) from None


async def require_approval(
    hub: Client, release: Release, new: Variants, what: str, *, is_own_change: bool
) -> None:
    """What a chart drops is known only once it is rendered, so the rollout judges that."""
    spec, status, digest = release.spec, release.status, new.packed.digest
    if spec.approved_content == digest:
        return
    serving = next((x.digest for x in status.history if x.number == status.target_revision), "")
    old = (
        await store.find_content(hub, release, serving) if serving and spec.source and not new.chart else None
    )
    approve = f"waits for `muster approve {release.name}`"
    if new.content.is_empty:
        message = f"{what} has no objects at the release's path, so deleting them all {approve}"
        raise Held(message, release_reasons.LARGE_DROP, digest)
    if old and old.chart:
        raise Held(f"{what} is no chart any more, which {approve}", release_reasons.LARGE_DROP, digest)
    if old and (share := large_drop(*(set(map(identity, x.objects)) for x in (old, new.content)))):
        raise Held(f"{what} drops {share} objects, which {approve}", release_reasons.LARGE_DROP, digest)
    if spec.follows and spec.follows.approval and not is_own_change:
        raise Held(
            f"{what} has passed in {spec.follows.release}, and {approve}", reasons.PROMOTION_WAITING, digest
        )
