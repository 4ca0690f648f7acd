"""KeptObjects: what a work let go of, but that stays on its cluster because deleting it would lose something."""

from typing import Annotated

from msgspec import field

from muster.api.meta import Doc, Group, Model, Name, Object, ObjectNamespace, Plural, Resource, Version
from muster.api.release import GROUP

# On a work or a manifest: "true" lets the agent delete data. Without it, data is kept and listed.
DELETE_DATA = f"{GROUP}/delete-data"
# On a kept object: the name of the work that it was kept from.
KEPT_FROM = f"{GROUP}/kept-from"
# On a list that the hub wrote for OCM's agent, which neither checks nor deletes its objects.
UNCHECKED_LABEL = f"{GROUP}/unchecked"


def unchecked_list_name(base_name: str) -> str:
    return f"{base_name}.unchecked"


class KeptObject(Model):
    """An object that is still on the cluster."""

    version: Version
    resource: Plural
    kind: Annotated[str, Doc("The object's kind.")]
    name: Name
    reason: Annotated[str, Doc("Why it stays, as one word.")]
    group: Group = ""
    namespace: ObjectNamespace = ""
    uid: Annotated[str, Doc("The object's UID. Empty in a list that the hub wrote.")] = ""
    message: Annotated[str, Doc("Why it stays, or what its deletion is waiting for.")] = ""

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return self.group, self.kind, self.namespace, self.name


class PruneRequest(Model):
    """Asks the agent to delete listed objects. The agent removes the request when it has done what it may."""

    uids: Annotated[list[str], Doc("The objects to delete.", atomic=True)] = []
    delete_data: Annotated[bool, Doc("Deletes them even if they are data.")] = False
    everything: Annotated[bool, Doc("Deletes Namespaces and CRDs even if they hold others' objects.")] = False
    team: Annotated[str, Doc("Deletes only what this team may delete.")] = ""


class KeptObjectsSpec(Model):
    """The objects, and any request to delete them."""

    objects: Annotated[
        list[KeptObject], Doc("An entry goes when its object is deleted or adopted again.")
    ] = []
    prune: PruneRequest | None = None


class KeptObjects(Object):
    """Objects that the ManifestWork of the same name left on this namespace's cluster. It has that work's labels."""

    spec: KeptObjectsSpec = field(default_factory=KeptObjectsSpec)


KEPT = Resource(GROUP, "v1alpha1", "keptobjects", "KeptObjects", KeptObjects)
