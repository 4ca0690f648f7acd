"""`muster cluster upgrade`."""

from typing import TYPE_CHECKING, Any

from muster.cli.cluster.flags import BundleSourceOptions, ChangeOptions, force_drain_option
from muster.cli.options import Commands, command, kubernetes_version, option
from muster.errors import UsageError

if TYPE_CHECKING:
    from muster.api.kubeadm import KubeadmCluster


def register(verbs: Commands) -> None:
    command(verbs, "upgrade", upgrade, "muster cluster upgrade edge --version 1.34.3")


class UpgradeOptions(BundleSourceOptions, ChangeOptions):
    version: str = option(
        "--version", type=kubernetes_version, required=True, help="at most one minor version higher"
    )
    force_drain: bool = force_drain_option()


async def upgrade(options: UpgradeOptions) -> None:
    """Upgrade a cluster, one node at a time, each drained first. A backup is taken beforehand."""
    from muster.cli.cluster.progress import run_change

    def patch(cluster: "KubeadmCluster") -> dict[str, Any]:
        old_bundle, new_version = cluster.spec.packages.bundle, options.version != cluster.version
        if new_version and old_bundle and not options.bundle and "{version}" not in old_bundle:
            raise UsageError(
                f"{cluster.name} was built from a bundle; name one for {options.version} with --bundle"
            )
        packages = {}
        if new_version or options.bundle or options.sha256:
            packages = {"bundle": options.bundle or old_bundle or None, "sha256": options.sha256}
        return {"version": options.version, "packages": packages, "forceDrain": options.force_drain or None}

    await run_change(options, patch)
