"""Pure: copies a ManagedCluster's add-on annotations to its ManagedClusterAddOns."""

from muster.api.addon import GROUP
from muster.api.meta import Json, Object
from muster.hub.addons.versions import INSTALL_NAMESPACE

# On a ManagedClusterAddOn: "v1:" and the keys that were copied from its cluster. Only those are ever removed.
COPIED = "fleet.muster.dev/copied-annotations"


def copy_from_cluster(cluster: Object, present: dict[str, str]) -> tuple[Json, str]:
    """Returns the patch to an add-on's annotations, and the install namespace if the cluster names one."""
    wanted = {key: value for key, value in cluster.metadata.annotations.items() if key.startswith(GROUP)}
    namespace = wanted.pop(INSTALL_NAMESPACE, "")  # At the stored version, this annotation is a spec field.
    version, _, keys = present.get(COPIED, "").partition(":")
    copied_before = [key for key in keys.split(",") if key.startswith(GROUP)] if version == "v1" else []
    record = "v1:" + ",".join(sorted(wanted)) if wanted else None
    patch: Json = dict.fromkeys(copied_before) | wanted | {COPIED: record}
    return {key: value for key, value in patch.items() if present.get(key) != value}, namespace
