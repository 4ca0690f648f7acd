"""Waits until an add-on has been applied on some clusters, or removed from them."""

from collections.abc import Callable, Sequence

from muster import clock
from muster.admin.addons.lookup import installed
from muster.admin.addons.status import current_problem, has_failed
from muster.api.addon import ManagedClusterAddOn
from muster.errors import MusterError
from muster.kube.client import Client

POLL_SECONDS = 0.25
# A failure is reported once it has lasted this long, since a namespace or a CRD may be about to be created.
FAILURE_GRACE_SECONDS = 10


async def wait_for_clusters(
    hub: Client,
    name: str,
    clusters: Sequence[str],
    is_done: Callable[[ManagedClusterAddOn | None], bool],
    report: Callable[[str, MusterError | None], None],
    timeout: float,
) -> None:
    """Reports each cluster once: when it is done, has kept failing, or has timed out."""
    started, failing_since = clock.monotonic(), dict[str, float]()
    waiting = set(clusters)
    while waiting:
        addons, now = await installed(hub, name), clock.monotonic()
        for cluster in sorted(waiting):
            addon = addons.get(cluster)
            if addon and has_failed(addon):
                failing_since.setdefault(cluster, now)
            else:
                failing_since.pop(cluster, None)
            if is_done(addon):
                report(cluster, None)
            elif now - started >= timeout or now - failing_since.get(cluster, now) >= FAILURE_GRACE_SECONDS:
                report(
                    cluster,
                    MusterError((current_problem(addon) or "timed out") if addon else "it was deleted"),
                )
            else:
                continue
            waiting.remove(cluster)
        await clock.sleep(max(POLL_SECONDS, len(addons) / 1000) if waiting else 0)
