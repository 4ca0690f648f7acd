"""`muster cluster list`."""

from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions
from muster.cli.options import Commands, command
from muster.cli.output import Table, note

if TYPE_CHECKING:
    from muster.api.kubeadm import KubeadmCluster


def register(verbs: Commands) -> None:
    command(verbs, "list", list_clusters, "muster cluster list")


async def list_clusters(options: HubOptions) -> None:
    """List the clusters that this hub has built."""
    from muster.api.kubeadm import KUBEADM_CLUSTERS
    from muster.cli.connect import hub_client

    async with hub_client(options) as hub:
        clusters = await hub.list(KUBEADM_CLUSTERS)
    if clusters:
        Table().print(
            [["NAME", "STATUS", "VERSION", "NODES", "CERTIFICATES", "MESSAGE"], *map(_row, clusters)]
        )
    else:
        note("This hub has built no cluster; see `muster cluster create`.")


def _row(cluster: "KubeadmCluster") -> list[str]:
    from muster.api.conditions import find
    from muster.api.kubeadm import READY

    status, ready = cluster.status, find(cluster.status.conditions, READY)
    joined = sum(member.phase == "Joined" for member in status.built.members)
    expiries = [member.certificates_expire for member in status.built.members]
    return [
        cluster.name,
        ready.reason if ready else "New",
        status.built.version or "-",
        f"{joined}/{len(cluster.spec.control_plane) + len(cluster.spec.workers)}",
        min(filter(None, expiries), default="-")[:10],
        "; ".join(condition.message for condition in status.conditions if condition.status == "False"),
    ]
