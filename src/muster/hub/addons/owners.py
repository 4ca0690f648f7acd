"""Pure: the owner references between an add-on's objects."""

from muster.api.addon import ADDONS, GROUP, MANAGEMENT_ADDONS, ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.meta import Json, Object, OwnerReference


def owner_reference(owner: ClusterManagementAddOn | ManagedClusterAddOn) -> Json:
    """It names the stored version, which is always served. See `muster.install.conversion`."""
    resource = ADDONS if isinstance(owner, ManagedClusterAddOn) else MANAGEMENT_ADDONS
    identity = {"apiVersion": resource.api_version, "kind": resource.kind, "name": owner.name}
    return identity | {"uid": owner.metadata.uid, "controller": True, "blockOwnerDeletion": True}


def is_owned_by(obj: Object, owner: Object) -> bool:
    """A reference at another API version does not count, so that it gets replaced."""
    wanted = owner.metadata.uid, ADDONS.api_version
    return any((ref.uid, ref.api_version) == wanted for ref in obj.metadata.owner_references)


def owner_of(obj: Object, kind: str) -> OwnerReference | None:
    refs = obj.metadata.owner_references
    return next((ref for ref in refs if ref.kind == kind and ref.api_version.startswith(f"{GROUP}/")), None)
