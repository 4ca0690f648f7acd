"""Selects the clusters that a command names, and sets the labels that they are selected by.

All of them are checked before anything is sent to any.
"""

from collections.abc import Mapping, Sequence

from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import LabelSelector
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.selectors import check_user_input
from muster.runtime.tasks import map_concurrently


async def select_clusters(
    hub: Client, names: Sequence[str] | None = None, selector: str = ""
) -> list[ManagedCluster]:
    """The named clusters, or those that match the label selector, or all. They are sorted by name."""
    found = {cluster.name: cluster for cluster in await hub.list(CLUSTERS, labels=selector)}
    if missing := [name for name in names or () if name not in found]:
        raise MusterError(
            f"there is no cluster {', '.join(missing)}, so nothing was done; see `muster get clusters`"
        )
    if selector and not found:
        raise MusterError(f"no cluster has the labels {selector}")
    return [found[name] for name in sorted(found if names is None else set(names))]


async def selected_names(hub: Client, names: Sequence[str] | None, selector: str | None) -> set[str] | None:
    """None if neither is given, which means any cluster."""
    if not names and not selector:
        return None
    return {cluster.name for cluster in await select_clusters(hub, names, selector or "")}


async def select_ready(
    hub: Client, names: Sequence[str] | None = None, selector: str = ""
) -> tuple[list[ManagedCluster], list[ManagedCluster]]:
    """The selected clusters that can be given work, and those that cannot. Raises if a named one cannot."""
    selected = await select_clusters(hub, names, selector)
    skipped = [cluster for cluster in selected if why_not_ready(cluster)]
    if skipped and (names is not None or len(skipped) == len(selected)):
        raise MusterError(f"nothing was sent, because {skipped[0].name} {why_not_ready(skipped[0])}")
    if not selected:
        raise MusterError("the hub has no clusters; add one with `muster join`")
    return [cluster for cluster in selected if not why_not_ready(cluster)], skipped


def why_not_ready(cluster: ManagedCluster) -> str:
    """Why a cluster cannot be given work, as a phrase to follow its name. Empty if it can."""
    if cluster.deleting:
        return "is being removed"
    if not cluster.spec.hub_accepts_client:
        return f"is not accepted; run `muster accept {cluster.name}`"
    if not cluster.takes_work:
        return f"is not set up on the hub; see `muster describe cluster {cluster.name}`"
    return ""


def check_labels(changes: Mapping[str, str | None]) -> None:
    check_user_input(LabelSelector({key: value or "" for key, value in changes.items()}))


async def label_clusters(
    hub: Client, clusters: Sequence[ManagedCluster], changes: Mapping[str, str | None]
) -> None:
    """A value of None removes the label."""
    await map_concurrently(
        lambda cluster: hub.patch(CLUSTERS, cluster.name, "", {"metadata": {"labels": changes}}), clusters
    )
