"""`muster cluster scale`."""

from typing import TYPE_CHECKING, Any

from muster.cli.cluster.flags import ChangeOptions, force_drain_option, nodes_option
from muster.cli.options import Commands, command
from muster.errors import UsageError

if TYPE_CHECKING:
    from muster.api.kubeadm import KubeadmCluster


def register(verbs: Commands) -> None:
    examples = """
        muster cluster scale edge --add n4,n5
        muster cluster scale edge --add-control-plane n6 --remove n1
    """
    command(verbs, "scale", scale, examples)


class ScaleOptions(ChangeOptions):
    add: list[str] = nodes_option("--add", "new workers")
    add_control_plane: list[str] = nodes_option("--add-control-plane", "new control-plane nodes")
    remove: list[str] = nodes_option("--remove", "nodes to drain, remove and reset")
    force_drain: bool = force_drain_option()


async def scale(options: ScaleOptions) -> None:
    """Add nodes to a cluster, or drain and remove them."""
    from muster.admin.clusters.kubeadm import scale_patch
    from muster.cli.cluster.progress import run_change

    if not (options.add or options.add_control_plane or options.remove):
        raise UsageError("name nodes with --add, --add-control-plane or --remove")

    def patch(cluster: "KubeadmCluster") -> dict[str, Any]:
        nodes = scale_patch(cluster, options.add, options.add_control_plane, options.remove)
        return nodes | {"forceDrain": options.force_drain or None}

    await run_change(options, patch)
