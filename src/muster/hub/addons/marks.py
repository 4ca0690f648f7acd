"""Pure: the owner references and annotations that the hub puts on an add-on's objects."""

from muster.api.addon import ADDONS, GROUP, MANAGEMENT_ADDONS, ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.meta import Json, Object, OwnerReference
from muster.hub.addons.versions import INSTALL_NAMESPACE

# On a ManagedClusterAddOn: "v1:" and the annotations that came from its cluster. Only those are ever removed.
COPIED = "fleet.muster.dev/copied-annotations"


def owned_by(owner: ClusterManagementAddOn | ManagedClusterAddOn) -> Json:
    """At the stored version, which is always served. See `muster.install.conversion`."""
    resource = ADDONS if isinstance(owner, ManagedClusterAddOn) else MANAGEMENT_ADDONS
    identity = {"apiVersion": resource.api_version, "kind": resource.kind, "name": owner.name}
    return identity | {"uid": owner.metadata.uid, "controller": True, "blockOwnerDeletion": True}


def is_owned_by(obj: Object, owner: Object) -> bool:
    """In the way that `owned_by` writes it."""
    wanted = owner.metadata.uid, ADDONS.api_version
    return any((each.uid, each.api_version) == wanted for each in obj.metadata.owner_references)


def owner_of(obj: Object, kind: str) -> OwnerReference | None:
    references = obj.metadata.owner_references
    return next((x for x in references if x.kind == kind and x.api_version.startswith(f"{GROUP}/")), None)


def copied_from(cluster: Object, present: dict[str, str]) -> tuple[Json, str]:
    """The patch to an add-on's annotations, and the install namespace if the cluster names one."""
    wanted = {key: value for key, value in cluster.metadata.annotations.items() if key.startswith(GROUP)}
    namespace = wanted.pop(INSTALL_NAMESPACE, "")  # At the stored version, this one is a field.
    version, _, keys = present.get(COPIED, "").partition(":")
    earlier = [key for key in keys.split(",") if key.startswith(GROUP)] if version == "v1" else []
    record = "v1:" + ",".join(sorted(wanted)) if wanted else None
    patch: Json = dict.fromkeys(earlier) | wanted | {COPIED: record}
    return {key: value for key, value in patch.items() if present.get(key) != value}, namespace
