"""Which clusters a command means. All are checked before anything is sent to any."""

from collections.abc import Sequence

from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.errors import MusterError
from muster.kube.client import Client


async def select(hub: Client, names: Sequence[str] | None = None, selector: str = "") -> list[ManagedCluster]:
    """The named clusters, or those that match the label selector, or all."""
    found = {cluster.name: cluster for cluster in await hub.list(CLUSTERS, labels=selector)}
    if missing := [name for name in names or () if name not in found]:
        raise MusterError(
            f"there is no cluster {', '.join(missing)}, so nothing was done; see `muster get clusters`"
        )
    if selector and not found:
        raise MusterError(f"no cluster has the labels {selector}")
    return [found[name] for name in sorted(found if names is None else set(names))]


def why_not(cluster: ManagedCluster) -> str:
    """Why a cluster cannot be given work, or nothing if it can."""
    if cluster.deleting:
        return "is being removed"
    if not cluster.spec.hub_accepts_client:
        return f"is not accepted; run `muster accept {cluster.name}`"
    return (
        ""
        if cluster.takes_work
        else f"is not set up on the hub; see `muster describe cluster {cluster.name}`"
    )


async def able(
    hub: Client, names: Sequence[str] | None = None, selector: str = ""
) -> tuple[list[ManagedCluster], list[ManagedCluster]]:
    """The selected clusters that can take work, and those that cannot. A named one must be able to."""
    selected = await select(hub, names, selector)
    unable = [cluster for cluster in selected if why_not(cluster)]
    if unable and (names is not None or len(unable) == len(selected)):
        raise MusterError(f"nothing was sent, because {unable[0].name} {why_not(unable[0])}")
    if not selected:
        raise MusterError("the hub has no clusters; add one with `muster join`")
    return [cluster for cluster in selected if not why_not(cluster)], unable
